"""Learn an encoder from graphs alone: name the tokens of masked nodes, and tell removed edges from made-up ones."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from rlcompopt.compilers.base import Compiler
from rlcompopt.compilers.graph import EDGE_KINDS, TOKENS, Graph
from rlcompopt.corpus.selection import Item
from rlcompopt.errors import CompilerFailure, InputError
from rlcompopt.models.batching import GraphBatch, batch_graphs
from rlcompopt.models.encoders import build_encoder
from rlcompopt.models.graph_parts import GraphEncoder
from rlcompopt.models.policy import write_tensors
from rlcompopt.parallel import parallel_map
from rlcompopt.training.config import OptimizerConfig, TrainConfig
from rlcompopt.training.data import split_programs
from rlcompopt.training.dataset import Dataset
from rlcompopt.training.distributed import World
from rlcompopt.training.start import ENCODER, EncoderHeader, find_start
from rlcompopt.training.task import Task

_HIDDEN_SHARE = 0.2
# No instruction has this opcode, so its vector is free to stand for a masked node.
_MASK = TOKENS.index("unused")
_NO_EDGE = len(EDGE_KINDS)


class Puzzle(NamedTuple):
    seen: GraphBatch
    masked: Tensor  # (M,) nodes
    tokens: Tensor  # (M,) what they were
    pairs: Tensor  # (2, P) the ends of the removed edges, then of as many made-up ones
    kinds: Tensor  # (P,)


def hide(graphs: Sequence[Graph], rng: np.random.Generator) -> Puzzle:
    batch = batch_graphs(graphs)
    masked, removed = (
        torch.from_numpy(rng.random(len(part)) < _HIDDEN_SHARE) for part in (batch.tokens, batch.edge_kinds)
    )
    real = batch.edge_index[:, removed]
    # A made-up edge takes its target from any edge of the same graph. Most other nodes would be too easy to reject.
    counts = np.array([len(graph.edges) for graph in graphs])
    owner = batch.node_graph[real[0]].numpy()
    others = torch.from_numpy((counts.cumsum() - counts)[owner] + rng.integers(counts[owner]))
    made_up = torch.stack([real[0], batch.edge_index[1, others]])
    kinds = batch.edge_kinds[removed]
    return Puzzle(
        seen=batch.with_edges(~removed)._replace(tokens=batch.tokens.masked_fill(masked, _MASK)),
        masked=masked.nonzero()[:, 0],
        tokens=batch.tokens[masked],
        pairs=torch.cat([real, made_up], dim=1),
        kinds=torch.cat([kinds, torch.full_like(kinds, _NO_EDGE)]),
    )


def _readable(name: str, items: Sequence[Item], jobs: int | None) -> list[tuple[Item, str]]:
    def digest(item: Item) -> str:
        try:
            return item.load().digest
        except (InputError, CompilerFailure) as error:
            print(f"left out {item.name}: {error}", file=sys.stderr)
            return ""

    readable = [pair for pair in zip(items, parallel_map(digest, items, jobs), strict=True) if pair[1]]
    print(f"{name}: {len(items)} programs, {len(items) - len(readable)} failed", file=sys.stderr)
    if not readable:
        raise InputError(f"none of the {name} programs could be compiled")
    return readable


class Pretraining(Task):
    checkpoint, picked_by, higher_is_better = ENCODER, "validation_loss", False
    # GEAN's last edge vectors are not read.
    uses_all_weights = False

    def __init__(self, compiler: Compiler, config: TrainConfig) -> None:
        super().__init__()
        start = find_start(compiler, config)
        torch.manual_seed(config.seed)
        self.encoder = build_encoder(start.encoder, start.options)
        if not isinstance(self.encoder, GraphEncoder):
            raise InputError(f"objective=pretrain needs a graph model, not {start.encoder}")
        start.load("encoder", self.encoder)
        width = self.encoder.node_width
        self.token_head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(TOKENS)))
        self.edge_head = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GELU(), nn.Linear(2 * width, _NO_EDGE + 1))
        self._header = EncoderHeader(
            encoder=start.encoder, options=start.options, compiler=compiler.name, toolchain=compiler.toolchain
        )
        # Only for its prelude: the graphs are those that a policy over it will be shown.
        coreset = start.chosen_coreset(config.data.coreset, compiler)
        self.training_set, self.validation_set = (
            Dataset(compiler, coreset, _readable(name, items, config.jobs), "graph", config.jobs)
            for name, items in zip(("train", "validation"), split_programs(compiler, config.data), strict=True)
        )
        self.digest = self.training_set.digest + self.validation_set.digest

    def shared_encoder(self) -> nn.Module:
        return self.encoder

    def batch(self, indices: Sequence[int], rng: np.random.Generator) -> Sequence[Any]:
        return hide([self.training_set[index] for index in indices], rng)

    def _answers(self, puzzle: Puzzle) -> list[tuple[Tensor, Tensor]]:
        """Logits and the truth, for nodes and for edges."""
        nodes = self.encoder.propagate(puzzle.seen)[0]
        ends = torch.cat([nodes.index_select(0, end) for end in puzzle.pairs], dim=1)
        return [
            (self.token_head(nodes.index_select(0, puzzle.masked)).float(), puzzle.tokens),
            (self.edge_head(ends).float(), puzzle.kinds),
        ]

    def forward(self, *puzzle: Any) -> Tensor:
        # A tiny batch may have nothing hidden, and the mean of nothing is not a number.
        node_loss, edge_loss = (
            cross_entropy(logits, truth, reduction="sum") / max(1, len(truth))
            for logits, truth in self._answers(Puzzle(*puzzle))
        )
        return node_loss + edge_loss

    def validate(self, world: World, settings: OptimizerConfig) -> dict[str, float]:
        totals = torch.zeros(2, 3, dtype=torch.float64)
        for batch in self.validation_share(world, settings):
            # The same is hidden every time, so that checkpoints can be compared.
            puzzle = hide([self.validation_set[index] for index in batch], np.random.default_rng(batch[0]))
            answers = self._answers(Puzzle._make(part.to(world.device) for part in puzzle))
            for total, (logits, truth) in zip(totals, answers, strict=True):
                loss, right = cross_entropy(logits, truth, reduction="sum"), (logits.argmax(dim=1) == truth).sum()
                total += torch.tensor([loss.item(), right.item(), len(truth)])
        losses, right, counts = world.sum(totals).T
        node_accuracy, edge_accuracy = (right / counts.clamp(min=1)).tolist()
        mean_loss = (losses / counts.clamp(min=1)).sum().item()
        return {"validation_loss": mean_loss, "node_accuracy": node_accuracy, "edge_accuracy": edge_accuracy}

    def save(self, path: Path) -> None:
        write_tensors(path, self._header, self.encoder.state_dict(prefix="encoder."))
