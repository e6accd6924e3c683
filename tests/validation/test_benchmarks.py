"""The comparisons in benchmarks/torture.py and benchmarks/project_suites.py detect a difference."""

from contextlib import closing

import project_suites
import pytest
import torture
from project_suites import Saving, SuiteRun, find_problems, parse_verdicts

from rlcompopt.validation.running import Runner

PROGRAM = """
/* { dg-options "-O2 -DSTATUS=0 -fno-tree-bit-ccp" } */
/* { dg-additional-options "-DSTATUS=3" { target hppa*-*-* } } */
main() { return STATUS; }
"""


@pytest.mark.parametrize(
    ("extra_flag", "verdict"),
    [
        ("", "same object"),
        ("-O0", "same behaviour"),
        ("-DSTATUS=1", "different behaviour"),
        ("-Dmain=renamed", "different behaviour"),
        ("-fno-such-flag", "wrapper failed"),
    ],
)
def test_torture_verdicts(llvm, tmp_path, monkeypatch, extra_flag, verdict):
    source, wrapper = tmp_path / "program.c", tmp_path / "wrapper"
    source.write_text(PROGRAM)
    wrapper.write_text(f'#!/bin/sh\nexec "{llvm.tool("clang")}" "$@" {extra_flag}\n')
    wrapper.chmod(0o700)
    monkeypatch.setattr(torture, "get_script_path", lambda _: wrapper)
    with closing(Runner()) as runner:
        assert torture.compare_builds(source, "Oz", runner, tmp_path)[0] == verdict


def test_suite_verdicts_are_compared_by_test():
    def create_run(compiler, last_line, savings):
        output = f"1/2 Test #1: parse ......   Passed    0.01 sec\n{last_line}\n"
        verdicts = parse_verdicts(output, (project_suites.CTEST_PATTERN,))
        return SuiteRun("project", "Oz", compiler, verdicts=verdicts, savings=savings)

    passed = "2/2 Test #2: print ......   Passed    0.01 sec"
    crashed = "2/2 Test #2: print ......***Exception: SegFault  0.01 sec"
    expected, smaller = create_run("clang", passed, []), [Saving(9, 10)]
    assert find_problems([expected, create_run("wrapper", passed, smaller)]) == []
    assert find_problems([expected, create_run("wrapper", crashed, smaller)]) == [
        "print #1: exception: segfault, expected passed"
    ]
    assert find_problems([expected, create_run("wrapper", "", smaller)]) == ["print #1: missing, expected passed"]
    assert "changed no object" in find_problems([expected, create_run("wrapper", passed, [Saving(10, 10)])])[0]
