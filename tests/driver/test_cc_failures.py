"""After a kill or a failed write, rlcompopt-cc gives the same bytes, or an error and no output."""

import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from rlcompopt.compilers.clang import run_tool
from rlcompopt.errors import ToolchainError


def wait_for_server(marker):
    """The server that has RLCOMPOPT_TEST=`marker`, which the test's own compile started."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        for process in psutil.process_iter(["environ", "cmdline"]):
            is_server = "rlcompopt.driver.cc_server" in (process.info["cmdline"] or ())
            if is_server and (process.info["environ"] or {}).get("RLCOMPOPT_TEST") == marker:
                return process
        time.sleep(0.01)
    raise TimeoutError("no server started")


@pytest.fixture
def start_compile(cc, source, tmp_path):
    """Start a compile with its own server, and return both processes once clang's own object is complete."""

    def start():
        environment = os.environ | {"RLCOMPOPT_TEST": str(tmp_path)}
        process = subprocess.Popen([cc, "-Oz", "-c", source], cwd=tmp_path, env=environment)
        return process, wait_for_server(str(tmp_path))

    return start


def test_a_killed_server_gives_the_same_bytes(cc, run, source, start_compile, tmp_path):
    run(cc, "-Oz", "-c", source, "-o", "expected.o")
    process, server = start_compile()
    server.kill()
    assert process.wait() == 0
    assert (tmp_path / "a.o").read_bytes() == (tmp_path / "expected.o").read_bytes()


def test_a_killed_wrapper_leaves_no_object(start_compile, tmp_path):
    (tmp_path / "a.o").write_text("stale")
    process, server = start_compile()
    server.suspend()
    process.kill()
    process.wait()
    server.kill()
    assert [path.name for path in tmp_path.iterdir()] == ["a.c"]


def test_a_failed_write_leaves_no_file(cc, run, source, tmp_path):
    # This also starts the server, which must not inherit the limit.
    assert run(cc, "-Oz", "-c", source)[0] == 0
    status, _, errors = run(
        cc, "-Oz", "-c", source, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (99, 99))
    )
    assert status == 1 and b"File too large" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["a.c"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_a_tool_that_is_killed_is_no_fault_of_the_input(number):
    with pytest.raises(ToolchainError, match=number.name):
        run_tool(Path("/bin/sh"), ["-c", f"kill -{number.value} $$"], "a.c")


def test_a_full_disk_is_no_fault_of_the_input(llvm, source):
    with pytest.raises(ToolchainError, match="No space left"):
        run_tool(llvm.tool("clang"), ["-c", str(source), "-o", "/dev/full"], "a.c")
