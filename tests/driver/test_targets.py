import shutil
import subprocess

import pytest

import rlcompopt
from rlcompopt.compilers.objects import symbols
from rlcompopt.corpus.kernels import kernel_source

# It needs no header, so no target's C library.
SOURCE = """
extern int scale; int note(const char *, int); int table[4] = {1, 2, 3, 4};
__attribute__((weak)) int hook(int x) { return x; }
static int pick(int x) { switch (x) { case 0: return note("a", 1); case 1: return note("b", x + scale);
    case 2: return note("c", table[scale]); case 3: return 7; case 4: return hook(x); default: return x * scale; } }
int total(const int *values, int count, int *out) {
    int sum = 0;
    for (int i = 0; i < count; i++) {
        if (values[i] > 0 && values[i] < scale) sum += pick(values[i]); else out[i] = values[i] * 3;
        for (int j = 0; j < 4; j++) out[j] += table[j] * values[i];
    }
    return sum;
}
int walk(void) { int x = 1; for (int i = 0; i < 9; i++) x ^= x << i; return x; }
static void fill(int *to, int a, int b) { to[0] = a * b; to[1] = a + scale; to[2] = b; to[3] = note("d", a); }
int ends(int a) { int v[4]; fill(v, a, 0); int w[4]; fill(w, 2, a); return v[0] + w[2]; }
"""


@pytest.mark.parametrize("target", ["aarch64-linux-gnu", "thumbv7em-none-eabi", "riscv32-unknown-elf", "wasm32"])
def test_each_target_is_set_against_its_own_oz(llvm, tmp_path, target):
    (tmp_path / "a.c").write_text(SOURCE + kernel_source(5))
    flag, ours, theirs = f"--target={target}", tmp_path / "ours.o", tmp_path / "theirs.o"
    result = rlcompopt.optimize(tmp_path / "a.c", ours, flags=[flag])
    subprocess.run([llvm.tool("clang"), "-Oz", flag, "-c", tmp_path / "a.c", "-o", theirs], check=True)
    lines = subprocess.check_output([llvm.tool("llvm-size"), ours, theirs]).splitlines()[1:]
    assert [result.bytes, result.baseline_bytes] == [sum(map(int, line.split()[:2])) for line in lines]
    assert result.saved > 0 and result.failures == ()
    listing = subprocess.check_output([llvm.tool("llvm-nm"), "-P", ours], text=True)
    kinds = dict(line.split()[:2] for line in listing.splitlines())
    kinds.pop("__stack_pointer", None)  # WebAssembly's own, and neither a function nor a variable
    assert symbols(ours.read_bytes()) == tuple(
        {name for name in kinds if kinds[name] in wanted} for wanted in ("TD", "U")
    )


def test_bitcode_from_rustc(llvm, link_and_run, tmp_path):
    if not shutil.which("rustc") or "LLVM version: 23" in subprocess.check_output(["rustc", "-vV"], text=True):
        pytest.skip("no rustc with LLVM 22 or older")
    (tmp_path / "a.rs").write_text("""
        #![no_std]
        #[no_mangle] pub extern "C" fn score(limit: u32) -> u32 {
            (1..limit).filter(|n| n % 3 != 0).map(|n| n.wrapping_mul(n).rotate_left(n & 7)).fold(0, |a, b| a ^ b)
        }
    """)
    (tmp_path / "main.c").write_text(
        'int printf(const char *, ...), score(int); int main() { printf("%u", score(99)); }'
    )
    rustc = ["rustc", "--crate-type=lib", "-Copt-level=z", "-Cpanic=abort", "a.rs"]
    subprocess.run([*rustc, "--emit=llvm-bc", "-Cno-prepopulate-passes"], cwd=tmp_path, check=True)
    subprocess.run([*rustc, "--emit=obj=theirs.o"], cwd=tmp_path, check=True)
    result = rlcompopt.optimize(tmp_path / "a.bc", tmp_path / "ours.o")
    assert result.failures == () and 0 < result.bytes <= result.baseline_bytes
    rlcompopt.optimize(tmp_path / "main.c", tmp_path / "main.o")
    outputs = {link_and_run([tmp_path / name, tmp_path / "main.o"], tmp_path) for name in ("ours.o", "theirs.o")}
    assert len(outputs) == 1 and outputs != {b""}
