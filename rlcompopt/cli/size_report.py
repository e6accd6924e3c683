"""The output of optimize and autotune: a line per file, and a total."""

import sys
from collections.abc import Callable, Sequence

import msgspec

from rlcompopt.driver.optimize import Result
from rlcompopt.errors import CompilerFailure, InputError, one_line


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _format_sizes(results: Sequence[Result]) -> str:
    size, baseline_size = sum(result.bytes for result in results), sum(result.baseline_bytes for result in results)
    saved_bytes = baseline_size - size
    return f"{size} bytes; clang gives {baseline_size}; {saved_bytes} saved ({saved_bytes / max(1, baseline_size):.1%})"


def _format_result(result: Result, verbose: bool) -> str:
    summary = f"{one_line(result.output or result.file)}: {_format_sizes([result])}"
    if result.replayed:
        summary += "; from the tuning file"
    if result.failures:
        summary += f"; {_format_count(len(result.failures), 'candidate')} dropped"
    if not verbose:
        return summary
    plan = "  plan: " + result.pipeline.replace(";", ";\n    ")
    return "\n".join([summary, plan, *(f"  dropped candidate: {failure}" for failure in result.failures)])


def report_results(tasks: Sequence[Callable[[], Result]], as_json: bool, verbose: bool) -> int:
    """Call each of `tasks` in order and print its result or error. Return the exit status."""
    results = []
    for task in tasks:
        try:
            result = task()
        except (InputError, CompilerFailure, OSError) as error:
            print(f"rlcompopt: error: {error}", file=sys.stderr)
            continue
        results.append(result)
        for note in result.notes:
            print(f"rlcompopt: {one_line(result.file)}: {note}", file=sys.stderr)
        print(msgspec.json.encode(result).decode() if as_json else _format_result(result, verbose), flush=True)
    failure_count = len(tasks) - len(results)
    if len(tasks) > 1 and not as_json:
        suffix = f"; {_format_count(failure_count, 'file')} failed" if failure_count else ""
        print(f"total of {_format_count(len(results), 'file')}: {_format_sizes(results)}{suffix}")
    return int(failure_count > 0)
