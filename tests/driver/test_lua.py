import subprocess
from pathlib import Path

from rlcompopt.corpus.sources import manifest
from rlcompopt.driver.optimize import Optimizer
from rlcompopt.parallel import parallel_map


def test_lua_built_from_optimised_objects_runs_as_its_oz_build(llvm, size_of, link_and_run, tmp_path):
    def compile_both_ways(source):
        path = source.directory / source.path
        ours, theirs = tmp_path / f"{path.stem}.o", tmp_path / f"{path.stem}.oz.o"
        result = optimizer.optimize(path, ours, source.flags)
        subprocess.run([llvm.tool("clang"), "-Oz", *source.flags, "-c", path, "-o", theirs], check=True)
        assert result.bytes == size_of(ours) <= size_of(theirs) == result.baseline_bytes
        return ours, theirs, result.saved, result.baseline_bytes

    with Optimizer() as optimizer:
        ours, theirs, saved, baseline_sizes = zip(
            *parallel_map(compile_both_ways, manifest().sources("lua")), strict=True
        )
    workload = Path(__file__).with_name("workload.lua")
    output = link_and_run(ours, tmp_path, workload)
    assert output == link_and_run(theirs, tmp_path, workload)
    assert b"75025" in output and sum(saved) > 0.08 * sum(baseline_sizes)
