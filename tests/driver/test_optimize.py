import json
import shutil
import subprocess

import pytest

import rlcompopt
from rlcompopt.compilers.llvm.definition import Pass
from rlcompopt.driver.optimize import Optimizer


def clang_oz(llvm, source, output, *flags):
    subprocess.run([llvm.tool("clang"), "-Oz", *flags, "-c", source, "-o", output], check=True)
    return output


@pytest.mark.parametrize("flags", [[], ["-ffunction-sections", "-fdata-sections", "-fPIC", "-g"]])
@pytest.mark.parametrize("name", ["calculator", "compress", "matrix", "inventory"])
def test_smaller_than_oz_and_the_same_when_run(cli, llvm, samples, size_of, link_and_run, tmp_path, name, flags):
    ours, theirs = tmp_path / "ours.o", clang_oz(llvm, samples[name], tmp_path / "theirs.o", *flags)
    result = json.loads(cli("optimize", samples[name], "-o", ours, "--json", "--", *flags))
    assert result["bytes"] == size_of(ours) < size_of(theirs) == result["baseline_bytes"]
    assert (result["candidates"], result["failures"]) == (8, [])
    assert link_and_run([ours], tmp_path) == link_and_run([theirs], tmp_path) != b""
    cli("replay", samples[name], "--passes", result["pipeline"], "-o", tmp_path / "again.o", "--", *flags)
    assert (tmp_path / "again.o").read_bytes() == ours.read_bytes()


def test_oz_is_kept_when_nothing_beats_it(llvm, tmp_path):
    source = tmp_path / "a.c"
    source.write_text("int one(void) { return 1; }")
    result = rlcompopt.optimize(source, tmp_path / "a.o")
    assert (result.pipeline, result.saved) == ("oz", 0)
    assert (tmp_path / "a.o").read_bytes() == clang_oz(llvm, source, tmp_path / "b.o").read_bytes()


@pytest.mark.parametrize("suffix", [".ll", ".bc"])
def test_ir_goes_in_and_comes_out(llvm, samples, size_of, tmp_path, suffix):
    no_passes = ["-Xclang", "-disable-llvm-passes"]
    text = ["-S"] if suffix == ".ll" else []
    source = clang_oz(llvm, samples["calculator"], tmp_path / f"in{suffix}", *no_passes, "-emit-llvm", *text)
    result = rlcompopt.optimize(source, tmp_path / f"out{suffix}")
    assert result.baseline_bytes == size_of(clang_oz(llvm, source, tmp_path / "oz.o"))
    assert result.bytes == size_of(clang_oz(llvm, result.output, tmp_path / "out.o", *no_passes))
    assert result.saved > 0


@pytest.mark.parametrize("policy", ["default", "llvm"])
def test_a_crashing_candidate_is_counted_and_the_rest_go_on(samples, tmp_path, policy):
    with Optimizer(policy, budget=32) as optimizer:
        optimizer.compiler.passes["slp-vectorizer"] = Pass("trigger-crash-function")
        result = optimizer.optimize(samples["calculator"], tmp_path / "a.o")
    assert 0 < len(result.failures) < result.candidates
    assert result.saved > 0


def test_coroutines_and_forced_inlining_survive(llvm, link_and_run, tmp_path):
    source = tmp_path / "a.cpp"
    source.write_text("""
        #include <coroutine>
        #include <cstdio>
        #include <emmintrin.h>
        struct Task { struct promise_type {
            Task get_return_object() { return {}; }
            std::suspend_never initial_suspend() { return {}; }
            std::suspend_never final_suspend() noexcept { return {}; }
            void return_void() {}
            void unhandled_exception() {}
        }; };
        Task count(int n) {
            for (int i = 0; i < n; i++) {
                co_await std::suspend_never{};
                std::printf("%d", _mm_cvtsi128_si32(_mm_set1_epi32(i)));
            }
        }
        int main() { count(3); }
    """)
    assert rlcompopt.optimize(source, tmp_path / "a.o", flags=["-std=c++20"]).failures == ()
    assert link_and_run([tmp_path / "a.o"], tmp_path) == b"012"


