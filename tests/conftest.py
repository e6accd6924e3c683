import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rlcompopt.archives import unpack
from rlcompopt.cli.main import main
from rlcompopt.compilers import get_compiler
from rlcompopt.paths import resource

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def llvm():
    with get_compiler("llvm") as compiler:
        yield compiler


@pytest.fixture(scope="session")
def compilergym():
    with get_compiler("compilergym", unsafe_passes=True) as compiler:
        yield compiler


@pytest.fixture(params=["llvm", "compilergym"])
def compiler(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def samples():
    return {path.stem: path for path in sorted(resource("data", "samples").glob("*/*"))}


@pytest.fixture(scope="session")
def reference():
    """The folder with the published programs and the paper's coreset."""
    if not os.environ.get("RLCOMPOPT_REFERENCE"):
        pytest.skip("RLCOMPOPT_REFERENCE does not name the folder of the published programs")
    return Path(os.environ["RLCOMPOPT_REFERENCE"])


@pytest.fixture(scope="session")
def published(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    unpack(reference / "published-335.tar.xz", folder)
    return folder / "published-335"


@pytest.fixture
def cli(capfd):
    """Run the command line in this process. Returns its output, or its errors where it is meant to fail."""

    def run(*words, fails=False):
        capfd.readouterr()
        status = main([str(word) for word in words])
        output = capfd.readouterr()
        assert bool(status) == fails, output.err
        return output.err if fails else output.out

    return run


@pytest.fixture(scope="session")
def command():
    """The words that start the command line in a process of its own."""
    return [sys.executable, "-m", "rlcompopt"]


@pytest.fixture(scope="session")
def size_of():
    """text + data according to the system's own `size`."""

    def size(path):
        text, data = subprocess.check_output(["size", path], text=True).splitlines()[1].split()[:2]
        return int(text) + int(data)

    return size


@pytest.fixture(scope="session")
def link_and_run(llvm):
    def run(objects, folder, *arguments, flags=()):
        program = folder / "program"
        subprocess.run([llvm.tool("clang++"), *objects, *flags, "-o", program], check=True)
        return subprocess.check_output([program, *arguments], timeout=120, cwd=folder)

    return run
