"""The package in a virtual environment that has only the base dependencies of pyproject.toml."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from rlcompopt import extras

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# What the script rlcompopt-cc runs.
WRAPPER = "import sys; from rlcompopt.driver.cc import main; sys.exit(main('cc', sys.argv[1:]))"


def find_distributions(requirements):
    for requirement in map(Requirement, requirements):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            distribution = metadata.distribution(requirement.name)
            yield distribution
            yield from find_distributions(distribution.requires or [])


@pytest.fixture(scope="module")
def base_python(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("base")
    venv.create(prefix, symlinks=True)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    targets = {
        file.parts[0]: distribution.locate_file(file.parts[0])
        for distribution in find_distributions(PROJECT["dependencies"])
        for file in distribution.files
        if file.parts[0] not in ("..", "__pycache__")
    }
    own_metadata = next(Path(sysconfig.get_path("purelib")).glob("rlcompopt-*.dist-info"))
    targets[own_metadata.name] = own_metadata
    for name, target in targets.items():
        (site_packages / name).symlink_to(target)
    (site_packages / "rlcompopt.pth").write_text(str(ROOT))
    return prefix / "bin" / "python"


@pytest.fixture
def run_python(base_python, tmp_path):
    (tmp_path / "a.c").write_text("int sum(int count) { int total = 0; while (count) total += count--; return total; }")

    def run(*arguments, **variables):
        environment = os.environ | variables
        return subprocess.run([base_python, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


def assert_extra_is_requested(process, cause="these packages are missing: hydra-core"):
    assert process.returncode == 1
    (message,) = process.stderr.splitlines()
    assert f"needs rlcompopt[train], but {cause}" in message
    assert 'pip install ".[train]"' in message


def test_run_time_limits_match_pyproject():
    requirements = {each.name: each for each in map(Requirement, PROJECT["optional-dependencies"]["train"])}
    assert tuple(requirements) == extras.TRAIN_PACKAGES
    major, minor = extras.MAX_TORCH_VERSION
    assert f"{major}.{minor}.9" in requirements["torch"].specifier
    assert f"{major}.{minor + 1}.0" not in requirements["torch"].specifier
    major, minor = extras.MAX_PYTHON_VERSION
    assert (ROOT / ".python-version").read_text().strip() == f"{major}.{minor}"
    for requirement in requirements.values():
        assert requirement.marker.evaluate({"python_version": f"{major}.{minor}"})
        assert not requirement.marker.evaluate({"python_version": f"{major}.{minor + 1}"})


@pytest.mark.parametrize(
    "arguments",
    [
        "train experiment=smoke",
        "train objective=ppo",
        "train --multirun seed=0,1",
        "generate",
        "keys keys",
        "heads",
        "evaluate --policy llvm --programs a.c",
        "evaluate --programs a.c -o results",
        "label --programs a.c --array 2",
        "optimize a.c --policy llvm",
        "autotune a.c --policy llvm",
        "validate --policy llvm",
    ],
)
def test_a_command_requests_the_extra_before_it_writes(run_python, tmp_path, arguments):
    assert_extra_is_requested(run_python("-m", "rlcompopt", *arguments.split()))
    assert [path.name for path in tmp_path.iterdir()] == ["a.c"]


def test_eval_local_requests_the_extra(run_python):
    assert_extra_is_requested(run_python(ROOT / "rlcompopt" / "eval_local.py", "--args_path", "run"))


def test_the_wrapper_requests_the_extra(run_python):
    assert_extra_is_requested(run_python("-c", WRAPPER, "-Oz", "-c", "a.c", RLCOMPOPT_POLICY="llvm"))


def test_the_python_api_requests_the_extra(run_python):
    code = """
import sys, rlcompopt
try:
    rlcompopt.optimize("a.c", policy="llvm")
except rlcompopt.MissingExtraError as error:
    sys.exit(str(error))
"""
    assert_extra_is_requested(run_python("-c", code))


def test_an_unknown_policy_is_not_reported_as_a_missing_extra(run_python):
    assert "neither a shipped policy" in run_python("-m", "rlcompopt", "optimize", "a.c", "--policy", "typo").stderr


def test_an_incompatible_torch_is_rejected(tmp_path):
    (tmp_path / "torch-2.16.0.dist-info").mkdir()
    (tmp_path / "torch-2.16.0.dist-info" / "METADATA").write_text("Name: torch\nVersion: 2.16.0+cpu\n")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-m", "rlcompopt", "train"]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert_extra_is_requested(process, "PyTorch Geometric does not work with torch 2.16.0+cpu")


def test_the_other_commands_run_without_the_extra(run_python, tmp_path):
    (tmp_path / "sources").mkdir()
    shutil.copy(tmp_path / "a.c", tmp_path / "sources")
    (tmp_path / "sweep").mkdir()
    (tmp_path / "sweep" / "sweep.json").write_text('{"format": "rlcompopt.sweep", "runs": {"unfinished": []}}')
    expected_statuses = {
        "toolchain": 0,
        "optimize a.c": 0,
        "replay a.c --passes sroa": 0,
        "corpus add sources --corpus corpus": 0,
        "coreset --programs a.c --size 2 --budget 1 --random 2 --generations 0 --no-prune -o coreset.json": 0,
        "label --programs a.c --coreset coreset.json -o labels.jsonl": 0,
        "evaluate --programs a.c --no-searches --budget 1": 0,
        "gather sweep": 1,
    }
    code = "import sys; from rlcompopt.cli.main import main; print([main(line.split()) for line in sys.argv[1:]])"
    process = run_python("-c", code, *expected_statuses)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout.splitlines()[-1]) == list(expected_statuses.values()), process.stderr
    assert "rlcompopt[train]" not in process.stderr
