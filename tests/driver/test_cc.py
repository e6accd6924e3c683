import json
import os
import shutil
import subprocess
import time

import psutil
import pytest

import rlcompopt
from rlcompopt.compilers.objects import symbols


@pytest.fixture
def both(cc, llvm, run, tmp_path, samples):
    """Run clang and rlcompopt-cc in turn. For each: status, output, errors and the files that it made."""
    shutil.copy(samples["calculator"], tmp_path / "a.c")

    def both(*words, **options):
        before, outcomes = set(tmp_path.iterdir()), []
        for compiler in (llvm.tool("clang"), cc):
            outcome = run(compiler, *words, **options)
            made = set(tmp_path.iterdir()) - before
            outcomes.append((*outcome, {path.name: path.read_bytes() for path in made}))
            for path in made:
                path.unlink()
        return outcomes

    return both


@pytest.mark.parametrize(
    "flags",
    [
        "-O2 -c a.c",
        "-Oz -O1 -c a.c",
        "-Oz -E a.c",
        "-Oz -S a.c",
        "-Oz a.c -o program",
        "-Oz -c a.c -flto",
        "-Oz -c a.c -fsanitize=undefined",
        "-Oz -c a.c -emit-llvm",
        "-Oz -c a.c -fno-slp-vectorize",
        "-Oz -c a.c -mllvm -inline-threshold=0",
        "-Oz -c a.c -g -gsplit-dwarf",
        "-Oz -c a.c -o -",
        "-Oz -c a.c -o /dev/null",
        "-Oz -c a.c -###",
        "-Oz -c missing.c",
        "-Oz -c a.c -o missing/a.o",
        "-Oz -c a.c -fno-such-flag",
        "-Oz -c a.c -Dint=?",
        "-Oz -c a.c -Werror -Wframe-larger-than=1",
        "-Oz -c -x c -",
        "-dumpversion",
    ],
)
def test_all_but_size_builds_is_clangs_to_the_byte(both, flags):
    theirs, ours = both(*flags.split(), input=b"int f(void) { return 1; }")
    # A file that could not be opened is named with its temporary suffix.
    assert ours == theirs or (ours[0] == theirs[0] == 1 and b"unable to open output" in ours[2])


@pytest.mark.parametrize(
    "flags", ["-Oz -MD -MP -Weverything", "-Os -g -fPIC -ffunction-sections -MMD -MF x.d -MT y -lm", "@flags.rsp"]
)
def test_a_size_build_differs_from_clangs_in_the_object_alone(both, size_of, link_and_run, tmp_path, flags):
    (tmp_path / "flags.rsp").write_text("-Oz '-DTEXT=\"a $b\\\\\"'")
    outcomes = both(*flags.split(), "-c", "a.c", "-o", "out $1.o")
    sizes, outputs = [], []
    for name, (*_, files) in zip(("theirs.o", "ours.o"), outcomes, strict=True):
        (tmp_path / name).write_bytes(contents := files.pop("out $1.o"))
        assert (b".debug_info" in contents, b".text.main" in contents) == ("-g" in flags,) * 2
        sizes.append(size_of(tmp_path / name))
        outputs.append(link_and_run([tmp_path / name], tmp_path))
    assert outcomes[0] == outcomes[1]
    assert sizes[1] < sizes[0] and outputs[0] == outputs[1]


def test_hardening_still_catches_an_overflow(cc, run, llvm, tmp_path):
    # The buffer's size is known only once `fill` is inlined.
    (tmp_path / "a.c").write_text("""
        #include <stdio.h>
        #include <string.h>
        static void fill(char *to, const char *from) { strcpy(to, from); }
        int main(int count, char **words) { char small[4]; fill(small, words[1]); return puts(small) < 0; }
    """)
    assert run(cc, "-Oz", "-D_FORTIFY_SOURCE=2", "-fstack-protector-strong", "-c", "a.c")[0] == 0
    assert {"__strcpy_chk", "__stack_chk_fail"} <= symbols((tmp_path / "a.o").read_bytes()).undefined
    run(llvm.tool("clang"), "a.o")
    assert b"buffer overflow detected" in run("./a.out", "far too long")[2]


def test_cmake_builds_in_parallel_and_the_savings_add_up(cc, cli, run, samples, size_of, tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("CMake is not installed")
    targets = [f'add_executable({name} "{path}")' for name, path in samples.items()]
    (tmp_path / "CMakeLists.txt").write_text(
        "\n".join(["cmake_minimum_required(VERSION 3.16)", "project(a)", *targets])
    )
    tools = os.environ | {"CC": str(cc), "CXX": str(cc.with_name("rlcompopt-c++"))}
    generator = "Ninja" if shutil.which("ninja") else "Unix Makefiles"
    assert run("cmake", "-B", "build", "-G", generator, "-DCMAKE_BUILD_TYPE=MinSizeRel", env=tools)[0] == 0
    assert run("cmake", "--build", "build", "-j", "4")[0] == 0
    assert all(run(tmp_path / "build" / name)[1] for name in samples)
    saved = json.loads(cli("savings", tmp_path / "build", "--json"))
    assert saved["objects"] == len(samples)
    assert saved["bytes"] == sum(map(size_of, tmp_path.glob("build/**/*.c*.o"))) < saved["baseline_bytes"]


def test_the_same_bytes_from_every_interface_without_torch_and_nothing_stays(cc, samples, tmp_path):
    # A setting of its own gives this test a server of its own.
    settings = os.environ | {"RLCOMPOPT_TEST": str(tmp_path)}

    def left():
        processes = psutil.process_iter(["environ"])
        return [each for each in processes if (each.info["environ"] or {}).get("RLCOMPOPT_TEST") == str(tmp_path)]

    command = [cc, "-Oz", "-c", samples["calculator"], "-o"]
    compiles = [subprocess.Popen([*command, tmp_path / f"{number}.o"], env=settings) for number in range(4)]
    assert [process.wait() for process in compiles] == [0] * 4
    libraries = {mapping.path for process in left() for mapping in process.memory_maps()}
    assert any("libLLVM" in path for path in libraries) and not any("libtorch" in path for path in libraries)
    rlcompopt.optimize(samples["calculator"], tmp_path / "4.o")
    assert len({path.read_bytes() for path in tmp_path.glob("*.o")}) == 1

    deadline = time.monotonic() + 60
    while left() and time.monotonic() < deadline:
        time.sleep(0.2)
    assert left() == []


def test_a_bad_setting_fails_the_compile_and_leaves_no_object(cc, run, samples, tmp_path):
    (tmp_path / "rlcompopt-tuning.json").write_text("<<<<<<< HEAD")
    status, _, errors = run(cc, "-Oz", "-c", samples["matrix"])
    assert status == 1 and b"rlcompopt-tuning.json is damaged" in errors
    assert not (tmp_path / "matrix.o").exists()
