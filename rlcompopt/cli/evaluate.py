"""rlcompopt evaluate."""

from __future__ import annotations

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlcompopt.cli.common import add_command, add_programs, at_least, chosen_programs, open_compiler
from rlcompopt.cli.shards import Sharded, add_sharding, digest_of
from rlcompopt.errors import InputError
from rlcompopt.extras import require_train_extra

if TYPE_CHECKING:
    from rlcompopt.compilers.base import Compiler
    from rlcompopt.corpus.selection import Item
    from rlcompopt.evaluation.protocol import Evaluator, Outcome
    from rlcompopt.evaluation.rankings import Ranker
    from rlcompopt.evaluation.results import Results
    from rlcompopt.models.actor import Actor

_REPORTS = ("report.html", "paper-results.json")


def _settings(arguments: argparse.Namespace, compiler: Compiler, objective: str) -> dict[str, Any]:
    """The fields that all evaluators have."""
    from rlcompopt.search.budget import Budget

    budget = Budget.choose(objective, arguments.budget, arguments.passes)
    options = {name: getattr(arguments, name) for name in ("seconds", "seed", "searches")}
    return {"compiler": compiler, "objective": objective, "budget": budget, **options}


def _episode_evaluator(arguments: argparse.Namespace, actor: Actor) -> Evaluator:
    from rlcompopt.evaluation.episode import EpisodeEvaluator
    from rlcompopt.models.actor import OBJECTIVE

    if arguments.budget or arguments.seconds:
        raise InputError(f"{arguments.policy} chooses single passes, so it takes --passes, not --budget or --seconds")
    compiler = open_compiler(arguments, actor.header.compiler)
    actor.header.check(compiler, arguments.policy)
    return EpisodeEvaluator(actor=actor, **_settings(arguments, compiler, OBJECTIVE))


def _plan_evaluator(arguments: argparse.Namespace, path: Path) -> Evaluator:
    from rlcompopt.evaluation.plans import PlanEvaluator
    from rlcompopt.models.heads import Heads

    heads, compiler = Heads.load(path), open_compiler(arguments)
    heads.coreset.check(compiler, arguments.policy)
    return PlanEvaluator(advisor=heads, **_settings(arguments, compiler, "bytes"))


def _ranking_evaluator(arguments: argparse.Namespace, policy: Ranker) -> Evaluator:
    from rlcompopt.evaluation.rankings import RankingEvaluator

    compiler = open_compiler(arguments, policy.coreset.compiler)
    policy.coreset.check(compiler, arguments.policy)
    return RankingEvaluator(policy=policy, **_settings(arguments, compiler, policy.coreset.objective))


def _is_coreset(arguments: argparse.Namespace) -> bool:
    return Path(arguments.policy).suffix.lower() in (".json", ".txt")


def _policy_file(arguments: argparse.Namespace) -> Path:
    from rlcompopt.models.heads import heads_path
    from rlcompopt.models.lookup import policy_path

    name = arguments.policy
    if name == "default" and (arguments.passes or arguments.compiler == "compilergym"):
        name = "compilergym" if arguments.compiler == "compilergym" else "llvm-instructions"
    if path := Path(name) if _is_coreset(arguments) else heads_path(name):
        return path
    return policy_path(name)


def _evaluator(arguments: argparse.Namespace) -> Evaluator:
    from rlcompopt.models.heads import HEADS

    path = _policy_file(arguments)
    if path.name.endswith(HEADS):
        return _plan_evaluator(arguments, path)
    if _is_coreset(arguments):
        from rlcompopt.evaluation.rankings import InFileOrder
        from rlcompopt.search.coreset import read_coreset

        return _ranking_evaluator(arguments, InFileOrder(read_coreset(path)))
    require_train_extra(f"evaluating {path.name}")
    import torch

    from rlcompopt.models.actor import load_actor
    from rlcompopt.models.policy import choose_device, load_policy

    torch.set_num_threads(1)  # the cores are shared out by program
    device = choose_device(arguments.device)
    if actor := load_actor(path):
        return _episode_evaluator(arguments, actor.to(device))
    return _ranking_evaluator(arguments, load_policy(path).to(device))


