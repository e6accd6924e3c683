"""kill -9 and Ctrl-C, at a moment when clang would wait for ever."""

import json
import os
import select as sockets
import shutil
import socket
import sys
from pathlib import Path
from signal import SIGINT, SIGKILL

import pytest

import rlcompopt
from rlcompopt.corpus.selection import select
from rlcompopt.evaluation.protocol import Evaluator
from rlcompopt.paths import resource
from rlcompopt.search.labels import read_labels

STATUS = {SIGINT: 130, SIGKILL: -SIGKILL}


def has_lines(path, count):
    return lambda: Path(path).exists() and Path(path).read_text().count("\n") >= count


@pytest.mark.parametrize("number", STATUS)
def test_optimize_keeps_what_it_finished_and_the_earlier_output(code, stop_at_header, size_of, number):
    Path("b.o").write_text("earlier")
    assert stop_at_header(["optimize", "code/a.c", "code/b.c", "-j", 1], number, code / "b.h") == STATUS[number]
    assert size_of("a.o") > 0
    assert Path("b.o").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["a.o", "b.o", "code"]


def test_ctrl_c_at_a_terminal_is_not_recorded_as_a_programs_failure(code, stop_at_header):
    words = ["label", "--programs", "code/a.c,code/b.c", "-j", 2, "-o", "labels.jsonl"]
    assert stop_at_header(words, SIGINT, code / "b.h", has_lines("labels.jsonl", 2), whole_group=True) == 130
    assert list(read_labels(Path("labels.jsonl"))[1]) == ["code/a.c"]


def test_a_killed_add_is_never_read_and_keeps_no_stale_code(cli, llvm, code, stop_at_header):
    words = ["corpus", "add", "code", "--corpus", "corpus", "-j", 1]
    stop_at_header(words, SIGKILL, code / "b.h", has_lines("corpus/llvm/code/progress.jsonl", 2))
    assert "not finished" in cli("label", "--programs", "code.functions", "--corpus", "corpus", fails=True)
    (code / "a.h").write_text("#define STEP 1\n#define a edited\n")
    cli(*words)
    first = select(llvm, "corpus://code/a.c", Path("corpus"))[0].load()
    assert llvm.functions(first)[0].name == "edited"
    assert len(list(Path("corpus/llvm/code").glob("*.bc"))) == 2


def test_a_killed_evaluation_goes_on_to_the_same_results(cli, code, stop_at_header, monkeypatch):
    coreset = {"compiler": "llvm", "toolchain": "llvm-22.1.0", "objective": "bytes", "sequences": [["sroa", "oz"]]}
    Path("coreset.json").write_text(json.dumps(coreset))
    words = ["evaluate", "--policy", "coreset.json", "--programs", "code", "--no-searches", "-j", 2, "--json"]
    unbroken = cli(*words)
    stop_at_header([*words, "-o", "out"], SIGKILL, code / "b.h", has_lines("out/progress.jsonl", 2))
    assert not Path("out/results.json").exists()
    assert "other budget" in cli(*words, "-o", "out", "--budget", 3, fails=True)
    scored, score = [], Evaluator.score
    monkeypatch.setattr(Evaluator, "score", lambda self, item: scored.append(item.name) or score(self, item))
    assert cli(*words, "-o", "out") == unbroken
    assert scored == [str(code / "b.c")]
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == ["report.html", "results.json"]


def test_ctrl_c_ends_eval_local_and_keeps_earlier_results(code, stop_at_header):
    Path("run/evaluation/validation").mkdir(parents=True)
    Path("run/evaluation/validation/results.json").write_text("earlier")
    shutil.copy(resource("models", "llvm-heads.safetensors"), "run/heads.safetensors")
    data = {"validation": "code/b.c", "test": "code/a.c", "corpus": None, "flags": []}
    Path("run/config.json").write_text(json.dumps({"data": data, "unsafe_passes": False}))
    script = [sys.executable, Path(rlcompopt.__file__).with_name("eval_local.py")]
    assert stop_at_header(["--args_path", "run"], SIGINT, code / "b.h", command=script) == 130
    assert [path.read_text() for path in Path("run").rglob("results.json")] == ["earlier"]


@pytest.mark.parametrize("number", STATUS)
def test_an_installation_stops_at_once_and_is_not_taken_as_whole(cli, stop, tmp_path, monkeypatch, number):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("RLCOMPOPT_CACHE", str(tmp_path))
        channel = {"RLCOMPOPT_CONDA_CHANNEL": f"http://127.0.0.1:{silent.getsockname()[1]}/channel"}

        def is_waiting():
            return sockets.select([silent], [], [], 0)[0]

        assert stop(["toolchain", "clang"], number, is_waiting, env=os.environ | channel) == STATUS[number]
    assert "llvm: llvm-22.1.0, installs itself" in cli("toolchain")
