"""Search one program's plan against the clock, starting from the advisor's."""

import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from rlcompopt.compilers.llvm.definition import definition
from rlcompopt.compilers.llvm.output import Written, write
from rlcompopt.compilers.llvm.plan import OZ, SETTINGS, Passes, Plan, part_settings
from rlcompopt.compilers.llvm.stages import function_passes
from rlcompopt.errors import CompilerFailure
from rlcompopt.parallel import parallel_map
from rlcompopt.search.inlining import Decision
from rlcompopt.search.mutation import Mutator
from rlcompopt.search.trials import Standing
from rlcompopt.search.two_stage import Planner

_MAX_LENGTH = 40
# Of the time, the most that goes to inlining. It comes first, as sequences are fitted to what it leaves.
_INLINING_SHARE = 0.45
# The end of the time goes to shortening the sequences, by up to so many passes at once.
_SHORTENING_SHARE, _FIRST_STRIDE = 0.1, 4
# How often a function changes a setting instead of its passes.
_SETTING_CHANCE = 0.05
# The search ends early after this many code generations without a gain.
_PATIENCE = 250
# What is tried in place of the module stage's inliner.
_INLINERS = (("inline-bare",), ("inline-clean",), ("inline-clean", "ipsccp", "inline-clean"))


def _mutator(planner: Planner, rng: random.Random) -> Mutator:
    return Mutator(function_passes(planner.compiler), planner.compiler.oz_outline, _MAX_LENGTH, rng)


def _toggled(names: Passes, name: str) -> Passes:
    return tuple(sorted({*names} ^ {name}))


def _vary(mutator: Mutator, rng: random.Random, sequence: Passes, donors: list[Passes]) -> Passes:
    passes, settings = part_settings(sequence)
    if rng.random() < _SETTING_CHANCE:
        return passes + _toggled(settings, rng.choice(SETTINGS))
    # Several edits at once, since most do nothing to a given function.
    for _ in range(rng.choice((1, 2, 2, 3, 5))):
        passes = mutator.child(passes or rng.choice(donors), donors)
    return passes + settings


def _consider_stages(planner: Planner, standing: Standing, stages: list[Plan], jobs: int) -> None:
    for other in parallel_map(partial(planner.stand, others=standing.others, chosen=standing.chosen), stages, jobs):
        planner.consider(other)


def _other_stages(standing: Standing) -> list[Plan]:
    stage = standing.staged.plan
    place = next((place for place, name in enumerate(stage.module) if name.startswith("inline")), None)
    if place is None:
        return []
    variants = [stage.module[:place] + inliner + stage.module[place + 1 :] for inliner in _INLINERS]
    return [replace(stage, module=module) for module in (*variants, (OZ,))]


def _search_inlining(planner: Planner, until: float, jobs: int) -> Iterator[None]:
    """Every decision in turn, the most promising first."""
    tried: set[Decision] = set()
    while (standing := planner.standing) and time.monotonic() < until:
        reach, ranked = planner.inlining_options(standing)
        if tried.issuperset(ranked):
            return
        while planner.standing is standing and time.monotonic() < until:
            batches: list[list[Decision]] = []
            while len(batches) < jobs and (batch := reach.apart(each for each in ranked if each not in tried)):
                batches.append(batch)
                tried.update(batch)
            if not batches:
                break
            planner.adopt_inlining(
                standing, parallel_map(partial(planner.try_inlining, standing, reach), batches, jobs)
            )
            yield


def _search_generator(planner: Planner, jobs: int) -> Iterator[None]:
    """Turn each of the code generator's options the other way."""
    untried = list(definition().generator_options) if planner.baseline.allows_codegen_options else []
    while untried and (standing := planner.standing):
        stage, batch, untried = standing.staged.plan, untried[:jobs], untried[jobs:]
        stages = [replace(stage, generator=_toggled(stage.generator, name)) for name in batch]
        _consider_stages(planner, standing, stages, jobs)
        yield


def _search_sequences(
    planner: Planner, standing: Standing, until: float, jobs: int, rng: random.Random
) -> Iterator[None]:
    mutator, last_gain = _mutator(planner, rng), planner.spent
    # These move on ties too, and so cross plateaus. The plan changes only for a gain, which keeps it short.
    walkers = dict(standing.chosen)
    while walkers and time.monotonic() < until and planner.spent - last_gain < _PATIENCE:
        before, found = standing.now.total, (part_settings(sequence)[0] for sequence in walkers.values())
        donors = [*planner.sequences, *filter(None, found)]
        rounds = [{name: _vary(mutator, rng, own, donors) for name, own in walkers.items()} for _ in range(jobs)]
        measured = parallel_map(partial(planner.try_sequences, standing), rounds, jobs)
        for sequences, sizes in zip(rounds, measured, strict=True):
            if sizes:
                standing.record(sequences, sizes)
                walkers |= {name: own for name, own in sequences.items() if standing.is_best(name, own)}
        last_gain = planner.spent if standing.now.total < before else last_gain
        yield


