"""rlcompopt-cc never leaves a size build to clang silently."""

import json
import os

import pytest

STRICT = os.environ | {"RLCOMPOPT_STRICT": "1"}


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-c -O2", "the last optimization level is -O2"),
        ("-c -fsanitize=undefined", "the flag -fsanitize="),
        ("-c -flto", "the flag -flto"),
        ("-c -mllvm -inline-threshold=0", "the flag -mllvm -inline-threshold=0"),
        ("-c -fno-integrated-as", "-fno-integrated-as"),
        ("-c --target=arm64-apple-macos", "the target arm64-apple-macos"),
        ("-shared", "the command also links"),
    ],
)
def test_savings_gives_the_reason_and_strict_mode_fails(cc, cli, run, source, tmp_path, flags, reason):
    command = [cc, "-Oz", *flags.split(), source, "-o", "a.o" if "-c" in flags else "a.so"]
    assert run(*command)[0] == 0
    totals = json.loads(cli("savings", tmp_path, "--json"))
    (entry,) = totals["left_to_clang"]
    assert reason in entry["reason"] and (totals["objects"], totals["other_objects"]) == (0, 1)
    assert reason in cli("savings", tmp_path)
    status, _, errors = run(*command, env=STRICT)
    assert status == 1 and reason.encode() in errors and b"RLCOMPOPT_STRICT" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["a.c"]


def test_strict_mode_accepts_what_has_nothing_to_optimize(cc, cli, run, tmp_path):
    (tmp_path / "a.c").write_text("int main(void) { return 0; }")
    (tmp_path / "b.S").write_text('.section .note.GNU-stack, ""')
    for arguments in ("-Oz -c a.c", "-Oz -c b.S", "-Oz -E a.c", "-Oz -M a.c", "-Oz a.o b.o", "-O2 -c a.c -o c.o"):
        assert run(cc, *arguments.split(), env=STRICT)[0] == 0, arguments
    assert "b.o: the source is assembly" in cli("savings", tmp_path)
    assert b"the flag -flto" in run(cc, "-Oz", "-flto", "a.o", env=STRICT)[2]
    assert b"must be 0 or 1" in run(cc, "-Oz", "-c", "a.c", env=os.environ | {"RLCOMPOPT_STRICT": "yes"})[2]


@pytest.mark.parametrize("option", ["--format=gnu", "--format=bsd", "--thin"])
def test_savings_reads_archives_and_counts_each_object_once(cc, cli, run, source, tmp_path, option):
    run(cc, "-Oz", "-c", source, "-o", "a_name_of_over_16_bytes.o")
    run(cc, "-Oz", "-O1", "-c", source, "-o", "b.o")
    expected = json.loads(cli("savings", tmp_path, "--json"))
    assert run(cc.with_name("rlcompopt-llvm-ar"), option, "rcs", "liba.a", "a_name_of_over_16_bytes.o", "b.o")[0] == 0
    assert json.loads(cli("savings", tmp_path, "--json")) == expected and expected["objects"] == 1
    expected["left_to_clang"][0]["file"] = f"{tmp_path}/liba.a(b.o)"
    assert json.loads(cli("savings", tmp_path / "liba.a", "--json")) == expected
    (tmp_path / "liba.a").write_bytes((tmp_path / "liba.a").read_bytes()[:70])
    assert "truncated" in cli("savings", tmp_path / "liba.a", fails=True)


def test_the_version_is_clangs_and_then_ours(cc, llvm, run):
    status, output, _ = run(cc, "--version")
    assert status == 0
    assert output.removeprefix(run(llvm.tool("clang"), "--version")[1]).startswith(b"Wrapper: rlcompopt ")
