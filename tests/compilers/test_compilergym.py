import json
import random
import subprocess
from functools import partial

import pytest
import service

from rlcompopt import CompilerFailure, ToolchainError
from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.compilergym import definition
from rlcompopt.parallel import parallel_map
from rlcompopt.search.coreset import load_coreset


def test_action_numbers_are_compilergyms_and_unsafe_passes_are_out(compilergym):
    with service.running() as running:
        assert compilergym.actions == running.actions
    assert [compilergym.actions[number] for number in (10, 53, 111)] == ["-simplifycfg", "-instcombine", "-sroa"]
    assert set(compilergym.actions) - set(get_compiler("compilergym").actions) == {"-lowerinvoke", "-loweratomic"}


def agree(ours, theirs):
    """A few passes, such as -loop-reduce, follow addresses in memory, so the service can differ from itself."""
    seen_ours, seen_theirs = [], []
    for _ in range(12):
        seen_ours.append(ours())
        seen_theirs.append(theirs())
        if any(each in seen_theirs for each in seen_ours):
            return True
    return False


@pytest.mark.parametrize("flags", [[], ["-g"], ["-O0"], ["-O2"]])
@pytest.mark.parametrize("name", ["matrix", "inventory"])
def test_every_step_gives_what_compilergyms_service_does(compilergym, samples, name, flags):
    program = compilergym.read(samples[name], flags)
    passes = random.Random(f"{name} {flags}").sample(compilergym.actions, len(compilergym.actions))
    ours = partial(service.our_episode, compilergym, program, passes)
    assert agree(ours, partial(service.their_episode, program, passes))
    assert len({str(state[0]) for state in ours()}) > 10


@pytest.mark.parametrize("seed", range(12))
def test_leaving_out_functions_without_loops_changes_nothing(compilergym, samples, seed):
    rng, loop_passes = random.Random(seed), definition.definition().loop_passes
    program = compilergym.read(rng.choice(list(samples.values())))
    passes = [*rng.choices(compilergym.oz_outline, k=5), *rng.sample(loop_passes, len(loop_passes))]
    with service.running() as running:
        ours = partial(compilergym.observe, program, passes, "ir")
        assert agree(ours, lambda: running.step(running.start(program.bitcode), passes)[0])


# -reg2mem puts the token in memory, which is not allowed.
TOKEN = """
define i1 @broken() {
  %id = call token @llvm.coro.id(i32 0, i8* null, i8* null, i8* null)
  br label %next
next:
  %needed = call i1 @llvm.coro.alloc(token %id)
  ret i1 %needed
}
declare token @llvm.coro.id(i32, i8*, i8*, i8*)
declare i1 @llvm.coro.alloc(token)
"""


@pytest.mark.parametrize(("before", "after"), [(0, 0), (255, 0), (256, 0), (3, 600)])
def test_verifying_only_changed_functions_fails_where_the_service_does(compilergym, tmp_path, before, after):
    others = [f"define void @f{number}() {{ ret void }}\n" for number in range(before + after)]
    (tmp_path / "a.ll").write_text("".join([*others[:before], TOKEN, *others[before:]]))
    program, passes = compilergym.read(tmp_path / "a.ll"), ["-sroa", "-reg2mem"]
    ours = service.our_episode(compilergym, program, passes)
    assert ours == service.their_episode(program, passes) and ours[2] == service.FAILED
    with pytest.raises(CompilerFailure, match="verifier rejects the module: Cannot allocate unsized type"):
        compilergym.observe(program, passes, "ir")


def test_published_programs_give_the_reference_figures(compilergym, reference, published):
    rows = [json.loads(line) for line in (reference / "published-335.reference.jsonl").read_text().splitlines()]
    sequences = load_coreset(reference / "paper-coreset.txt", compilergym).sequences

    def measure(row):
        program = compilergym.read(published / f"{row['program']}.ll")
        with compilergym.loaded(program) as session:
            original, autophase = session.step((), "instructions", "autophase")
        # Two sequences for each program, and all fifty among them. benchmarks/published.py runs every pair.
        best = list(row["coreset_best"])
        for index in (original % 50, (original + 25) % 50):
            best[index] = compilergym.trial(program, sequences[index], "instructions").best
        oz = compilergym.baseline(program, "instructions")
        return row | {"original": original, "oz": oz, "autophase": autophase.tolist(), "coreset_best": best}

    assert len(rows) == 335
    assert parallel_map(measure, rows) == rows


def test_bytes_are_those_of_a_real_object(compilergym, samples, size_of, tmp_path):
    program = compilergym.read(samples["calculator"])
    (tmp_path / "a.bc").write_bytes(program.bitcode)
    subprocess.run([compilergym.tool("clang"), "-Oz", "-c", "a.bc"], cwd=tmp_path, check=True)
    assert compilergym.baseline(program, "bytes") == size_of(tmp_path / "a.o")
    assert 0 < compilergym.trial(program, ["-sroa"], "bytes").best < compilergym.trial(program, [], "bytes").best


def test_bytes_are_refused_where_no_code_can_be_made(compilergym, tmp_path):
    (tmp_path / "a.ll").write_text('define void @f() { call void asm "no such instruction", ""()\nret void }')
    with compilergym.loaded(compilergym.read(tmp_path / "a.ll")) as session:
        assert session.measure("instructions") == 2
        with pytest.raises(CompilerFailure, match="no size in bytes"):
            session.measure("bytes")


def test_other_platforms_are_told_so(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    with pytest.raises(ToolchainError, match="only on Linux x86-64"):
        definition.library()
