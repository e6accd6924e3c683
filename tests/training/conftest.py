import os
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest
import torch

from rlcompopt.corpus.selection import select
from rlcompopt.search.labels import LabelHeader
from rlcompopt.search.records import Coreset, Label


@pytest.fixture(scope="session")
def toy(llvm, tmp_path_factory):
    """Made-up labels: sequence 0 suits programs with a loop, and sequence 1 the others. Any fixed order gets half."""
    folder = tmp_path_factory.mktemp("toy")
    for number in range(16):
        sums = " + ".join(f"a[{index}]" for index in range(1 + number // 2))
        body = f"while (n--) a[n] = {sums};" if number % 2 else f"a[n] = {sums};"
        split = folder / ("train" if number % 8 not in (2, 3) else "held")
        split.mkdir(exist_ok=True)
        (split / f"{number}.c").write_text(f"void f(int *a, int n) {{ {body} }}")
    coreset = Coreset(compiler="llvm", toolchain=llvm.toolchain, objective="bytes", sequences=(("sroa",), ("gvn",)))
    programs = [(item, item.load(), int("while" not in Path(item.name).read_text())) for item in select(llvm, folder)]
    labels = [
        Label(item.name, item.suite, program.digest, baseline=100, sizes=((90,), (99,))[:: -1 if best else 1])
        for item, program, best in programs
    ]
    (folder / "labels.jsonl").write_bytes(msgspec.json.Encoder().encode_lines([LabelHeader(coreset=coreset), *labels]))
    data = [f"data.train={folder}/train", f"data.validation={folder}/held", f"data.labels={folder}/labels.jsonl"]
    schedule = ["optimizer.steps=12", "optimizer.warmup_steps=3", "optimizer.validate_every=4"]
    held = [(program, best) for item, program, best in programs if item.suite == "held"]
    return SimpleNamespace(folder=folder, words=[*data, *schedule, "device=cpu"], held=held)


@pytest.fixture
def one_thread():
    """Here, and in a process started with the environment returned: sums then round alike in both."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield os.environ | {"OMP_NUM_THREADS": "1"}
    torch.set_num_threads(threads)
