"""rlcompopt heads."""

import argparse
from pathlib import Path

from rlcompopt.cli.common import add_command, add_programs, at_least, chosen_programs, open_compiler
from rlcompopt.errors import InputError
from rlcompopt.extras import require_train_extra


def heads(arguments: argparse.Namespace) -> None:
    """Label functions and callees, and train the heads that `optimize` plans with. Run it again after a kill."""
    from rlcompopt.models.heads import HEADS
    from rlcompopt.storage import holding

    require_train_extra("heads")
    folder = arguments.output
    with holding(folder / HEADS):
        # Heads beside a policy would be taken in its place from then on.
        if earlier := next(filter(Path.exists, (folder / HEADS, folder / "policy.safetensors")), None):
            raise InputError(f"{folder} holds an earlier run; choose another output, or delete its {earlier.name}")
        _train(arguments, folder)


def _train(arguments: argparse.Namespace, folder: Path) -> None:
    import json

    from rlcompopt.compilers.llvm.compiler import LlvmCompiler
    from rlcompopt.corpus.selection import refuse_test_programs, without
    from rlcompopt.models.heads import HEADS
    from rlcompopt.models.lookup import policy_path
    from rlcompopt.paths import resource
    from rlcompopt.search.coreset import load_coreset
    from rlcompopt.search.stage_labels import label_stages
    from rlcompopt.training.heads import gather, read_trunk, train_heads, validate

    trunk = read_trunk(policy_path(arguments.trunk))
    with open_compiler(arguments) as compiler:
        if not isinstance(compiler, LlvmCompiler):
            raise InputError("heads need the llvm compiler")
        coreset = load_coreset(arguments.coreset or resource("data", "coresets", "llvm-functions.json"), compiler)
        held_out = {"programs": arguments.validation, "sample": arguments.validation_sample}
        validation = chosen_programs(compiler, argparse.Namespace(**vars(arguments) | held_out))
        if not (training := without(chosen_programs(compiler, arguments), validation)):
            raise InputError("every program of --programs is also in --validation")
        refuse_test_programs(training + validation)
        labels = label_stages(compiler, coreset, validation + training, folder / "labels.jsonl", arguments.jobs)
        learn, check = (
            gather(compiler, coreset, trunk, items, labels, arguments.jobs) for items in (training, validation)
        )
    trained = train_heads(coreset, trunk, learn, folder / HEADS, arguments.steps, arguments.seed)
    failed = sum(bool(labels[item.name].error) for item in training + validation)
    print(f"{folder / HEADS}: {len(learn.sizes)} functions, {len(learn.gains)} decisions; {failed} programs failed")
    print(f"bytes saved on the validation programs: {json.dumps(validate(trained, check))}")


def register(commands: argparse._SubParsersAction) -> None:
    parser = add_command(commands, "heads", heads)
    parser.add_argument("-o", "--output", type=Path, default=Path("outputs/heads"), help="the run's folder")
    add_programs(parser, "train:files", count=500)
    parser.set_defaults(min_instructions=150, max_instructions=6000)
    parser.add_argument("--validation", default="validation:files", help="programs to report on")
    parser.add_argument("--validation-sample", type=at_least(1), default=30)
    parser.add_argument("--coreset", help="from `coreset --module-stage` (default: the shipped one)")
    parser.add_argument("--trunk", default="llvm", help="a GEAN's run or checkpoint (default: the shipped one)")
    parser.add_argument("--steps", type=at_least(10), default=1500, help="for each head (default: 1500)")
