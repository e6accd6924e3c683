"""Gather runs into rows: those that differ only in their seed make one."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from rlcompopt.errors import InputError, require_choice
from rlcompopt.storage import read_json
from rlcompopt.training.runs import CONFIG, SUMMARY, SWEEP, Summary, Sweep, settings_of

_USUAL = ("validation_gain", "fixed_order_gain", "test_gain")


class Spread(msgspec.Struct):
    mean: float
    # The sample standard deviation, which one run does not have.
    deviation: float | None
    runs: int


class Row(msgspec.Struct):
    # Only those in which the rows differ.
    settings: dict[str, Any]
    runs: list[str]
    metrics: dict[str, Spread]


class Table(msgspec.Struct):
    rows: list[Row]
    # Runs that failed, are still going, or have not started. They are in no row.
    unfinished: list[str]


def _find_runs(folders: Sequence[Path]) -> list[Path]:
    runs: dict[Path, Path] = {}
    for folder in folders:
        found = [path.parent for path in folder.rglob(CONFIG)]
        found += [path.parent / name for path in folder.rglob(SWEEP) for name in read_json(path, Sweep).runs]
        if not found:
            raise InputError(f"{folder} holds no run")
        runs |= {run.resolve(): run for run in found}
    return sorted(runs.values())


def _metrics(run: Path) -> dict[str, float]:
    metrics = read_json(run / SUMMARY, Summary).best
    results = run / "evaluation" / "test" / "results.json"
    # Results from before the end of the run are of other weights.
    if results.exists() and results.stat().st_mtime >= (run / SUMMARY).stat().st_mtime:
        metrics["test_gain"] = read_json(results, dict[str, Any]).get("mean_over_oz")
    return {name: value for name, value in metrics.items() if isinstance(value, int | float)}


def _spread(values: Sequence[float]) -> Spread:
    return Spread(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None, len(values))


def _differing(settings: Sequence[dict[str, Any]]) -> list[str]:
    """A key that follows from a name, as a model's sizes may, is left out."""

    def groups(keys: Sequence[str]) -> int:
        return len({repr([each.get(key) for key in keys]) for each in settings})

    keys = dict.fromkeys(key for each in settings for key in each)
    shown: list[str] = []
    for key in sorted(keys, key=lambda key: not key.endswith(".name")):
        if groups([*shown, key]) > groups(shown):
            shown.append(key)
    return shown


def gather(folders: Sequence[Path], metrics: Sequence[str] = ()) -> Table:
    """Without `metrics`, the gains, or the validation loss where there are none."""
    runs = _find_runs(folders)
    found = {run: _metrics(run) for run in runs if (run / SUMMARY).exists()}
    known = {name for each in found.values() for name in each}
    names = [require_choice("metric", name, sorted(known)) for name in metrics]
    names = names or [name for name in _USUAL if name in known] or ["validation_loss"]
    groups: dict[bytes, list[Path]] = defaultdict(list)
    settings = {}
    for run in found:
        own = settings_of(read_json(run / CONFIG, dict[str, Any]))
        own.pop("seed", None)
        group = msgspec.json.encode(own, order="sorted")
        groups[group].append(run)
        settings[group] = own
    shown = _differing(list(settings.values()))
    rows = []
    for group, members in groups.items():
        values = {name: [found[run][name] for run in members if name in found[run]] for name in names}
        spreads = {name: _spread(each) for name, each in values.items() if each}
        rows.append(Row({key: settings[group].get(key) for key in shown}, list(map(str, members)), spreads))
    return Table(rows, [str(run) for run in runs if run not in found])


def _cell(name: str, spread: Spread | None, runs: int) -> str:
    if spread is None:
        return ""
    style = ".2%" if name.endswith(("gain", "accuracy")) else ".4g"
    text = format(spread.mean, style) + ("" if spread.deviation is None else f" ± {spread.deviation:{style}}")
    return text if spread.runs == runs else f"{text} ({spread.runs} of {runs})"


def as_markdown(table: Table) -> str:
    names = list(dict.fromkeys(name for row in table.rows for name in row.metrics))
    cells = [[*(table.rows[0].settings if table.rows else ()), "runs", *names]]
    for row in table.rows:
        settings = ["" if value is None else str(value).replace("|", "\\|") for value in row.settings.values()]
        count = len(row.runs)
        cells.append([*settings, str(count), *(_cell(name, row.metrics.get(name), count) for name in names)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells]
    return "\n".join([*lines, *(["", *(f"unfinished: {run}" for run in table.unfinished)] if table.unfinished else [])])
