import shutil

import pytest

LIBRARY = """#![no_std]
extern "C" { fn consume(value: u32); }
#[no_mangle] pub static UNUSED_TABLE: [u32; 256] = [7; 256];
#[no_mangle] pub extern "C" fn used(value: u32) -> u32 { value.wrapping_mul(3) }
#[no_mangle] pub unsafe extern "C" fn unused(count: u32) { for index in 0..count { consume(index); consume(count); } }
"""


@pytest.mark.parametrize("suffix", ["bc", "ll"])
def test_the_linker_drops_unused_items_of_an_optimized_crate(cli, llvm, run, tmp_path, suffix):
    if not shutil.which("rustc"):
        pytest.skip("rustc is not installed")
    (tmp_path / "lib.rs").write_text(LIBRARY)
    (tmp_path / "main.c").write_text("unsigned used(unsigned); int main(void) { return used(2); }")
    emit = "--emit=llvm-bc,llvm-ir"
    assert run("rustc", "--crate-type=lib", "-Copt-level=z", "-Cno-prepopulate-passes", emit, "lib.rs")[0] == 0
    cli("optimize", tmp_path / f"lib.{suffix}", "-o", tmp_path / "lib.o")
    # `consume` is defined nowhere, so this links only if `unused` is dropped.
    assert run(llvm.tool("clang"), "main.c", "lib.o", "-Wl,--gc-sections")[0] == 0
    assert run("./a.out")[0] == 6 and b"UNUSED_TABLE" not in (tmp_path / "a.out").read_bytes()
