"""The launcher in bin/, as installed by real installers."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from rlcompopt.paths import resource

SOURCE = "int gcd(int a, int b) { while (b) { int t = a % b; a = b; b = t; } return a; }"
COMMANDS = {"cc", "c++", "llvm-ar", "llvm-ranlib", "clang-scan-deps"}


def test_python_variables_of_the_build_are_ignored(cc, run, tmp_path):
    (tmp_path / "a.c").write_text(SOURCE)
    for module in ("signal", "sitecustomize", "numpy"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit('a module of the build was imported')")
    variables = {"PYTHONHOME": "/missing", "PYTHONPATH": str(tmp_path), "PYTHONVERBOSE": "1", "PYTHONINSPECT": "1"}
    # RLCOMPOPT_TEST gives this test its own server, which starts under these variables.
    environment = os.environ | variables | {"RLCOMPOPT_TEST": str(tmp_path)}
    assert run(cc, "-Oz", "-c", "a.c", "-o", "hostile.o", env=environment) == (0, b"", b"")
    assert run(cc, "-Oz", "-c", "a.c", "-o", "plain.o")[0] == 0
    assert (tmp_path / "hostile.o").read_bytes() == (tmp_path / "plain.o").read_bytes()


def test_tools_that_clang_runs_get_the_callers_environment(cc, llvm, run, tmp_path):
    linker = tmp_path / "linker"
    linker.write_text("#!/bin/sh\nenv | grep -v '^_=\\|^SHLVL=' | sort")
    linker.chmod(0o755)
    (tmp_path / "a.o").touch()
    # With no locale, Python sets LC_CTYPE.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LANG", "LC_"))}
    environment |= {"PYTHONHOME": "/missing", "PYTHONPATH": "a:b"}
    expected, actual = (run(each, f"--ld-path={linker}", "a.o", env=environment) for each in (llvm.tool("clang"), cc))
    assert actual == expected and b"PYTHONHOME=/missing" in actual[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    from hatchling.builders.wheel import WheelBuilder

    builder = WheelBuilder(str(resource()))
    return Path(next(builder.build(directory=str(tmp_path_factory.mktemp("wheel")), versions=["standard"])))


def test_the_wheel_has_every_launcher_as_a_script(wheel):
    scripts = {name.rpartition("/")[2] for name in zipfile.ZipFile(wheel).namelist() if ".data/scripts/" in name}
    assert scripts == {f"rlcompopt-{command}" for command in COMMANDS}


@pytest.mark.parametrize("scheme", ["venv", "--target", "--prefix"])
def test_an_installed_launcher_finds_its_own_package_through_a_symlink(wheel, run, tmp_path, scheme):
    environment_directory = tmp_path / "a path with spaces" / ("long" * 60)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", environment_directory], check=True)
    (site_directory,) = environment_directory.glob("lib/python*/site-packages")
    dependency_directories = [path for path in sys.path if path.endswith("-packages")]
    (site_directory / "dependencies.pth").write_text("\n".join(dependency_directories))
    # `--user` has the layout of `--prefix`.
    prefix = environment_directory if scheme == "venv" else tmp_path / "other prefix"
    pip = [sys.executable, "-m", "pip", "--python", environment_directory / "bin" / "python", "install"]
    options = ["--no-deps", "--no-index", "--no-compile", "-I", *(() if scheme == "venv" else (scheme, prefix))]
    subprocess.run([*pip, *options, wheel], check=True, capture_output=True)
    (module,) = prefix.glob("**/rlcompopt/driver/cc.py")
    module.write_text(f"{module.read_text()}\nprint('installed copy', flush=True)")
    (tmp_path / "c++").symlink_to(prefix / "bin" / "rlcompopt-c++")
    (tmp_path / "a.cc").write_text("#include <string>\nint main() { return std::to_string(10).size(); }")
    assert run("./c++", "a.cc", env=os.environ | {"PYTHONHOME": "/missing"}) == (0, b"installed copy\n", b"")
    assert run("./a.out")[0] == 2


def test_a_copied_launcher_says_what_is_missing(cc, run, tmp_path):
    status, _, errors = run(shutil.copy(cc, tmp_path), "--version")
    assert status == 1 and b"must be in the same directory" in errors
