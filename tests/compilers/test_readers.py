"""The compiled functions that read a module: their fields, their shortcuts and their stored code."""

import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rlcompopt
from rlcompopt import CompilerFailure
from rlcompopt.compilers.compilergym import definition as llvm_10
from rlcompopt.compilers.graph import AUTOPHASE_INSTRUCTIONS, OPCODES
from rlcompopt.compilers.llvm import definition as llvm_22
from rlcompopt.compilers.workers.client import Origin
from rlcompopt.paths import resource


@pytest.fixture
def probe(compiler, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    origin = Origin("fields", (llvm_22 if compiler.name == "llvm" else llvm_10).library)
    with closing(origin.start_worker(compiler.limits, with_readers=False)) as worker:
        yield worker


def test_fields_that_are_read_directly_are_what_the_c_api_gives(compiler, probe, samples):
    hazards = sorted(resource("data", "hazards").glob("*.c*"))
    assert hazards
    for source in (*samples.values(), *hazards):
        program = compiler.read(source, ["-g"])
        for bitcode in (program.bitcode, compiler.observe(program, compiler.oz_outline, "bitcode")):
            differ, agree = probe.call("compare", bitcode)
            assert differ == 0 < agree, source


@pytest.mark.parametrize("compiler", ["llvm"], indirect=True)
def test_a_compiled_function_that_can_raise_is_refused(probe):
    with pytest.raises(CompilerFailure, match=r"cannot translate _raises: .* neither raise"):
        probe.call("call_what_raises")


def module_of(functions):
    """A function is the sizes of its blocks. One with none is only declared."""
    lines = []
    for number, sizes in enumerate(functions):
        lines.append(f"define void @f{number}(i32 %x) {{" if sizes else f"declare void @f{number}(i32)")
        for block, size in enumerate(sizes):
            lines += [f"b{block}:", *(f"%v{block}.{each} = add i32 %x, {each}" for each in range(size - 1))]
            lines.append(f"br label %b{block + 1}" if block + 1 < len(sizes) else "ret void }")
    return "\n".join(["@anchor = global i8 0", *lines])


@settings(max_examples=25)
@given(st.lists(st.lists(st.sampled_from([1, 1, 2, 7, 300]), max_size=40), max_size=6))
@example([[1]] * 500)
@example([[], [40_000], *[[3] * 50] * 100, []])
def test_reading_ahead_and_in_used_arrays_changes_nothing(llvm, tmp_path, functions):
    """The second reading of a large module is led by the scout, and the first is not."""
    (tmp_path / "a.ll").write_text(module_of(functions))
    program, size = llvm.read(tmp_path / "a.ll"), sum(map(sum, functions))
    with closing(llvm.open()) as fresh, llvm.loaded(program) as used:
        fresh.load(program)
        first, *others = ([each.observe("autophase"), *each.observe("graph")] for each in (fresh, fresh, used))
        assert fresh.measure("instructions") == size
    np.testing.assert_equal(others, [first, first])
    assert first[0][AUTOPHASE_INSTRUCTIONS] == (first[1][:, 0] < len(OPCODES)).sum() == size


def test_stored_code_is_used_again_unless_it_is_damaged_or_its_source_has_changed(tmp_path):
    package = shutil.copytree(
        Path(rlcompopt.__file__).parent, tmp_path / "rlcompopt", ignore=lambda *_: ["__pycache__"]
    )
    script = tmp_path / "twice.py"
    script.write_text("from rlcompopt.compilers.llvm.native import compiled\nprint(compiled(lambda x: 2 * x)(21))")

    def run():
        environment = {"RLCOMPOPT_WORKER_LIBRARY": str(llvm_22.library()), "RLCOMPOPT_CACHE": str(tmp_path / "cache")}
        return int(subprocess.check_output([sys.executable, script], env=environment))

    assert run() == 42
    (stored,) = package.rglob("*.o")
    whole, written = stored.read_bytes(), stored.stat().st_mtime_ns
    assert run() == 42 and stored.stat().st_mtime_ns == written
    stored.write_bytes(whole[:-100])
    assert run() == 42 and len(stored.read_bytes()) == len(whole)
    script.write_text(script.read_text().replace("2 * x", "3 * x"))
    assert run() == 63 and not (tmp_path / "cache").exists()
    # A file in its place makes the folder unwritable for root too.
    shutil.rmtree(stored.parent)
    stored.parent.touch()
    assert run() == 63
    (stored,) = (tmp_path / "cache").rglob("*.o")
    written = stored.stat().st_mtime_ns
    assert run() == 63 and stored.stat().st_mtime_ns == written
