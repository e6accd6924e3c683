import re
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlcompopt import CompilerFailure, InputError
from rlcompopt.compilers import get_compiler
from rlcompopt.compilers.llvm import frontend
from rlcompopt.compilers.llvm.definition import Pass
from rlcompopt.compilers.objects import object_size, symbols
from rlcompopt.compilers.workers.client import Limits

ACTIONS = get_compiler("llvm").actions


@pytest.mark.parametrize("flags", [[], ["--target=aarch64-linux-gnu"]])
@pytest.mark.parametrize("header", ["", 'target triple = "riscv64-unknown-linux-gnu"'])
def test_ir_is_read_as_clang_reads_it(llvm, tmp_path, header, flags):
    path = tmp_path / "a.ll"
    path.write_text(f"{header}\ndefine i64 @f(ptr %p) {{ %v = load i64, ptr %p\n ret i64 %v }}")
    program = llvm.read(path, flags)
    # To the byte, since labels know a program by the digest of its bitcode.
    assert program.bitcode == frontend.unoptimised_bitcode(path, "ir", program.flags, None, "-Oz")


@pytest.mark.parametrize(("name", "mode"), [("a.ll", "-S"), ("a.bc", "-c")])
def test_ir_with_names_is_read_as_clang_reads_it(llvm, samples, tmp_path, name, mode):
    path, flags = tmp_path / name, ["-g", "-fno-discard-value-names", "-emit-llvm", mode]
    subprocess.run([llvm.tool("clang"), *flags, samples["matrix"], "-o", path], check=True)
    program = llvm.read(path)
    assert program.bitcode == frontend.unoptimised_bitcode(path, "ir", program.flags, None, "-Oz")


def test_ir_for_another_target_is_refused(llvm, tmp_path):
    (tmp_path / "a.ll").write_text('target triple = "powerpc64le-unknown-linux-gnu"')
    with pytest.raises(InputError, match=r"a\.ll: its target is not supported"):
        llvm.read(tmp_path / "a.ll")


def test_every_pass_and_stage_runs(samples):
    with get_compiler("llvm", unsafe_passes=True) as compiler:
        program = compiler.read(samples["inventory"])
        errors = {name: compiler.trial(program, ["prepare", name], "instructions").error for name in compiler.passes}
    assert not any(errors.values()), errors


@pytest.mark.parametrize("flags", [[], ["-fPIC"], ["-fno-pic"], ["-march=haswell"], ["-g"]])
def test_the_baseline_is_real_clang(llvm, samples, size_of, tmp_path, flags):
    for source in samples.values():
        subprocess.run([llvm.tool("clang"), "-Oz", *flags, "-c", source, "-o", tmp_path / "a.o"], check=True)
        assert llvm.baseline(llvm.read(source, flags), "bytes") == size_of(tmp_path / "a.o")


@pytest.mark.parametrize("flag", ["-fdata-sections", "-mcmodel=large", "-femulated-tls"])
def test_flags_that_the_c_api_lacks_count(llvm, size_of, tmp_path, flag):
    source = tmp_path / "a.c"
    source.write_text("char a = 1; long b = 2; char c = 3; long d = 4; __thread int t; int f(void) { return a + t; }")
    subprocess.run([llvm.tool("clang"), "-Oz", flag, "-c", source, "-o", tmp_path / "a.o"], check=True)
    plain, flagged = (llvm.baseline(llvm.read(source, flags), "bytes") for flags in ([], [flag]))
    assert plain != flagged == size_of(tmp_path / "a.o")
    assert not llvm.read(source, ["-I.", "-DX", "-Wall", "-std=c11"]).target.needs_clang


def test_a_variant_changes_the_result_and_leaves_no_option_behind(llvm, samples):
    program = llvm.read(samples["inventory"])
    plain, eager, again = (
        llvm.trial(program, ["sroa", name], "instructions") for name in ("inline", "inline-120", "inline")
    )
    assert plain == again != eager


def test_an_option_that_llvm_does_not_know_is_an_error(samples):
    with get_compiler("llvm") as compiler:
        compiler.passes["bad"] = Pass("sroa", ("-inline-treshold=9",))
        assert "-inline-treshold" in compiler.trial(compiler.read(samples["matrix"]), ["bad"], "instructions").error


@settings(max_examples=15)
@given(st.lists(st.sampled_from(ACTIONS), max_size=12))
def test_a_remembered_size_is_that_of_clangs_object(llvm, samples, passes):
    program = llvm.read(samples["calculator"])
    llvm.trial(program, [*passes, "lower-expect"], "bytes")
    with llvm.loaded(program) as session:
        size, bitcode = session.step(passes, "bytes", "bitcode")
    assert size == object_size(llvm.generate_code(program, bitcode))


