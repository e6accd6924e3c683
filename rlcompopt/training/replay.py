"""Replay an encoder's two passes as CUDA graphs. Python takes longer to launch their kernels than a GPU to run them.

A recording has fixed shapes, so a batch is padded with one more graph, up to the next of a few sizes.
"""

import gc
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from rlcompopt.models.batching import GraphBatch
from rlcompopt.models.graph_parts import GraphEncoder

# Nodes, edges and graphs.
Sizes = tuple[int, int, int]

# Sizes go in steps of a 16th to a 32nd of the largest, which pads a full batch by about 2%.
_STEP_BITS = 5
_SMALLEST_STEP = 128


def padded(batch: GraphBatch, sizes: Sizes) -> GraphBatch:
    """`sizes` must leave room for a node and a graph. No padding is linked to a real node."""
    first = len(batch.tokens)
    nodes, edges = sizes[0] - first, sizes[1] - len(batch.positions)
    loops = first + torch.arange(edges, device=batch.tokens.device) % nodes
    return GraphBatch(
        tokens=pad(batch.tokens, (0, nodes)),
        blocks=pad(batch.blocks, (0, nodes)),
        node_graph=pad(batch.node_graph, (0, nodes), value=batch.graphs),
        edge_index=torch.cat([batch.edge_index, loops.expand(2, -1)], dim=1),
        edge_kinds=pad(batch.edge_kinds, (0, edges)),
        positions=pad(batch.positions, (0, edges)),
        graphs=sizes[2],
    )


class _Recording:
    """Reads `batch` and `of_output`, and writes `output` and `gradients`, always at the same addresses.

    `where` has the options of `torch.cuda.graph`.
    """

    def __init__(self, encode: Any, batch: GraphBatch, weights: list[Tensor], gradients: list[Tensor], where: Any):
        self.batch, self.gradients = batch, gradients
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # Nothing can be compiled during a recording.
        with torch.compiler.set_stance("eager_on_recompile"):
            with torch.cuda.graph(self.forward, **where):
                output = encode(batch)
            self.output, self.of_output = output.detach(), torch.empty_like(output)
            with torch.cuda.graph(self.backward, **where):
                torch._foreach_copy_(gradients, _gradients(output, weights, self.of_output))


def _gradients(output: Tensor, weights: list[Tensor], of_output: Tensor) -> tuple[Tensor, ...]:
    with torch.autocast("cuda", enabled=False):
        return torch.autograd.grad(output, weights, of_output)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recording: _Recording, *weights: Tensor) -> Tensor:
        ctx.recording = recording
        recording.forward.replay()
        return recording.output.clone()

    @staticmethod
    def backward(ctx: Any, of_output: Tensor) -> tuple[Tensor | None, ...]:
        ctx.recording.of_output.copy_(of_output)
        ctx.recording.backward.replay()
        return None, *(gradient.detach() for gradient in ctx.recording.gradients)


class Replayer:
    """Stands in for `encoder.encode`. Recordings share their memory, so a step must end before the next begins."""

    def __init__(self, encoder: GraphEncoder) -> None:
        self._encode = encoder.encode
        self._weights: list[Tensor] = [weight for weight in encoder.parameters() if weight.requires_grad]
        self._gradients = [torch.empty_like(weight) for weight in self._weights]
        self._largest: Sizes = (0, 0, 0)
        self._recordings: dict[Sizes, _Recording] = {}
        self._pool: Any = None
        self._stream = torch.cuda.Stream()

    def _rounded(self, needed: Sizes) -> Any:
        steps = [
            max(_SMALLEST_STEP, 1 << max(pair).bit_length() >> _STEP_BITS)
            for pair in zip(needed, self._largest, strict=True)
        ]
        return tuple(size + -size % step for size, step in zip(needed, steps, strict=True))

    def _record(self, batch: GraphBatch, sizes: Sizes) -> None:
        # Local to this thread, because the loader's goes on pinning memory.
        where = {"pool": self._pool, "stream": self._stream, "capture_error_mode": "thread_local"}
        self._recordings[sizes] = _Recording(self._encode, padded(batch, sizes), self._weights, self._gradients, where)

    def _start_again(self, batch: GraphBatch, sizes: Any) -> None:
        """The largest is recorded first, because the others then fit into the memory that it has used."""
        self._largest, self._recordings, self._pool = sizes, {}, torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()
        # Compiles what has to be. The compiler can hold on to this pass, which ties the weights' gradients to
        # its stream, and the default stream cannot be recorded.
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self._encode(padded(batch, sizes))
            _gradients(output, self._weights, torch.zeros_like(output))
        del output
        gc.collect()
        self._record(batch, sizes)

    def __call__(self, batch: GraphBatch) -> Tensor:
        if not torch.is_grad_enabled():
            return self._encode(batch)
        sizes = self._rounded((len(batch.tokens) + 1, len(batch.positions) + 1, batch.graphs + 1))
        if (largest := tuple(map(max, sizes, self._largest))) != self._largest:
            self._start_again(batch, largest)
        if sizes not in self._recordings:
            self._record(batch, sizes)
        recording = self._recordings[sizes]
        torch._foreach_copy_(list(recording.batch[:-1]), list(padded(batch, sizes)[:-1]))
        return _Replay.apply(recording, *self._weights)[: batch.graphs]
