"""What the compilers' processes expose, and what they leave behind."""

import os
import signal
import stat
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import psutil
import pytest
import service
from polling import has_exited, wait_until

import rlcompopt  # noqa: F401

HOLD = """
import gymnasium, rlcompopt, sys
env = gymnasium.make(sys.argv[1], program=sys.argv[2], objective="instructions")
env.reset()
twin = env.unwrapped.fork()
twin.step(0)
print("ready", flush=True)
input()
"""


@pytest.fixture
def hold(samples, tmp_path):
    """Start an environment in another process, with a temporary folder of its own."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    started = []

    def start(name):
        words = [sys.executable, "-c", HOLD, f"rlcompopt/{name}-v0", samples["matrix"]]
        started.append(subprocess.Popen(words, stdin=-1, stdout=-1, env=os.environ | {"TMPDIR": str(scratch)}))
        assert started[0].stdout.readline() == b"ready\n"
        return started[0], psutil.Process(started[0].pid).children(recursive=True), scratch

    yield start
    started[0].kill()
    started[0].communicate()


@pytest.mark.parametrize("name", ["Llvm", "CompilerGym"])
def test_no_process_listens_and_nothing_is_left_after_the_parent_is_killed(hold, name):
    parent, children, scratch = hold(name)
    assert len(children) >= 3
    for process in children:
        assert process.net_connections("inet") == []
        assert {connection.laddr for connection in process.net_connections("unix")} == {""}
    # A stopped worker stands for one that is stuck in a pass.
    children[-1].send_signal(signal.SIGSTOP)
    parent.kill()
    wait_until(lambda: all(map(has_exited, children)))
    assert not any(scratch.iterdir())


def test_the_service_that_tests_compare_with_listens_only_on_a_private_unix_socket():
    with service.running() as running:
        process = psutil.Process(running.process.pid)
        assert process.net_connections("inet") == []
        assert {connection.laddr for connection in process.net_connections("unix")} - {""} == {
            "///proc/self/cwd/socket"
        }
        folder = Path(process.cwd())
        assert (folder / "socket").is_socket() and stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert has_exited(process) and not folder.exists()


def test_a_crash_of_llvm_10_ends_one_episode(samples):
    with gymnasium.make("rlcompopt/CompilerGym-v0", program=samples["matrix"], observation="autophase") as env:
        size = env.reset()[1]["size"]
        with env.unwrapped.fork() as twin:
            os.kill(env.unwrapped._session.worker.pid, signal.SIGSEGV)
            _, reward, terminated, _, info = env.step(env.unwrapped.actions.index("-sroa"))
            assert (reward, terminated, info["size"], env.unwrapped.failures) == (0, True, size, 1)
            assert "crashed" in info["error"]
            assert twin.multistep(["-sroa"])[1] > 0
        assert env.reset()[1]["size"] == size


def test_workers_do_without_numba(compiler):
    with closing(compiler.open()) as session:
        mapped = Path(f"/proc/{session.worker.pid}/maps").read_text()
    assert "libLLVM" in mapped and "/numba/" not in mapped


def test_a_fork_does_without_a_spare_worker_that_was_killed(llvm, samples):
    with closing(llvm.open()) as session:
        session.load(llvm.read(samples["matrix"]))
        with closing(session.fork()) as first:
            spare = psutil.Process(first.worker.pid)
        spare.kill()
        wait_until(lambda: has_exited(spare))
        with closing(session.fork()) as second:
            assert second.observe("bitcode") == session.observe("bitcode")


def test_a_fork_does_not_keep_a_parent_that_was_dropped(llvm, samples):
    session = llvm.open()
    session.load(llvm.read(samples["matrix"]))
    parent = psutil.Process(session.worker.pid)
    with closing(session.fork()):
        del session
        wait_until(lambda: has_exited(parent))
