"""Runs that are killed, shared among processes, or sped up, against a plain one."""

import signal
import subprocess
import sys
from functools import partial

import pytest
import torch
from filelock import FileLock

from rlcompopt.cli.main import main
from rlcompopt.models.policy import read_tensors
from rlcompopt.training import offline
from rlcompopt.training.offline import Progress
from rlcompopt.training.supervised import Ranking
from rlcompopt.training.tracking import read_metrics

pytestmark = pytest.mark.usefixtures("one_thread")

KILLED_IN_STEP_7 = """
import itertools, os, signal, sys
from rlcompopt.cli.main import main
from rlcompopt.training.steps import Stepper
step, calls = Stepper.step, itertools.count(1)
Stepper.step = lambda *a, **k: os.kill(os.getpid(), signal.SIGKILL) if next(calls) == 7 else step(*a, **k)
main(sys.argv[1:])
"""


def state(run):
    return read_tensors(run / "state.safetensors", Progress)[1]


def assert_same(run, other, **tolerance):
    torch.testing.assert_close(state(run), state(other), **{"rtol": 0, "atol": 0} | tolerance)
    if not tolerance:
        kept = [read_tensors(each / "policy.safetensors", dict)[1] for each in (run, other)]
        torch.testing.assert_close(*kept, rtol=0, atol=0)
        lines = [[line | {"steps_per_second": 0} for line in read_metrics(each)] for each in (run, other)]
        assert lines[0] == lines[1]


@pytest.fixture
def words(toy):
    """Batches that do not divide an epoch, and everything that draws or has a stage."""
    return ["train", *toy.words, "optimizer.batch_programs=5", "mixup=0.5", "optimizer.head_only_steps=2"]


@pytest.fixture
def unbroken(cli, words, tmp_path):
    cli(*words, f"output={tmp_path}/unbroken")
    return tmp_path / "unbroken"


@pytest.fixture
def interrupt(words, monkeypatch):
    def run(output, owner=offline, name="save_state", call=2):
        real, calls = getattr(owner, name), iter(range(1, 100))

        def stop_or_go(*arguments):
            if next(calls) == call:
                raise KeyboardInterrupt
            return real(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(owner, name, stop_or_go)
            assert main([*words, f"output={output}"]) == 130

    return run


def test_a_killed_run_goes_on_to_the_same_weights(cli, words, unbroken, one_thread, tmp_path):
    words = [*words, f"output={tmp_path}/killed"]
    assert (
        subprocess.run([sys.executable, "-c", KILLED_IN_STEP_7, *words], env=one_thread).returncode == -signal.SIGKILL
    )
    assert [line["step"] for line in read_metrics(tmp_path / "killed")] == [4]
    cli(*words)
    assert_same(tmp_path / "killed", unbroken)


@pytest.mark.parametrize("place", [(offline, "save_state", 1), (offline, "save_state", 2), (Ranking, "save", 1)])
def test_a_stop_between_two_writes_loses_nothing(cli, words, unbroken, interrupt, tmp_path, place):
    interrupt(tmp_path / "run", *place)
    cli(*words, f"output={tmp_path}/run")
    assert_same(tmp_path / "run", unbroken)


def test_only_the_same_run_goes_on(cli, toy, words, interrupt, tmp_path):
    labels = tmp_path / "labels.jsonl"
    labels.write_text(original := (toy.folder / "labels.jsonl").read_text())
    words.append(f"data.labels={labels}")
    interrupt(run := tmp_path / "run")
    words.append(f"output={run}")
    before = {path.name: path.read_bytes() for path in run.glob("[!.]*")}
    assert "other model.width, seed" in cli(*words, "seed=1", "model.width=8", fails=True)
    with FileLock(run / ".lock"):
        assert "another run is writing" in cli(*words, fails=True)
    for old, new in (("[90]", "[91]"), ('"gvn"', '"adce"')):
        labels.write_text(original.replace(old, new))
        assert "other programs, labels or toolchain" in cli(*words, fails=True)
    assert before == {path.name: path.read_bytes() for path in run.glob("[!.]*")}
    labels.write_text(original)
    (run / "state.safetensors").write_bytes(before["state.safetensors"][:-4] + b"1234")
    assert "damaged" in cli(*words, fails=True)


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_loader_processes_change_nothing(cli, words, unbroken, tmp_path):
    cli(*words, "speed.workers=1", f"output={tmp_path}/run")
    assert_same(tmp_path / "run", unbroken)


def test_two_processes_learn_what_one_does_from_batches_twice_the_size(cli, toy, one_thread, tmp_path):
    words = ["train", *toy.words, "model=gcn", "optimizer.head_only_steps=2"]
    cli(*words, "optimizer.batch_programs=6", f"output={tmp_path}/one")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "-m", "rlcompopt"]
    environment = one_thread | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [*torchrun, *words, "optimizer.batch_programs=3"]
    printed = subprocess.check_output(command, env=environment, cwd=tmp_path, text=True, timeout=600)
    (run,) = (tmp_path / "outputs").iterdir()
    assert tmp_path / printed.strip() == run / "policy.safetensors"
    assert_same(run, tmp_path / "one", atol=2e-4)
    for name in ("loss", "validation_loss"):
        two, one = ([line[name] for line in read_metrics(each)] for each in (run, tmp_path / "one"))
        assert two == pytest.approx(one, abs=1e-4)


@pytest.mark.parametrize("model", ["mlp", "gcn", "ggc", "gin", "gat", "gean"])
def test_bf16_stays_close(cli, toy, tmp_path, model):
    for bf16 in ("false", "true"):
        cli(
            "train",
            *toy.words,
            f"model={model}",
            "optimizer.steps=2",
            f"speed.bf16={bf16}",
            f"output={tmp_path / bf16}",
        )
    plain, fast = (read_metrics(tmp_path / name)[0]["loss"] for name in ("false", "true"))
    assert plain != fast == pytest.approx(plain, rel=0.02)


def test_gean_compiles_each_part_once_for_batches_of_any_size(cli, words, unbroken, tmp_path, monkeypatch):
    """Traced by torch.compile, but run without code generation, which takes a minute."""
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    cli(*words, "speed.compile=true", f"output={tmp_path}/run")
    # The embedding, a layer and the pooling, for which a batch of one program is a case of its own.
    assert 3 <= len(graphs) <= 4
    assert_same(tmp_path / "run", unbroken, atol=1e-3)