def _shorten(planner: Planner, standing: Standing, rng: random.Random) -> Iterator[None]:
    """Drop passes that do nothing, for a small tuning file and a quick replay. A shared sequence stays shared."""
    shared = {*planner.sequences, ()}
    own = [name for name, sequence in standing.chosen.items() if part_settings(sequence)[0] not in shared]
    whole = {name: standing.chosen[name] for name in own}
    # Places in `whole`.
    kept = {name: set(range(len(whole[name]))) for name in own}
    untried = {name: rng.sample(sorted(kept[name]), len(kept[name])) for name in own}

    def sequence(name: str, places: set[int]) -> Passes:
        return tuple(whole[name][place] for place in sorted(places))

    # Several passes go at once while that works, as most are idle.
    stride = dict.fromkeys(own, _FIRST_STRIDE)
    while planner.may_go_on() and (cuts := {name: left[: stride[name]] for name, left in untried.items() if left}):
        shorter = {name: sequence(name, kept[name] - {*cut}) for name, cut in cuts.items()}
        if sizes := planner.try_sequences(standing, standing.chosen | shorter):
            standing.record(shorter, sizes)
        for name, cut in cuts.items():
            if standing.is_best(name, shorter[name]):
                standing.chosen[name] = shorter[name]
                kept[name] -= {*cut}
            elif len(cut) > 1:
                stride[name] = len(cut) // 2
                continue
            del untried[name][: len(cut)]
            stride[name] = min(_FIRST_STRIDE, stride[name] + 1)
        yield


def search_bytes(planner: Planner, seconds: float, jobs: int, rng: random.Random) -> Iterator[None]:
    """Improve the planner's standing, and yield after every step."""
    started = time.monotonic()
    planner.may_go_on = lambda: time.monotonic() < started + seconds
    if standing := planner.standing:
        _consider_stages(planner, standing, _other_stages(standing), jobs)
    yield from _search_inlining(planner, started + _INLINING_SHARE * seconds, jobs)
    yield from _search_generator(planner, jobs)
    if standing := planner.standing:
        planner.follow_coreset(standing, len(planner.sequences))
        yield from _search_sequences(planner, standing, started + (1 - _SHORTENING_SHARE) * seconds, jobs, rng)
        yield from _shorten(planner, standing, rng)


def _changed(planner: Planner, plan: Plan, options: list[Decision], mutator: Mutator, rng: random.Random) -> Plan:
    if options and rng.random() < 0.25:
        return replace(plan, inlining=plan.inlining | dict([rng.choice(options)]))
    donors = list(planner.sequences)
    names = rng.sample(sorted(plan.functions), (len(plan.functions) + 3) // 4)
    functions = plan.functions | {name: _vary(mutator, rng, plan.functions[name], donors) for name in names}
    return replace(plan, functions=functions)


def search_measure(
    planner: Planner,
    start: Written | None,
    deadline: float,
    measure: Callable[[bytes], float],
    valid: Callable[[bytes], bool],
    repeats: int,
    rng: random.Random,
) -> Iterator[Written]:
    """Yield each new best by a measure of whole objects. One at a time, so that timings do not disturb each other.

    Without a `start`, the search starts at clang's own object.
    """
    best, mutator = start or Written((OZ,), planner.baseline.object), _mutator(planner, rng)
    yield best
    if not planner.standing:
        return
    from_clang = replace(planner.clang_stage, functions=dict.fromkeys(planner.standing.chosen, ()), generator=())
    starts = [from_clang, next(planner.plans())]
    options = list(planner.inlining_options(planner.standing)[1])
    value, seen = statistics.median(measure(best.object) for _ in range(repeats)), {hash(best.object)}
    plan = starts[-1]
    while time.monotonic() < deadline:
        planner.spent += 1
        with suppress(CompilerFailure):
            new = write(planner.compiler, planner.program, plan, planner.baseline)
            if hash(new.object) not in seen and valid(new.object) and measure(new.object) < value:
                # The best has been lucky too, so both are measured afresh, in turns.
                pairs = [(measure(new.object), measure(best.object)) for _ in range(repeats)]
                ours, value = map(statistics.median, zip(*pairs, strict=True))
                if ours < value:
                    best, value = new, ours
                    yield best
            seen.add(hash(new.object))
        parent = best.pipeline if isinstance(best.pipeline, Plan) else rng.choice(starts)
        plan = _changed(planner, parent, options, mutator, rng)
