"""Train the heads for callees and for functions, on the node vectors of a trained GEAN."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rlcompopt.compilers.llvm.compiler import LlvmCompiler
from rlcompopt.compilers.llvm.plan import Plan, Sizes
from rlcompopt.compilers.llvm.stages import Staged
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import InputError
from rlcompopt.models import features
from rlcompopt.models.array_files import Arrays, read_arrays, write_arrays
from rlcompopt.models.heads import Heads, HeadsHeader, part
from rlcompopt.models.policy import PolicyHeader
from rlcompopt.parallel import parallel_map
from rlcompopt.search.inlining import Reach
from rlcompopt.search.records import Coreset
from rlcompopt.search.stage_labels import StageLabel, prepared

_WIDTH, _BATCH, _DROPOUT = 64, 256, 0.1
# A decision's weight is its gain or loss in bytes, up to this.
_MOST_BYTES = 100
# The function head is trained, and validated, on up to this many sequences tried.
_MOST_TRIED = 6
_SMALL_OBJECT = 1500


class Examples(NamedTuple):
    functions: NDArray[np.floating]
    # (functions, sequences)
    sizes: NDArray[np.float64]
    # The size of each function's whole object.
    totals: NDArray[np.int64]
    decisions: NDArray[np.floating]
    gains: NDArray[np.float64]


def _examples(compiler: LlvmCompiler, coreset: Coreset, trunk: Arrays, item: Item, label: StageLabel) -> Examples:
    program = item.load()
    before, after = prepared(compiler, program).view, Staged(compiler, program, Plan(coreset.prelude)).view
    rows = [row for row, name in enumerate(after.names) if name in label.functions]
    first = Sizes(label.total, {name: sizes[0] for name, sizes in label.functions.items()})
    decisions = [(callee, inline) for callee, inline, _ in label.decisions]
    return Examples(
        features.describe(trunk, after)[rows],
        np.array([label.functions[after.names[row]] for row in rows], float),
        np.full(len(rows), label.total),
        features.decision_features(features.describe(trunk, before), Reach(before, after), first, decisions),
        np.array([gain for _, _, gain in label.decisions]),
    )


def gather(
    compiler: LlvmCompiler,
    coreset: Coreset,
    trunk: Arrays,
    items: Sequence[Item],
    labels: Mapping[str, StageLabel],
    jobs: int | None,
) -> Examples:
    usable = [item for item in items if not labels[item.name].error]
    each = parallel_map(
        lambda item: _examples(compiler, coreset, trunk, item, labels[item.name]), usable, jobs, "observe"
    )
    if not any(len(examples.gains) for examples in each):
        raise InputError("none of the programs has a call that could be inlined, so there is nothing to learn from")
    return Examples(*(np.concatenate([rows for rows in column if len(rows)]) for column in zip(*each, strict=True)))


def read_trunk(policy: Path) -> Arrays:
    header, arrays = read_arrays(policy, PolicyHeader)
    if header.encoder != "gean" or set(header.options) != {"width", "edge_width", "layers", "heads"}:
        raise InputError(f"{policy} is not a plain GEAN, which the heads need as their trunk")
    return part(arrays, "encoder")


def _fit(
    draw: Callable[[int], tuple[NDArray, NDArray]], loss: Callable[[Tensor, Tensor], Tensor], steps: int
) -> Arrays:
    """An MLP on standardised inputs. `draw` gives a batch of inputs and targets."""
    inputs, targets = draw(16 * _BATCH)
    mean, deviation = inputs.mean(axis=0), inputs.std(axis=0) + np.float32(0.3)
    network = nn.Sequential(
        *(nn.Linear(len(mean), _WIDTH), nn.GELU("tanh"), nn.Dropout(_DROPOUT)),
        *(nn.Linear(_WIDTH, _WIDTH), nn.GELU("tanh"), nn.Linear(_WIDTH, targets.shape[1])),
    )
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    for _ in range(steps):
        inputs, targets = draw(_BATCH)
        optimizer.zero_grad()
        loss(network(torch.from_numpy((inputs - mean) / deviation)), torch.from_numpy(targets).float()).backward()
        optimizer.step()
        schedule.step()
    return {name: tensor.numpy() for name, tensor in network.state_dict().items()} | {
        "mean": mean,
        "deviation": deviation,
    }


def _fit_callee_head(examples: Examples, steps: int, rng: np.random.Generator) -> Arrays:
    """Whether a decision pays, weighted by how much is at stake: its output is above 0 where it pays on average."""

    def draw(count: int) -> tuple[NDArray, NDArray]:
        rows = rng.integers(len(examples.gains), size=count)
        # A decision that changes nothing is a slight loss: it ties its neighbours' fates together.
        return examples.decisions[rows], (examples.gains[rows, None] - 1).clip(-_MOST_BYTES, _MOST_BYTES)

    def loss(outputs: Tensor, gains: Tensor) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(outputs, (gains > 0).float(), gains.abs() / 20)

    return _fit(draw, loss, steps)


def _fit_function_head(examples: Examples, steps: int, rng: np.random.Generator) -> Arrays:
    """The log of what each sequence would save beyond the best of those tried, which are the first and some others."""
    smallest, largest = examples.sizes.min(axis=1), examples.sizes.max(axis=1)
    # With savings in `in_units`, this counts them as parts of their objects.
    weights = np.sqrt(smallest + 1) / examples.totals.clip(_SMALL_OBJECT) * (largest > smallest) + 1e-12

    def draw(count: int) -> tuple[NDArray, NDArray]:
        rows = rng.choice(len(weights), count, p=weights / weights.sum())
        sizes = examples.sizes[rows]
        # The head tends to try early sequences, so those are drawn more.
        turns = (np.arange(sizes.shape[1]) * rng.lognormal(0, 0.5, sizes.shape)).argsort(axis=1).argsort(axis=1)
        tried = np.where(turns <= rng.integers(_MOST_TRIED, size=(count, 1)), sizes, np.nan)
        best = np.nanmin(tried, axis=1)
        savings = features.in_units((best[:, None] - sizes).clip(0), best)
        return features.trial_features(examples.functions[rows], tried, best), savings

    return _fit(draw, nn.functional.poisson_nll_loss, steps)


def validate(heads: Heads, examples: Examples) -> dict[str, float]:
    """Bytes saved, each beside what a fixed choice and a perfect one would save."""
    sizes, rows = examples.sizes, np.arange(len(examples.sizes))
    tried = np.where(np.arange(sizes.shape[1]) == 0, sizes, np.nan)
    for _ in range(_MOST_TRIED - 1):
        chosen = heads.next_sequences(examples.functions, tried, np.nanmin(tried, axis=1))
        tried[rows, chosen] = sizes[rows, chosen]
    saved = {
        "functions": sizes[:, 0] - np.nanmin(tried, axis=1),
        "functions_fixed_order": sizes[:, 0] - sizes[:, :_MOST_TRIED].min(axis=1),
        "functions_oracle": sizes[:, 0] - sizes.min(axis=1),
        "callees": examples.gains[heads.score_rows(examples.decisions) > 0],
        "callees_all": examples.gains,
        "callees_oracle": examples.gains.clip(0),
    }
    return {name: float(each.sum()) for name, each in saved.items()}


def train_heads(coreset: Coreset, trunk: Arrays, examples: Examples, path: Path, steps: int, seed: int) -> Heads:
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    parts = {
        "trunk": trunk,
        "callee": _fit_callee_head(examples, steps, rng),
        "function": _fit_function_head(examples, steps, rng),
    }
    arrays = {f"{name}.{key}": array for name, arrays in parts.items() for key, array in arrays.items()}
    write_arrays(path, HeadsHeader(coreset=coreset), arrays)
    return Heads.load(path)
