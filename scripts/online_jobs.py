"""Submit one side of an online run to Slurm. The sides find each other, and their keys, in the run's folder."""

import argparse
import shlex
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path

import submitit

from rlcompopt.cli.common import at_least
from rlcompopt.cli.job_directory import create_job_directory
from rlcompopt.cli.launch import path_override
from rlcompopt.cli.main import guarded
from rlcompopt.cli.online import online_config
from rlcompopt.errors import InputError
from rlcompopt.streaming.keys import make_keys
from rlcompopt.training.runs import SUMMARY

SIDES = ("trainer", "generators")


def _parser(description: str | None, log_dir: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("--dry_run", action="store_true", help="print the jobs; launch and write nothing")
    add("--log_dir", type=Path, default=log_dir, help="for the results, on a file system that all nodes share")
    add("--submitit_log_dir", type=Path, help="for the jobs' output, if not the run's folder")
    add("--slurm_partition", help="if not Slurm's default")
    add("--nproc_per_node", type=at_least(1), default=1, help="a learner's processes, each with a GPU")
    add("--cpu", action="store_true", help="ask for no GPU")
    add("--num_generators", type=at_least(1), default=8, help="jobs that feed each learner")
    add("--cpus_per_task", type=at_least(1), default=2, help="for a generator, and for each process of a learner")
    add("--gb_per_task", type=at_least(1), default=8, help="memory, likewise")
    add("--hours", type=at_least(1), default=24, help="the time limit of each job")
    add("--cluster", choices=("slurm", "local"), default="slurm", help="local runs the jobs on this machine")
    return parser


def _submit(arguments: argparse.Namespace, run: Path, overrides: Sequence[str], sides: Sequence[str]) -> None:
    run = run.expanduser().absolute()
    if (run / SUMMARY).exists():
        raise InputError(f"{run} holds an earlier run, which has finished; choose another --log_dir")
    # A generator may leave the queue long before its learner does.
    words = ["objective=ppo", f"stream.patience={3600 * arguments.hours}", *overrides, "generators=0"]
    words += [path_override("output", run), path_override("stream.keys", run / "keys")]
    online_config(words)  # a mistake is named now, and not after the wait in the queue
    for side in sides:
        processes, copies = (arguments.nproc_per_node, 1) if side == "trainer" else (1, arguments.num_generators)
        torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={processes}"]
        command = [sys.executable, *(torchrun if processes > 1 else []), "-m", "rlcompopt"]
        command += ["train", *words] if side == "trainer" else ["generate", *words, "device=cpu"]
        if arguments.dry_run:
            print(f"{copies} x {shlex.join(command)}")
            continue
        make_keys(run / "keys")
        job_directory = create_job_directory(Path(arguments.submitit_log_dir or run))
        executor = submitit.AutoExecutor(job_directory, cluster=arguments.cluster)
        executor.update_parameters(
            name=f"{run.name}-{side}",
            timeout_min=60 * arguments.hours,
            cpus_per_task=processes * arguments.cpus_per_task,
            mem_gb=processes * arguments.gb_per_task,
            gpus_per_node=processes if side == "trainer" and not arguments.cpu else 0,
            slurm_partition=arguments.slurm_partition,
            slurm_array_parallelism=copies,
        )
        jobs = executor.submit_array([submitit.helpers.CommandFunction(command)] * copies)
        print(f"{run}: {side}: {' '.join(job.job_id for job in jobs)}")


def _main(parser: argparse.ArgumentParser, submit: Callable[[argparse.Namespace], None]) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="for `rlcompopt train objective=ppo`")
    arguments = parser.parse_intermixed_args()
    if arguments.cluster == "slurm" and not arguments.dry_run and submitit.AutoExecutor.which() != "slurm":
        parser.error("Slurm's commands are not on the PATH; --cluster local runs the jobs on this machine")
    sys.exit(guarded(lambda: submit(arguments)))


def sweep(description: str | None, models: Sequence[str]) -> None:
    def submit(arguments: argparse.Namespace) -> None:
        for model in models:
            for seed in range(arguments.num_seeds):
                run = arguments.log_dir / f"{model}-seed-{seed}"
                if (run.expanduser() / SUMMARY).exists():
                    print(f"{run}: finished")
                else:
                    _submit(arguments, run, [*arguments.overrides, f"model={model}", f"seed={seed}"], SIDES)

    parser = _parser(description, f"outputs/ppo-sweep-{datetime.now():%Y%m%d-%H%M%S-%f}")
    parser.add_argument("--num_seeds", type=at_least(1), default=3, help="runs of each encoder")
    _main(parser, submit)


if __name__ == "__main__":
    one_side = _parser(__doc__, "outputs/ppo-slurm")
    one_side.add_argument("side", choices=SIDES)
    _main(one_side, lambda arguments: _submit(arguments, arguments.log_dir, arguments.overrides, [arguments.side]))
