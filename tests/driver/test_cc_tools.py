"""rlcompopt-cc with linkers, CMake, ccache and other installations of LLVM."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from rlcompopt.compilers.llvm.definition import definition
from rlcompopt.paths import resource

# The environment's own CMake comes first: the system's may predate C++ modules.
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


def require_program(name):
    return shutil.which(name, path=PATH) or pytest.skip(f"{name} is not installed")


@pytest.mark.parametrize("flag", ["-flto", "-flto=thin"])
def test_an_lto_link_works(cc, run, tmp_path, flag):
    (tmp_path / "a.c").write_text("int main(void) { return 7; }")
    assert run(cc, "-Oz", flag, "-c", "a.c") == run(cc, "-Oz", flag, "a.o") == (0, b"", b"")
    assert run("./a.out")[0] == 7


@pytest.mark.parametrize(
    ("triple", "machine"), [("thumbv7em-none-eabi", 40), ("aarch64-linux-gnu", 183), ("armv7-linux-gnueabihf", 40)]
)
def test_an_arm_link_works(cc, run, tmp_path, triple, machine):
    (tmp_path / "a.c").write_text("void _start(void) { for (;;); }")
    flags = [f"--target={triple}", "-Oz", "-fno-unwind-tables"]
    assert run(cc, *flags, "-c", "a.c") == run(cc, *flags, "-nostdlib", "-static", "a.o") == (0, b"", b"")
    assert int.from_bytes((tmp_path / "a.out").read_bytes()[18:20], "little") == machine


def test_a_native_link_keeps_clangs_linker(cc, llvm, run, source):
    run(cc, "-fPIC", "-c", source)
    expected, actual = (run(each, "-Oz", "-shared", "a.o", "-v") for each in (llvm.tool("clang"), cc))
    assert actual == expected and actual[0] == 0


def test_cmake_finds_the_archiver_and_the_module_scanner(cc, run, tmp_path):
    require_program("ninja")
    cmake = [sys.executable, "-m", pytest.importorskip("cmake").__name__]
    (tmp_path / "CMakeLists.txt").write_text("""cmake_minimum_required(VERSION 3.28)
        project(demo C CXX)
        set(CMAKE_CXX_STANDARD 20)
        add_library(seven STATIC seven.c)
        add_executable(demo demo.cpp)
        target_sources(demo PRIVATE FILE_SET CXX_MODULES FILES one.cppm)
        target_link_libraries(demo seven)
        set_target_properties(seven demo PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
    """)
    (tmp_path / "seven.c").write_text("int get_seven(void) { return 7; }")
    (tmp_path / "one.cppm").write_text("export module one;\nexport int get_one() { return 1; }")
    (tmp_path / "demo.cpp").write_text(
        '#include <cstddef>\nimport one;\nextern "C" int get_seven();\nint main() { return get_seven() + get_one(); }'
    )
    environment = os.environ | {"CC": str(cc), "CXX": str(cc.with_name("rlcompopt-c++"))}
    for arguments in (["-B", "build", "-G", "Ninja", "-DCMAKE_BUILD_TYPE=MinSizeRel"], ["--build", "build"]):
        status, output, errors = run(*cmake, *arguments, env=environment)
        assert status == 0, (output + errors).decode()
    assert run("build/demo")[0] == 8


def test_ccache_misses_after_tuning_or_a_new_setting(cc, cli, run, source, tmp_path):
    ccache = require_program("ccache")
    # The tuning file is beside the source, and the build is elsewhere.
    (source_directory := tmp_path / "source").mkdir()
    source = source.rename(source_directory / "a.c")
    environment = os.environ | {
        "CCACHE_DIR": str(tmp_path / "ccache"),
        "CCACHE_COMPILERTYPE": "clang",
        "CCACHE_COMPILERCHECK": "%compiler% --rlcompopt-fingerprint",
    }

    def count_misses(**settings):
        assert run(ccache, cc, "-Oz", "-c", source, env=environment | settings) == (0, b"", b"")
        lines = run(ccache, "--print-stats", env=environment)[1].splitlines()
        counters = {name: int(count) for name, count in map(bytes.split, lines)}
        assert counters[b"compiler_check_failed"] == 0
        return counters[b"cache_miss"]

    assert [count_misses(), count_misses(), count_misses(RLCOMPOPT_BUDGET="1")] == [1, 1, 2]
    policy = shutil.copy(resource("models", "llvm-heads.safetensors"), tmp_path / "heads.safetensors")
    before = run(cc, "--rlcompopt-fingerprint", env=environment | {"RLCOMPOPT_POLICY": str(policy)})
    policy.write_bytes(policy.read_bytes()[:-1])
    assert run(cc, "--rlcompopt-fingerprint", env=environment | {"RLCOMPOPT_POLICY": str(policy)}) != before
    entry = {"directory": str(source_directory), "file": "a.c", "arguments": ["cc", "-Oz", "-c", "a.c"]}
    (source_directory / "compile_commands.json").write_text(json.dumps([entry]))
    cli(
        "autotune",
        source_directory / "compile_commands.json",
        "--seconds",
        1,
        "--tuning",
        source_directory / "rlcompopt-tuning.json",
    )
    assert [count_misses(), count_misses()] == [3, 3]
    assert json.loads(cli("savings", tmp_path / "a.o", "--json"))["replayed"] == 1


def test_an_llvm_of_another_version_is_refused(cc, command, run, source, tmp_path):
    (clang := tmp_path / "bin" / "clang").parent.mkdir()
    clang.write_text("#!/bin/sh\necho 19.1.7")
    clang.chmod(0o755)
    for words in ([cc, "-O2", "-c", source], [cc, "-Oz", "-c", source], [*command, "optimize", source]):
        status, _, errors = run(*words, env=os.environ | {"RLCOMPOPT_LLVM": str(tmp_path)})
        assert status == 1 and f"must name an LLVM {definition().major}".encode() in errors and b"19.1.7" in errors
