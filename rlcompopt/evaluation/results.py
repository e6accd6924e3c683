"""An evaluation's results: as JSON, as a table, and in the paper's format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rlcompopt.corpus.selection import Item
from rlcompopt.errors import InputError, one_line
from rlcompopt.evaluation.metrics import Score, score
from rlcompopt.evaluation.protocol import Evaluator, Outcome
from rlcompopt.storage import Stored, read_json

METHOD_NAMES = {
    "policy": "policy",
    "fixed_order": "best fixed order",
    "random_search": "random search",
    "greedy_search": "greedy search",
    "oracle": "oracle (whole coreset)",
    "timed_search": "timed search",
}


class Results(Stored, kw_only=True, tag="rlcompopt.results"):
    policy: str
    selection: str
    compiler: str
    toolchain: str
    objective: str
    actions: tuple[str, ...]
    # The main budget. `unit` is "passes" or "candidates".
    budget: int
    unit: str
    seconds: float | None
    # The policy's, at the main budget.
    mean_over_oz: float
    programs: int
    failures: int
    failed_sequences: int
    budgets: list[int]
    # For each method, the score at each budget.
    methods: dict[str, list[Score]]
    outcomes: list[Outcome]

    @property
    def main(self) -> int:
        return self.budgets.index(self.budget)


def outcomes_of_shards(files: Sequence[Path], items: Sequence[Item]) -> list[Outcome]:
    outcomes = [outcome for file in files for outcome in read_json(file, Results).outcomes]
    if sorted(outcome.program for outcome in outcomes) != sorted(item.name for item in items):
        raise InputError("the programs have changed since the shards were run; choose another output")
    return outcomes


def summarise(evaluator: Evaluator, outcomes: Sequence[Outcome], policy: str, selection: str) -> Results:
    outcomes = sorted(outcomes, key=lambda outcome: (outcome.suite, outcome.program))
    amounts = [budget.amount for budget in evaluator.budgets]
    suites, baselines = [each.suite for each in outcomes], [each.baseline for each in outcomes]
    methods = {
        method: [
            score(suites, baselines, [each.sizes[method][index] if each.sizes else 0 for each in outcomes])
            for index in range(len(amounts))
        ]
        for method in evaluator.methods
    }
    compiler, budget = evaluator.compiler, evaluator.budget
    return Results(
        policy=one_line(policy),
        selection=one_line(selection),
        compiler=compiler.name,
        toolchain=compiler.toolchain,
        objective=evaluator.objective,
        actions=compiler.actions,
        budget=budget.amount,
        unit=budget.unit,
        seconds=evaluator.seconds,
        mean_over_oz=methods["policy"][amounts.index(budget.amount)].mean_over_oz,
        programs=len(outcomes),
        failures=sum(bool(each.error) for each in outcomes),
        failed_sequences=sum(each.failed_sequences for each in outcomes),
        budgets=amounts,
        methods=methods,
        outcomes=outcomes,
    )


def headline(results: Results) -> str:
    return (
        f"{results.objective.capitalize()} saved over -Oz on {results.compiler}, at {results.budget} {results.unit}: "
        f"{results.programs} programs, of which {results.failures} failed; {results.failed_sequences} sequences failed"
    )


def tables(results: Results) -> dict[str, list[list[str]]]:
    """Rows of text under a title each. The first row of a table is its head."""
    main = {METHOD_NAMES[method]: scores[results.main] for method, scores in results.methods.items()}
    metrics = [["method", "MeanOverOz", "95% interval", "GMeanOverOz", "pooled", "IQM", "smaller", "larger"]]
    metrics += [["-Oz", "+0.00%", "", "1.0000", "+0.00%", "+0.00%", "0", "0"]]
    for name, each in main.items():
        row = [name, f"{each.mean_over_oz:+.2%}", "{:+.2%} to {:+.2%}".format(*each.interval)]
        row += [f"{each.geometric_mean_over_oz:.4f}", f"{each.pooled_gain:+.2%}", f"{each.interquartile_mean:+.2%}"]
        metrics.append([*row, str(each.smaller), str(each.larger)])
    budgets = [[results.unit, *map(str, results.budgets)]]
    for method, scores in results.methods.items():
        budgets += [[METHOD_NAMES[method], *(f"{each.mean_over_oz:+.2%}" for each in scores)]]
    suites = [["suite", "programs", *main]]
    for suite, own in main["policy"].suites.items():
        suites += [
            [one_line(suite), str(own.programs), *(f"{each.suites[suite].mean_over_oz:+.2%}" for each in main.values())]
        ]
    return {"Metrics": metrics, "By budget": budgets, "By suite": suites}


def as_text(results: Results) -> str:
    lines = [headline(results)]
    for rows in tables(results).values():
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += [
            "",
            *(row[0].ljust(first) + "".join(map(str.rjust, row[1:], (w + 2 for w in widths))) for row in rows),
        ]
    failed = [f"failed: {one_line(each.program)}: {each.error}" for each in results.outcomes if each.error]
    return "\n".join([*lines, "", *failed] if failed else lines)


def in_paper_format(results: Results) -> dict[str, Any]:
    """A failed program has zeros for its counts, and its error in a field of ours."""
    samples = [
        {
            "benchmark": each.program,
            "ir_original": each.original or 0,
            "ir_compiler": each.baseline,
            "ir_search_trajectory": each.trajectory or [0],
        }
        | ({"error": each.error} if each.error else {})
        for each in results.outcomes
    ]
    benchmarks = [each.program for each in results.outcomes]
    dataset = {"name": results.selection, "split": results.selection, "benchmarks": benchmarks}
    return {"benchmark_dataset": dataset, "policy_name": results.policy, "samples": samples}