@pytest.mark.parametrize(
    ("pipeline", "limits", "message"),
    [
        ("trigger-crash-module", Limits(), "crashed"),
        ("function(trigger-verifier-error)", Limits(), "error|verifier"),
        ("no-such-pass", Limits(), "unknown pass"),
        (",".join(["default<O3>"] * 3000), Limits(seconds=0.5), "time limit of 0.5 s"),
    ],
    ids=["crash", "broken", "unknown", "hang"],
)
def test_a_failure_costs_one_trial(samples, pipeline, limits, message):
    with get_compiler("llvm", limits=limits) as compiler:
        compiler.passes["bad"] = Pass(pipeline)
        program = compiler.read(samples["calculator"])
        before, failed, after = (compiler.trial(program, [name], "bytes") for name in ("sroa", "bad", "sroa"))
    assert re.search(message, failed.error)
    assert failed.best is None
    assert before == after and after.best > 0


def test_the_memory_limit_holds(tmp_path):
    source = tmp_path / "doubling.c"
    levels = (f"static void f{n}(void) {{ f{n - 1}(); f{n - 1}(); }}" for n in range(1, 26))
    source.write_text("\n".join(["void f0(void);", *levels, "void top(void) { f25(); }"]))
    with get_compiler("llvm", limits=Limits(memory_bytes=400 << 20)) as compiler:
        compiler.passes["bad"] = Pass("cgscc(inline)", ("-inline-threshold=2000000000",))
        assert "memory limit of 400 MiB" in compiler.trial(compiler.read(source), ["bad"], "instructions").error


def test_a_lost_state_is_not_used_again(samples):
    with get_compiler("llvm") as compiler, compiler.loaded(compiler.read(samples["matrix"])) as session:
        compiler.passes["bad"] = Pass("trigger-crash-module")
        with pytest.raises(CompilerFailure):
            session.step(["bad"])
        with pytest.raises(CompilerFailure, match="lost"):
            session.measure("instructions")


def test_an_extract_keeps_callees_with_their_linkage(compiler, samples):
    program = compiler.read(samples["compress"])
    names = [function.name for function in compiler.functions(program)]
    extract = compiler.extract(program, names.index("pack"))
    assert {function.name for function in compiler.functions(extract)} == {"pack", "longest_match"}
    assert symbols(compiler.oz_object(extract)).strong == {"pack"}


def test_fingerprints_ignore_names_but_not_code(llvm, tmp_path):
    source = tmp_path / "a.c"
    source.write_text("int f(int a){return a*7;} int g(int b){return b*7;} int h(int a){return a-7;}")
    first, renamed, different = (function.fingerprint for function in llvm.functions(llvm.read(source)))
    assert first == renamed != different


@pytest.mark.parametrize("target", ["i686-linux-gnu", "aarch64-linux-gnu", "thumbv7m-none-eabi"])
def test_objects_of_other_targets_are_measured(llvm, tmp_path, target):
    source, written = tmp_path / "a.c", tmp_path / "a.o"
    source.write_text("int zeros[99], one = 1; void use(int); void f(int i) { use(zeros[i] + one); }")
    program = llvm.read(source, [f"--target={target}"])
    written.write_bytes(llvm.oz_object(program))
    text, data = subprocess.check_output([llvm.tool("llvm-size"), written]).splitlines()[1].split()[:2]
    assert llvm.baseline(program, "bytes") == int(text) + int(data)
    assert symbols(written.read_bytes()).strong == {"zeros", "one", "f"}


def test_a_size_does_not_depend_on_the_targets_and_options_before_it(tmp_path):
    cases = "case 0: return g(3) + 1; case 1: return h(4) * 3; case 2: return g(h(1)) - 2;"
    (tmp_path / "a.c").write_text(f"int g(int), h(int); int f(int x) {{ switch (x) {{ {cases} }} return 0; }}")
    with get_compiler("llvm") as compiler:
        for target in ("wasm32", "x86_64-linux-gnu", "wasm32"):
            program = compiler.read(tmp_path / "a.c", [f"--target={target}"])
            for _ in range(2):
                compiler.sizes.clear()
                assert compiler.baseline(program, "bytes") == object_size(compiler.oz_object(program))
                compiler.trial(program, ["inline-15"], "instructions")


def test_an_object_that_is_not_elf_is_refused():
    with pytest.raises(InputError, match="ELF"):
        object_size(np.zeros(64, np.uint8).tobytes())
