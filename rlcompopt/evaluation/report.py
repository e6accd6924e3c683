"""One self-contained HTML page of results."""

import io
import warnings
from html import escape
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from rlcompopt.evaluation.results import METHOD_NAMES, Results, headline, tables
from rlcompopt.search.budget import gain

_WORST = 12
_COLOURS = {method: f"C{index}" for index, method in enumerate(METHOD_NAMES)}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #ddd }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere }
svg { max-width: 100%; height: auto } pre { white-space: pre-wrap }
"""


def _table(rows: list[list[str]]) -> str:
    cells = (
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for row in rows
        for tag in ["td" if row is not rows[0] else "th"]
    )
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it is the browser that draws the text
        figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _bars(names: list[str], height_each: float) -> tuple[Figure, Axes]:
    figure = Figure((9, 1 + height_each * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [name if len(name) <= 48 else "…" + name[-47:] for name in names])
    axes.invert_yaxis()
    axes.axvline(0, color="black", linewidth=1)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("gain over -Oz")
    return figure, axes


def _budget_plot(results: Results) -> Figure:
    """Two panels, because the blind searches can lie so far below that the others merge."""
    figure = Figure((9, 3.8), layout="constrained")
    informed = [method for method in results.methods if method not in ("random_search", "greedy_search")]
    for axes, methods in zip(figure.subplots(1, 2), (list(results.methods), informed), strict=True):
        axes.axhline(0, color="black", linewidth=1, label="-Oz")
        for method in methods:
            scores, colour = results.methods[method], _COLOURS[method]
            axes.plot(
                results.budgets, [each.mean_over_oz for each in scores], "o-", color=colour, label=METHOD_NAMES[method]
            )
        low, high = zip(*(each.interval for each in results.methods["policy"]), strict=True)
        axes.fill_between(results.budgets, low, high, color=_COLOURS["policy"], alpha=0.15, linewidth=0)
        axes.set(xscale="log", xlabel=results.unit, xticks=results.budgets, xticklabels=results.budgets)
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.axes[0].set_ylabel("MeanOverOz")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _suite_plot(results: Results) -> Figure:
    figure, axes = _bars(list(results.methods["policy"][0].suites), 0.5)
    methods = [method for method in ("policy", "fixed_order", "oracle") if method in results.methods]
    for offset, method in zip((-0.27, 0, 0.27), methods, strict=False):
        suites = results.methods[method][results.main].suites.values()
        places = [place + offset for place in range(len(suites))]
        axes.barh(
            places, [each.mean_over_oz for each in suites], 0.25, color=_COLOURS[method], label=METHOD_NAMES[method]
        )
        axes.hlines(places, *zip(*(each.interval for each in suites), strict=True), color="#333", linewidth=1)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def _worst_programs(results: Results) -> str:
    methods = [method for method in ("policy", "oracle") if method in results.methods]
    scored: list[tuple[Any, ...]] = [
        (each.program, each.baseline, *(each.sizes[method][results.main] for method in methods))
        for each in results.outcomes
        if not each.error
    ]
    # Among equals, those where the coreset had the most to offer.
    worst = sorted(scored, key=lambda row: (gain(row[1], row[2]), -gain(row[1], row[-1])))[:_WORST]
    figure, axes = _bars([row[0] for row in worst], 0.36)
    for offset, method, column in zip((-0.2, 0.2), methods, (2, 3), strict=False):
        places, gains = [place + offset for place in range(len(worst))], [gain(row[1], row[column]) for row in worst]
        axes.barh(places, gains, 0.36, color=_COLOURS[method], label=METHOD_NAMES[method])
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    rows = [list(map(str, row)) for row in worst]
    return _svg(figure) + _table([["program", "-Oz", *methods], *rows])


def as_html(results: Results) -> str:
    rows = tables(results)
    failed = "".join(
        f"<pre>{escape(each.program)}: {escape(each.error)}</pre>" for each in results.outcomes if each.error
    )
    # Names stay text: matplotlib would read a pair of dollar signs as a formula.
    with rc_context({"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "rlcompopt"}):
        sections = {
            "Metrics": _table(rows["Metrics"]),
            "Gain against budget": _svg(_budget_plot(results)) + _table(rows["By budget"]),
            "By suite": _svg(_suite_plot(results)) + _table(rows["By suite"]),
            "Worst programs": _worst_programs(results),
            "Failed programs": failed or "<p>None.</p>",
        }
    title = escape(f"Policy {results.policy} on {results.selection}")
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{title}</title><style>{_STYLE}</style>'
        f"<h1>{title}</h1><p>{escape(headline(results))}. Bands and whiskers are 95% bootstrap intervals.</p>"
        + "".join(f"<h2>{name}</h2>{body}" for name, body in sections.items())
        + "</html>\n"
    )