def _outcomes(arguments: argparse.Namespace, evaluator: Evaluator, items: list[Item]) -> list[Outcome]:
    from rlcompopt.evaluation.progress import PROGRESS, Evaluation, score_all
    from rlcompopt.parallel import parallel_map

    if not arguments.output:
        return parallel_map(evaluator.score, items, arguments.jobs, "evaluate")
    header = Evaluation(
        policy=digest_of(_policy_file(arguments)),
        toolchain=evaluator.compiler.toolchain,
        actions=evaluator.compiler.actions,
        budget=f"{evaluator.budget.amount} {evaluator.budget.unit}",
        methods=evaluator.methods,
        seconds=evaluator.seconds,
        seed=evaluator.seed,
        time_limit=evaluator.compiler.limits.seconds,
    )
    return score_all(evaluator.score, items, arguments.output / PROGRESS, header, arguments.jobs)


def _results(arguments: argparse.Namespace, shards: list[Path] | None) -> Results:
    import msgspec

    from rlcompopt.evaluation.results import as_text, outcomes_of_shards, summarise

    evaluator = _evaluator(arguments)
    with evaluator.compiler as compiler:
        items = chosen_programs(compiler, arguments)
        if shards:
            outcomes = outcomes_of_shards([shard / "results.json" for shard in shards], items)
        else:
            outcomes = _outcomes(arguments, evaluator, items)
    results = summarise(evaluator, outcomes, arguments.policy, arguments.programs)
    print(msgspec.json.encode(results).decode() if arguments.json else as_text(results))
    return results


def _write(results: Results, folder: Path, with_reports: bool) -> None:
    from rlcompopt.evaluation.progress import PROGRESS
    from rlcompopt.evaluation.results import in_paper_format
    from rlcompopt.storage import write_atomic, write_json

    if with_reports:
        from rlcompopt.evaluation.report import as_html

        write_atomic(folder / "report.html", as_html(results).encode())
        if results.unit == "passes":
            write_json(folder / "paper-results.json", in_paper_format(results))
    # Last, since it marks the end.
    write_json(folder / "results.json", results)
    (folder / PROGRESS).unlink(missing_ok=True)


def _evaluate(arguments: argparse.Namespace, shards: list[Path] | None = None) -> int:
    from rlcompopt.evaluation.progress import PROGRESS
    from rlcompopt.storage import holding

    folder = arguments.output
    if arguments.seconds is not None and not 0 < arguments.seconds < float("inf"):
        raise InputError("--seconds must be above 0")
    if folder and folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file, and the output is a folder")
    with holding(folder / "results.json") if folder else nullcontext():
        if folder:
            # A report beside a journal or beside shards is that of this command, which was killed.
            is_ours = shards or (folder / PROGRESS).exists()
            if _has_results(folder) or (not is_ours and any((folder / name).exists() for name in _REPORTS)):
                raise InputError(f"{folder} holds earlier results; choose another output")
        results = _results(arguments, shards)
        if folder:
            _write(results, folder, with_reports=not arguments.shard)
    return int(results.failures == results.programs)


def _has_results(folder: Path) -> bool:
    return (folder / "results.json").exists()


def evaluate(arguments: argparse.Namespace) -> int | None:
    """Score a policy against -Oz, beside searches, the best fixed order and the whole coreset."""
    if arguments.output and not arguments.shard:
        require_train_extra("the report of evaluate --output")
    return Sharded(_evaluate, _evaluate, _has_results, depends_on=_policy_file).run(arguments)


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "evaluate", evaluate)
    parser.add_argument("--policy", default="default", help="default, a run, a checkpoint or a coreset file")
    add_programs(parser, "test")
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--budget", type=at_least(1), help="candidates, with -Oz to fall back on (8 for bytes)")
    budget.add_argument("--passes", type=at_least(1), help="passes, by the paper's protocol (45 for instructions)")
    parser.add_argument("--seconds", type=float, help="also search each program for this long")
    parser.add_argument("--no-searches", dest="searches", action="store_false", help="skip random and greedy search")
    parser.add_argument("--device", default="cpu", help="where the policy runs: cpu (default), cuda or auto")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("-o", "--output", type=Path, help="a folder for results.json and report.html")
    add_sharding(parser)
