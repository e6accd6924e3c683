import subprocess
import sysconfig
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def cc():
    return Path(sysconfig.get_path("scripts"), "rlcompopt-cc")


@pytest.fixture
def run(tmp_path):
    """Run a command in the test's folder. Returns its status, its output and its errors."""

    def run(*words, **options):
        done = subprocess.run(words, **{"cwd": tmp_path, "capture_output": True, "timeout": 600} | options)
        return done.returncode, done.stdout, done.stderr

    return run


@pytest.fixture
def source(tmp_path):
    """a.c in the test's directory: a small file for which the search finds a smaller object."""
    path = tmp_path / "a.c"
    path.write_text("""extern void use(int);
extern int get(int);
static int sum(int count, int scale) { int s = 0; for (int i = 0; i < count; i++) use(s += get(i) * scale); return s; }
int first(int a, int b, int c) { use(a); use(b); use(c); return sum(a, b) + sum(b, c) + get(a + c); }
int second(int a, int b, int c) { use(1); use(2); use(a * b); if (get(c)) use(b); return get(a) + get(b) + c; }
""")
    return path
