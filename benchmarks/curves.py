"""Draw the learning curves of online runs, a panel for each compiler.

python benchmarks/curves.py OUT.svg RUN...
"""

import json
import sys
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rlcompopt.compilers import COMPILERS
from rlcompopt.training.tracking import read_metrics


def main():
    figure = Figure((9, 3.6), layout="constrained")
    panels = dict(zip(COMPILERS, figure.subplots(1, len(COMPILERS)), strict=True))
    for run in map(Path, sys.argv[2:]):
        config = json.loads((run / "config.json").read_text())
        scored = [line for line in read_metrics(run) if "validation_gain" in line]
        episodes = [line["validated_update"] * config["optimizer"]["batch_episodes"] for line in scored]
        name = f"{config['objective']['name'].upper()} {'after cloning' if config['start'] else 'from scratch'}"
        panels[config["compiler"]].plot(episodes, [line["validation_gain"] for line in scored], "o-", label=name)
    for compiler, axes in panels.items():
        axes.axhline(0, color="black", linewidth=1, label="-Oz")
        axes.set_yscale("symlog", linthresh=0.05, linscale=2)
        axes.set_yticks([-1, -0.2, -0.05, -0.025, 0, 0.025, 0.05])
        axes.yaxis.set_major_formatter(PercentFormatter(1, 1))
        axes.set(title=compiler, xlabel="episodes")
    figure.axes[0].set_ylabel("MeanOverOz on validation")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rlcompopt"}):
        figure.savefig(sys.argv[1], metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


if __name__ == "__main__":
    main()
