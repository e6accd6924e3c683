"""A journal's verdicts are reused only while the libraries are unchanged."""

import json
import subprocess
from pathlib import Path

import pytest

# Without inlining, the argument of `report` is 0 and not 1. Only a library that uses it exposes the difference.
SOURCE = """
#include <dlfcn.h>
int report(int);
static int is_constant(int x) { return __builtin_constant_p(x); }
int main(void) { return REPORT(is_constant(1)) * 0; }
"""
LOAD_PLUGIN = '((int (*)(int))dlsym(dlopen("./libreport.so", RTLD_NOW), "report"))'


@pytest.fixture
def build_library(llvm):
    def build(printed_expression):
        source = f'int printf(const char *, ...); int report(int x) {{ return printf("%d", {printed_expression}); }}'
        Path("report.c").write_text(source)
        subprocess.run([llvm.tool("clang"), "-fPIC", "-c", "report.c"], check=True)
        subprocess.run([llvm.tool("clang"), "-shared", "report.o", "-o", "libreport.so"], check=True)
        subprocess.run([llvm.tool("llvm-ar"), "rcs", "libstatic.a", "report.o"], check=True)

    return build


@pytest.mark.parametrize(
    "words",
    [
        ["--link-flags=-L. -lstatic", "--", "-DREPORT=report"],
        ["--link-flags=-L. -lreport", "--run=LD_LIBRARY_PATH=. {}", "--", "-DREPORT=report"],
        ["--link-flags=-ldl", "--", f"-DREPORT={LOAD_PLUGIN}"],
    ],
    ids=["static", "shared", "dlopen"],
)
def test_a_verdict_is_not_reused_after_a_library_changes(validate, build_library, words):
    Path("main.c").write_text(SOURCE)
    words = ["main.c", "--passes=sroa", "--journal=run.jsonl", *words]
    build_library("1")
    assert validate(*words)["same"] == 1
    journal = Path("run.jsonl").read_text()
    assert validate(*words)["same"] == 1 and Path("run.jsonl").read_text() == journal
    # The baseline's output stays the same.
    build_library("x")
    assert validate(*words, status=1)["wrong"] == 1


def test_a_verdict_without_a_baseline_digest_is_computed_again(validate):
    words = ["--hazards=weak", "--passes=sroa", "--journal=run.jsonl"]
    validate(*words)
    header, case = map(json.loads, Path("run.jsonl").read_text().splitlines())
    del header["settings"]["level"], case["baseline_digest"]
    Path("run.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(case | {'verdict': 'wrong'})}\n")
    assert validate(*words)["same"] == 1


def test_resuming_does_not_generate_csmith_programs_again(validate, monkeypatch):
    words = ["--csmith=1", "--seed=2", "--passes=sroa", "--journal=run.jsonl"]
    report = validate(*words)
    monkeypatch.setattr("rlcompopt.validation.subjects.write_csmith", None)
    assert validate(*words) == report and report["same"] == 1