def test_files_as_people_save_them(cli, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = samples["matrix"].read_bytes()
    names = {"clean.c": text, "a b.c": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), "./-x.c": text}
    for name, contents in names.items():
        (tmp_path / name).write_bytes(contents)
    results = [json.loads(line) for line in cli("optimize", *names, "--json").splitlines()]
    assert [result["output"] for result in results] == ["clean.o", "a b.o", "-x.o"]
    assert len({result["bytes"] for result in results}) == 1


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("missing.c", None, "no such file"),
        ("empty.c", b"", "the file is empty"),
        ("empty.bc", b"", "the file is empty"),
        ("cut.c", b"int f(void) { return", "error: expected expression"),
        ("wrong.cpp", b"int f() { return nowhere; }", "use of undeclared identifier 'nowhere'"),
        ("cut.ll", b"define i32 @f() {\n  ret i32", "cut.ll:2:10: error"),
        ("invalid.ll", b"define i32 @f() { %a = add i32 %a, 1\nret i32 %a }", "verifier"),
        ("cut.bc", "half", "truncated"),
        ("notes.txt", b"hello", "not a C, C++, .ll or .bc file"),
    ],
)
def test_bad_input_gets_its_cause_and_nothing_is_lost(llvm, command, samples, tmp_path, name, contents, message):
    if contents == "half":
        contents = llvm.read(samples["matrix"]).bitcode[:1000]
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    (tmp_path / "out.o").write_text("earlier")
    done = subprocess.run([*command, "optimize", name, "-o", "out.o"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert message in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / "out.o").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} <= {name, "out.o"}


def test_requests_that_would_lose_something_are_refused(cli, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = samples["matrix"]
    (tmp_path / "a.ll").write_text("define void @f() { ret void }")
    shutil.copy(source, tmp_path)
    assert "is an input" in cli("optimize", "a.ll", "-o", "./a.ll", fails=True)
    assert "both be written" in cli("optimize", source, "matrix.c", fails=True)
    assert "names a folder" in cli("optimize", source, "a.ll", "-o", "x.o", fails=True)
    assert "must end in" in cli("optimize", source, "-o", "x.c", fails=True)
    assert "clang's own pipeline" in cli("optimize", source, "--", "-fsanitize=address", fails=True)
    assert "unknown argument" in cli("optimize", source, "--", "-fno-such-flag", fails=True)


def test_one_bad_file_does_not_stop_the_others(cli, samples, tmp_path):
    assert "no such file" in cli("optimize", "missing.c", samples["matrix"], "-o", tmp_path, fails=True)
    assert (tmp_path / "matrix.o").exists()


@pytest.mark.parametrize("name", ["a.o", "a.bc"])
def test_a_replayed_plan_reports_the_size_of_what_it_writes(cli, llvm, run, samples, size_of, tmp_path, name):
    plan = "prepare,inline-clean;*=instcombine,frame-pointer;@size-layout,few-jump-tables,no-machine-cse"
    printed = cli("replay", samples["calculator"], "--passes", plan, "-o", tmp_path / name)
    run(llvm.tool("clang"), "-Oz", "-Xclang", "-disable-llvm-passes", "-c", name)
    assert printed == f"{size_of(tmp_path / 'a.o')} bytes\n"


@pytest.mark.parametrize("flag", ["-fomit-frame-pointer", "-fstack-protector-all"])
def test_text_keeps_the_order_of_uses_that_its_size_depends_on(llvm, run, samples, size_of, tmp_path, flag):
    result = rlcompopt.optimize(samples["compress"], tmp_path / "a.ll", flags=[flag])
    run(llvm.tool("clang"), "-Oz", "-Xclang", "-disable-llvm-passes", "-c", "a.ll")
    assert size_of(tmp_path / "a.o") == result.bytes
