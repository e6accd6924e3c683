"""A seeded slice of the runs in docs/validate.md, and the faults that such runs must find."""

import shutil
from pathlib import Path

import pytest

from rlcompopt.validation.hazards import select_hazards

# These numbers give programs that end.
CSMITH = ("--csmith", 2, "--seed", 2)


def test_the_default_optimiser_keeps_behaviour(validate):
    # test_guarantees.py runs the other hazard programs.
    report = validate("--hazards", ",".join(subject.words[1] for subject in select_hazards([])), *CSMITH)
    assert report["findings"] == [] and report["same"] == report["programs"] == 10
    assert report["ours"] >= 5 and report["ours"] + report["losing_plans"] == report["distinct"] >= 9


@pytest.mark.parametrize("name", ["llvm", "compilergym"])
def test_random_sequences_of_default_actions_keep_behaviour(validate, name):
    report = validate("--compiler", name, "--hazards", *CSMITH, "--random", 4)
    assert report["findings"] == [] and report["same"] == 40 and report["distinct"] > 30


@pytest.mark.parametrize("machine", ["aarch64", "riscv64"])
def test_other_targets_run_under_qemu(validate, machine):
    if not (shutil.which(f"qemu-{machine}") and Path(f"/usr/{machine}-linux-gnu/lib/libc.a").exists()):
        pytest.skip(f"no qemu-user, or no C library for {machine}")
    report = validate("--hazards", "assembly,threads,varargs", "--", f"--target={machine}-linux-gnu")
    assert report["findings"] == [] and report["same"] == 3 and report["distinct"] >= 2


@pytest.mark.parametrize(("hazard", "unsafe"), [("exceptions", "-lowerinvoke"), ("threads", "-loweratomic")])
def test_an_unsafe_pass_is_caught_and_singled_out(validate, replay, hazard, unsafe):
    passes = f"--passes=-sroa,-instcombine,-inline,-gvn,{unsafe},-simplifycfg,-licm"
    report = validate("--compiler", "compilergym", "--unsafe-passes", "--hazards", hazard, passes, status=1)
    (finding,) = report["findings"]
    assert (finding["verdict"], finding["passes"]) == ("wrong", [unsafe])
    assert replay(finding) == finding
