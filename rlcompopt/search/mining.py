"""Mine a coreset: random search, evolution, greedy selection, pruning."""

import random
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray
from tqdm import tqdm, trange

from rlcompopt.compilers.base import Compiler, Passes
from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.plan import Plan
from rlcompopt.compilers.llvm.stages import Staged, function_passes
from rlcompopt.compilers.program import Program
from rlcompopt.corpus.selection import Item, refuse_test_programs
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.parallel import parallel_map
from rlcompopt.search.evolution import Population
from rlcompopt.search.mutation import Mutator
from rlcompopt.search.records import Coreset
from rlcompopt.search.scorer import Measured, Scorer
from rlcompopt.search.specialists import OVERGROWTH, Specialist, cluster
from rlcompopt.storage import Journal, Stored

_FUNCTION_INSTRUCTIONS = range(30, 300)


@dataclass(frozen=True)
class Settings:
    size: int
    # How many sequences a user will run on one program.
    budget: int
    max_length: int
    random: int
    generations: int
    children: int
    prune: bool
    # If above 0, evolution gives way to one sequence for each of this many kinds of program.
    specialists: int
    # If given, the sequences are for single functions as these module passes leave them.
    module_stage: Passes
    seed: int


class _Search(Stored, kw_only=True, tag="rlcompopt.search"):
    """All that a measurement in the journal depends on."""

    toolchain: str
    objective: str
    programs: str
    time_limit: float


def _single_functions(compiler: LlvmCompiler, items: Sequence[Item], stage: Passes, jobs: int | None) -> list[Item]:
    """One function of each program that has one of a useful size, the larger the likelier."""

    def draw(item: Item) -> Item | None:
        try:
            staged = Staged(compiler, item.load(), Plan(stage))
            sizes = {each.name: each.instructions for each in compiler.functions(staged.program)}
            if not (names := [name for name, size in sizes.items() if size in _FUNCTION_INSTRUCTIONS]):
                return None
            name = random.Random(str(names)).choices(names, [sizes[name] for name in names])[0]
            program = staged.isolated(name)
        except (InputError, CompilerFailure) as error:
            print(f"left out {item.name}: {error}", file=sys.stderr)
            return None
        return Item(f"{item.name}#{name}", item.suite, lambda: program)

    return [item for item in parallel_map(draw, items, jobs, "functions") if item]


def _usable(
    compiler: Compiler, items: Sequence[Item], objective: str, jobs: int | None
) -> list[tuple[Program, int, NDArray[np.int64]]]:
    """Each program with its -Oz size and its Autophase."""

    def read(item: Item) -> tuple[Program, int, NDArray[np.int64]] | None:
        try:
            program = item.load()
            with compiler.loaded(program) as session:
                autophase = session.observe("autophase")
            return program, compiler.baseline(program, objective), autophase
        except (InputError, CompilerFailure) as error:
            print(f"left out {item.name}: {error}", file=sys.stderr)
            return None

    usable = [each for each in parallel_map(read, items, jobs, "-Oz") if each]
    if not usable:
        raise InputError("none of the programs could be compiled")
    return usable


def _evolved(scorer: Scorer, mutator: Mutator, settings: Settings, start: Sequence[Passes]) -> list[Passes]:
    population = Population(scorer, mutator, settings.size, settings.budget, settings.seed)
    if start:
        population.admit(start)
    if settings.random or not start:
        population.search_randomly(max(1, settings.random))

    def standing() -> str:
        counts = dict.fromkeys((1, settings.budget, len(population.members)))
        gains = ", ".join(f"best of {count} {population.gain(count):+.2%}" for count in counts)
        return f"{gains}; {scorer.trials} trials, {scorer.failures} failed"

    with trange(settings.generations, desc="evolve", mininterval=1) as generations:
        for _ in generations:
            population.evolve(settings.children)
            generations.set_postfix_str(standing(), refresh=False)
    if settings.prune:
        print("pruning", file=sys.stderr)
        population.prune()
    print(f"over -Oz on these {len(scorer.programs)} programs: {standing()}", file=sys.stderr)
    return population.members


def _specialised(
    scorer: Scorer, mutator: Mutator, settings: Settings, start: Sequence[Passes], autophase: NDArray[np.int64]
) -> list[Passes]:
    rng = np.random.default_rng(settings.seed)
    drawn = [mutator.random() for _ in range(max(settings.random, not start))]
    pool = [sequence[: settings.max_length] for sequence in (*start, *drawn)]
    team = [Specialist(scorer, group, pool, rng) for group in cluster(autophase, settings.specialists, rng)]
    with tqdm(team * settings.generations, "climb") as turns:
        for specialist in turns:
            turns.set_postfix_str(" ".join(f"{each.gain():+.2%}" for each in team) + f"; {scorer.trials} trials")
            specialist.reconsider([each.sequence for each in team])
            specialist.climb(mutator, [*start, *(each.sequence for each in team)], settings.children)
            specialist.cut_to(settings.max_length)
    gains = " ".join(f"{each.gain():+.2%}" for each in team)
    print(f"over -Oz on each kind of program: {gains}; {scorer.failures} trials failed", file=sys.stderr)
    return list(dict.fromkeys(each.sequence for each in team))


def mine(
    compiler: Compiler,
    items: Sequence[Item],
    objective: str,
    settings: Settings,
    journal_path: Path,
    start: Sequence[Passes] = (),
    jobs: int | None = None,
) -> Coreset:
    """The search is seeded and every measurement is journalled, so a second call catches up in seconds."""
    refuse_test_programs(items)
    prelude, vocabulary = compiler.search_space(objective)
    flags = "".join(item.flags_digest for item in items)
    if settings.module_stage:
        if not isinstance(compiler, LlvmCompiler) or objective != "bytes":
            raise InputError("sequences for single functions need the llvm compiler and the bytes objective")
        prelude, vocabulary = (), function_passes(compiler)
        items = _single_functions(compiler, items, compiler.check_passes(settings.module_stage), jobs)
    programs, baselines, autophase = zip(*_usable(compiler, items, objective, jobs), strict=True)
    digest = xxhash.xxh3_64_hexdigest(("".join(program.digest for program in programs) + flags).encode())
    header = _Search(
        toolchain=compiler.toolchain, objective=objective, programs=digest, time_limit=compiler.limits.seconds
    )
    longest = settings.max_length + (OVERGROWTH if settings.specialists else 0)
    mutator = Mutator(vocabulary, compiler.oz_outline, longest, random.Random(settings.seed))
    with closing(Journal(journal_path, header, Measured)) as journal:
        scorer = Scorer(compiler, programs, baselines, objective, prelude, journal, jobs)
        if settings.specialists:
            sequences = _specialised(scorer, mutator, settings, start, np.array(autophase))
        else:
            sequences = _evolved(scorer, mutator, settings, start)
    return Coreset(
        compiler=compiler.name,
        toolchain=compiler.toolchain,
        objective=objective,
        prelude=settings.module_stage or prelude,
        sequences=tuple(sequences),
    )
