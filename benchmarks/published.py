"""Check the compilergym compiler and the evaluator against CompilerGym's own figures for the 335 published programs.

python benchmarks/published.py PROGRAMS    with RLCOMPOPT_REFERENCE set; PROGRAMS is published-335.tar.xz, unpacked
"""

import json
import os
import sys
from pathlib import Path

from rlcompopt.compilers import get_compiler
from rlcompopt.corpus.selection import select
from rlcompopt.parallel import parallel_map
from rlcompopt.search.budget import Budget, mean_gain
from rlcompopt.search.coreset import load_coreset
from rlcompopt.search.labels import label_program


def main() -> int:
    folder, reference = Path(sys.argv[1]).absolute(), Path(os.environ["RLCOMPOPT_REFERENCE"])
    lines = (reference / "published-335.reference.jsonl").read_text().splitlines()
    rows = {f"{folder / row.pop('program')}.ll": row for row in map(json.loads, lines)}
    with get_compiler("compilergym", unsafe_passes=True) as compiler:
        coreset = load_coreset(reference / "paper-coreset.txt", compiler)

        def measure(item):
            program = item.load()
            with compiler.loaded(program) as session:
                autophase = session.observe("autophase").tolist()
            label = label_program(compiler, coreset, item, program)
            best = [min(sizes, default=None) for sizes in label.sizes]
            found = {"original": label.original, "oz": label.baseline, "autophase": autophase, "coreset_best": best}
            return label, found == rows[item.name]

        labels, agreements = zip(*parallel_map(measure, select(compiler, folder), progress="check"), strict=True)
    print(f"{sum(agreements)} of {len(rows)} programs agree in every figure")
    everything = range(len(coreset.sequences))
    safe = [index for index in everything if "-lowerinvoke" not in coreset.sequences[index]]
    for name, order in (("oracle", everything), ("oracle without -lowerinvoke", safe)):
        print(f"{name}: {mean_gain(coreset, labels, [order] * len(labels), Budget(625, in_passes=True)):.2%}")
    return int(sum(agreements) != len(rows))


if __name__ == "__main__":
    sys.exit(main())
