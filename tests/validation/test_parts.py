from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.llvm.output import write
from rlcompopt.paths import resource
from rlcompopt.validation.building import Unit
from rlcompopt.validation.methods import random_sequences
from rlcompopt.validation.reduction import shortest
from rlcompopt.validation.running import Runner


@given(st.lists(st.integers(0, 9), max_size=45), st.data())
def test_shrinking_finds_the_passes_that_matter(passes, data):
    needed = [each for each in passes if data.draw(st.booleans())]

    def fails(some):
        rest = iter(some)
        return all(each in rest for each in needed)

    assert shortest(passes, fails) == needed


def test_shrinking_drops_passes_that_can_only_go_together():
    assert shortest("abcde", lambda some: "".join(some) in ("abcde", "bd")) == ["b", "d"]


def test_objects_made_together_are_those_made_alone(compiler, tmp_path, monkeypatch):
    unit = Unit(compiler, Path("exceptions.cpp"), (), resource("data", "hazards"))
    sequences = random_sequences(compiler, "a program", 3, 0)
    if compiler.name == "llvm":
        alone = [write(compiler, unit.program, passes, None).object for passes in sequences]
    else:
        alone = [unit.objects([passes], tmp_path)[0] for passes in sequences]
    monkeypatch.setattr(compiler, "generate_code", None)
    assert unit.objects(sequences, tmp_path) == alone and len(set(alone)) > 1


@pytest.mark.parametrize("name", ["llvm", "compilergym"])
def test_random_sequences_use_every_default_action_and_no_other(name):
    compiler = get_compiler(name)
    sequences = random_sequences(compiler, "a program", 200, 0)
    assert {each for passes in sequences for each in passes} == set(compiler.actions)
    assert sequences[:5] == random_sequences(compiler, "a program", 5, 0) != random_sequences(compiler, "other", 5, 0)


def test_all_output_counts_and_a_flood_is_cut_off(tmp_path):
    with closing(Runner()) as runner:
        first, second = (runner.run(f"seq 30000; echo {end} >&2; sleep 600 &", tmp_path, 60) for end in "ab")
        assert second.difference_from(first) == "the output differs after its first 64 KiB"
        assert runner.run("yes", tmp_path, 0.05).difference_from(first) == "it does not end in time"
