import errno
import os
import resource
import subprocess
from contextlib import contextmanager

import psutil
import pytest
from polling import has_exited, wait_until

CODE = "static int g(int x) { return x * x / 7; } int NAME(int x) { return x > STEP ? g(x) : g(x + STEP); }\n"


@pytest.fixture
def code(tmp_path, monkeypatch):
    """The current folder holds code/a.c and code/b.c, each with a header of its own."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    for name in "ab":
        (tmp_path / "code" / f"{name}.h").write_text("#define STEP 1\n")
        (tmp_path / "code" / f"{name}.c").write_text(f'#include "{name}.h"\n' + CODE.replace("NAME", name))
    return tmp_path / "code"


@pytest.fixture
def stop(command):
    """Start the command line, signal it once `ready` holds, and wait until every process of it has gone."""

    def run(words, number, ready, whole_group=False, command=command, **options):
        # A shell starts its background jobs with SIGINT ignored.
        words = ["env", "--default-signal=INT", *command, *map(str, words)]
        with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, process_group=0, **options) as process:
            try:
                wait_until(lambda: process.poll() is not None or ready())
                assert process.poll() is None, process.stderr.read()
                started = psutil.Process(process.pid).children(recursive=True)
                (os.killpg if whole_group else os.kill)(process.pid, number)
                errors = process.communicate(timeout=120)[1]
            finally:
                process.kill()
        assert started
        wait_until(lambda: all(map(has_exited, started)))
        assert "Traceback" not in errors
        return process.returncode

    return run


@pytest.fixture
def stop_at_header(stop):
    """As `stop`, while clang reads a header that is, for this run, a pipe with nothing in it."""

    def run(words, number, header, ready=lambda: True, **options):
        text, opened = header.read_text(), []
        header.unlink()
        os.mkfifo(header)

        def clang_is_there():
            try:
                opened.extend([] if opened else [os.open(header, os.O_WRONLY | os.O_NONBLOCK)])
            except OSError as error:
                assert error.errno == errno.ENXIO
            return opened and ready()

        try:
            return stop(words, number, clang_is_there, **options)
        finally:
            for each in opened:
                os.close(each)
            header.unlink()
            header.write_text(text)

    return run


@pytest.fixture
def room_for(monkeypatch):
    """As on a disk that fills up: a write that would pass the size stops short, and the next one fails."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)  # Python 3.11 would keep a .pyc that was cut short

    @contextmanager
    def limited(size):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited
