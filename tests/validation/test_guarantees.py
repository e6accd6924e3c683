"""The hazard programs that test the default optimizer's guarantees. Each must also be able to fail."""

import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest

from rlcompopt.validation import building, methods
from rlcompopt.validation.hazards import select_hazards

HOSTED = ["tail-calls", "stack-frames", "interposition", "fortify", "object-size", "stack-protector"]
BARE_METAL = ["interrupt-handlers", "naked-handlers"]
needs_qemu = pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="no qemu-system-arm")


@pytest.mark.parametrize("level", ["Oz", "Os"])
@pytest.mark.parametrize("names", [HOSTED, pytest.param(BARE_METAL, marks=needs_qemu)], ids=["hosted", "bare-metal"])
def test_the_default_optimizer_keeps_its_guarantees(validate, names, level):
    report = validate("--hazards", ",".join(names), "--level", level)
    assert report["findings"] == [] and report["same"] == len(names) and report["losing_plans"] == 0


@pytest.mark.parametrize("name", ["tail-calls", "fortify", "object-size"])
def test_an_explicit_pipeline_that_breaks_a_guarantee_is_wrong(validate, replay, name):
    (finding,) = validate("--hazards", name, "--passes=sroa", status=1)["findings"]
    assert finding["verdict"] == "wrong" and finding["detail"].startswith("exit status 1, not 0")
    assert replay(finding) == finding


@pytest.mark.parametrize(
    ("name", "opt_arguments"),
    [
        ("stack-frames", ["-passes=forceattrs,always-inline", "-force-attribute=report_syntax_error:alwaysinline"]),
        ("stack-frames", ["-passes=forceattrs,always-inline", "-force-attribute=report_input_error:alwaysinline"]),
        ("stack-protector", ["-passes=forceattrs", "-force-remove-attribute=sspstrong"]),
        ("interposition", ["-passes=mergefunc"]),
        *(pytest.param(name, ["-passes=mergefunc"], marks=needs_qemu) for name in BARE_METAL),
    ],
)
def test_a_faulty_transformation_is_detected(validate, llvm, monkeypatch, name, opt_arguments):
    def run_opt(session, pipeline):
        arguments = opt_arguments if pipeline else []
        bitcode = subprocess.check_output([llvm.tool("opt"), *arguments], input=session.program.bitcode)
        session.load(msgspec.structs.replace(session.program, bitcode=bitcode))

    monkeypatch.setattr(building, "carry_out", run_opt)
    (finding,) = validate("--hazards", name, "--passes=sroa", status=1)["findings"]
    # The pass is not reduced away, so the program passes without the transformation.
    assert (finding["verdict"], finding["passes"]) == ("wrong", ["sroa"])


def test_a_guarantee_that_the_optimizer_breaks_is_replayed_with_the_optimizer(validate, monkeypatch):
    def choose_unchecked(optimizer, unit, tuned):
        return methods.Choice(("sroa",), *unit.objects([("sroa",)], Path()), (), None)

    monkeypatch.setattr(methods.Optimiser, "choose", choose_unchecked)
    (finding,) = validate("--hazards", "tail-calls", status=1)["findings"]
    assert finding["verdict"] == "wrong" and "--passes" not in finding["replay"]


def test_guarantees_are_selected_by_default_only_for_the_default_optimizer():
    added = {*select_hazards([], include_guarantees=True)} - {*select_hazards([])}
    assert added == {*select_hazards(HOSTED + BARE_METAL)}


def test_a_missing_emulator_gives_a_skipped_verdict(validate, monkeypatch):
    find_program = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **options: None if "qemu" in name else find_program(name, **options)
    )
    report = validate("--hazards", "naked-handlers,weak", "--passes=sroa")
    (finding,) = report["findings"]
    assert (report["same"], finding["verdict"]) == (1, "skipped") and "install qemu-system-arm" in finding["detail"]


def test_compilergym_skips_bare_metal_programs(validate):
    words = ["--compiler=compilergym", "--hazards", "naked-handlers", "--passes=-sroa", "--journal=run.jsonl"]
    (finding,) = validate(*words, status=1)["findings"]
    assert finding["verdict"] == "skipped" and "thumbv6m" in finding["detail"]
