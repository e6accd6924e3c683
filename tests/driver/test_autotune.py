import json
import random
import shutil
import signal
import subprocess
import time
from collections import deque
from itertools import islice

import pytest

import rlcompopt
from rlcompopt.compilers.objects import object_size
from rlcompopt.driver.optimize import Optimizer, source_and_output
from rlcompopt.search.autotune import search_bytes


@pytest.fixture
def project(samples, tmp_path, monkeypatch):
    folder = tmp_path / "a project"
    (folder / "src").mkdir(parents=True)
    shutil.copy(samples["calculator"], folder / "src" / "a.c")
    monkeypatch.chdir(folder)
    return folder


def test_a_tuning_file_is_replayed_in_another_checkout_until_the_code_changes(cli, cc, llvm, run, project, tmp_path):
    source = project / "src" / "a.c"
    run(cc, "-Os", "-g", "-c", source)
    default = json.loads(cli("savings", tmp_path / "a.o", "--json"))
    entry = {"directory": str(project), "file": str(source), "arguments": ["cc", "-Os", "-g", "-c", str(source)]}
    (project / "compile_commands.json").write_text(json.dumps([entry]))
    tuned = json.loads(cli("autotune", "compile_commands.json", "--seconds", 4, "--json"))
    assert tuned["bytes"] <= default["bytes"] < default["baseline_bytes"] == tuned["baseline_bytes"]
    assert str(tmp_path) not in (project / "rlcompopt-tuning.json").read_text()

    moved = shutil.copytree(project, tmp_path / "elsewhere") / "src" / "a.c"

    def built(*flags):
        assert run(cc, "-Os", "-g", "-MD", *flags, "-c", moved) == (0, b"", b"")
        assert "stdio.h" in (tmp_path / "a.d").read_text()
        return json.loads(cli("savings", tmp_path / "a.o", "--json"))

    assert (
        built().items() >= {"replayed": 1, "bytes": tuned["bytes"], "baseline_bytes": tuned["baseline_bytes"]}.items()
    )
    # The plan's frame pointers are not added under this flag, so what it saved when it was tuned says nothing.
    run(llvm.tool("clang"), "-Os", "-g", "-c", moved)
    own = object_size((tmp_path / "a.o").read_bytes())
    omitted = built("-fomit-frame-pointer")
    assert omitted["bytes"] <= omitted["baseline_bytes"] == own
    moved.write_text(moved.read_text() + "int one(void) { return 1; }")
    assert built()["replayed"] == 0


def test_a_second_search_never_loses_what_the_first_found(project):
    first = rlcompopt.autotune("src/a.c", seconds=3)
    second = rlcompopt.autotune("src/a.c", seconds=0.01)
    assert object_size((project / "a.o").read_bytes()) == second.bytes <= first.bytes


def test_a_seeded_search_improves_on_the_default_plan(samples):
    with Optimizer() as optimizer:
        source, _ = source_and_output(samples["calculator"], None, [])
        planner = optimizer.shrinker.planned(*optimizer.read(source))
        default_size = planner.written().size
        # A count of steps, not the time, ends the search.
        deque(islice(search_bytes(planner, 10**6, 1, random.Random(0)), 30), 0)
        assert planner.written().size < default_size


def test_an_interrupted_search_leaves_its_best(command, project):
    def heed_interrupts():  # a shell starts background jobs with them ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    search = subprocess.Popen(
        [*command, "autotune", "src/a.c", "--seconds", "600"], stderr=subprocess.PIPE, preexec_fn=heed_interrupts
    )
    while not (project / "rlcompopt-tuning.json").exists() and search.poll() is None:
        time.sleep(0.05)
    search.send_signal(signal.SIGINT)
    assert b"Traceback" not in search.communicate(timeout=60)[1]
    replayed = rlcompopt.optimize("src/a.c", "b.o")
    assert search.returncode == 130 and replayed.replayed and replayed.saved > 0


def test_a_users_own_measure_and_check_decide(project):
    def larger_is_better(path):
        return -object_size(path.read_bytes())

    limit = rlcompopt.optimize("src/a.c").baseline_bytes * 1.2
    result = rlcompopt.autotune(
        "src/a.c", seconds=6, measure=larger_is_better, valid=lambda path: -larger_is_better(path) < limit
    )
    assert result.baseline_bytes < result.bytes < limit
    assert rlcompopt.optimize("src/a.c").bytes == result.bytes
    assert rlcompopt.optimize("src/a.c", "a.ll").pipeline != "oz"
    with pytest.raises(rlcompopt.InputError, match="clang's own object"):
        rlcompopt.autotune("src/a.c", valid=lambda _: False)


@pytest.mark.parametrize(("words", "message"), [("--seconds 0", "above 0"), ("--tuning src/a.c", "another kind")])
def test_bad_requests_are_refused_and_nothing_is_overwritten(cli, samples, project, words, message):
    assert message in cli("autotune", "src/a.c", *words.split(), fails=True)
    assert (project / "src" / "a.c").read_bytes() == samples["calculator"].read_bytes()
