"""A GEAN training step on real graphs: speed=fast against plain eager fp32 PyG, from the same weights.

python benchmarks/training_step.py   # the paper's size, on a GPU
python benchmarks/training_step.py --device cpu --nodes 1500 --layers 1 --steps 1 --sample 5   # without the kernels
"""

import argparse
import copy
import gc
import time
from itertools import islice

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cosine_similarity, gelu
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter, softmax

from rlcompopt.cli.config import compose
from rlcompopt.compilers import get_compiler
from rlcompopt.corpus.selection import sample, select
from rlcompopt.models.batching import GraphBatch, batch_graphs
from rlcompopt.models.policy import Policy, PolicyHeader, choose_device
from rlcompopt.search.coreset import load_coreset
from rlcompopt.training.config import TrainConfig
from rlcompopt.training.dataset import Dataset
from rlcompopt.training.distributed import World
from rlcompopt.training.objectives import normalized_value_prediction
from rlcompopt.training.steps import Stepper, load, plan

# Steps before the timed ones. The fast way meets most sizes of batch in these, and records each.
PLAIN_WARM_UP, FAST_WARM_UP = 5, 200
RATE = 1e-4
# bfloat16 keeps 8 bits.
OUTPUT_TOLERANCE, GRADIENT_COSINE = 0.03, 0.99


class PlainEmbedding(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables = tables

    def forward(self, batch):
        tables, (source, target) = self.tables, batch.edge_index
        direction = (batch.blocks[target] - batch.blocks[source]).sign() + 1
        edges = tables.kind(batch.edge_kinds) + tables.position(batch.positions.clamp(max=31))
        return tables.token(batch.tokens), edges + tables.direction(direction)


class PlainLayer(nn.Module):
    """A GEAN layer as its formula reads: one Linear over [source, target, edge]."""

    def __init__(self, layer):
        super().__init__()
        parts = [layer.from_source.weight, layer.from_target.weight, layer.from_edge.weight]
        self.first = nn.Linear(sum(part.shape[1] for part in parts), layer.from_edge.out_features)
        self.first.load_state_dict({"weight": torch.cat(parts, dim=1), "bias": layer.from_edge.bias})
        del layer.from_source, layer.from_target, layer.from_edge
        self.rest = layer

    def forward(self, nodes, edges, edge_index):
        rest, normal = self.rest, self.rest.node_norm(nodes)
        # As PyG's MessagePassing gathers. The gradient of normal[end] is slower.
        joined = torch.cat([*(normal.index_select(0, end) for end in edge_index), rest.edge_norm(edges)], dim=1)
        scores, messages, new_edges = rest.output(gelu(self.first(joined))).split(rest.widths, dim=1)
        ends = edge_index.T.reshape(-1)
        weights = softmax(scores.reshape(len(ends), rest.heads), ends, num_nodes=len(nodes))
        weighted = messages.reshape(len(ends), rest.heads, -1) * weights[:, :, None]
        received = scatter(weighted.flatten(1), ends, dim_size=len(nodes))
        return nodes + rest.node_update(received), edges + rest.edge_update(new_edges)


class Loss(nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, graphs, values):
        return normalized_value_prediction(self.policy(graphs).float(), values, 0.002)


def plain_way(policy, data, values, device, speed):
    policy.encoder.embedding = PlainEmbedding(policy.encoder.embedding)
    policy.encoder.layers = nn.ModuleList(map(PlainLayer, policy.encoder.layers))
    model = Loss(policy).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), RATE)
    graphs = []
    for index in range(len(data)):
        nodes, edges, links = (torch.tensor(part).long() for part in data[index])
        graphs.append(Data(x=nodes, edge_attr=edges, edge_index=links.T.contiguous(), y=values[None, index]))

    def batches(planned):
        options = {"num_workers": speed.workers, "pin_memory": device.type == "cuda"}
        for each in DataLoader(graphs, batch_sampler=[indices for _, indices in planned], **options):
            each = each.to(device, non_blocking=True)
            parts = each.x[:, 0], each.x[:, 2], each.batch, each.edge_index, *each.edge_attr.T, each.num_graphs
            yield GraphBatch(*parts), each.y

    def step(batch):
        optimizer.zero_grad()
        model(*batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return batches, step


def fast_way(policy, data, values, device, speed):
    stepper = Stepper(Loss(policy).to(device), policy.encoder, 0.01, speed)

    def make(indices, _):
        return batch_graphs([data[index] for index in indices]), values[indices]

    def batches(planned):
        return load(make, iter(planned), 0, device, speed.workers)

    return batches, lambda batch: stepper.step(batch, RATE)


def seconds_a_step(batches, step, count, device):
    torch.get_device_module(device).synchronize()
    start = time.perf_counter()
    # No batch is like another, and none may be compiled for again.
    with torch.compiler.set_stance("fail_on_recompile"):
        for batch in islice(batches, count):
            step(batch)
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / count


def measure(policy, batches, step, warm_up, timed, device):
    """The first step's outputs and gradient, seconds a step with and without loading, and the peak memory."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(device)
    outputs = []
    with policy.head.register_forward_hook(lambda *call: outputs.append(call[2].detach().float().cpu())):
        step(next(batches(timed[:1])))
    # The first weights, whose gradient has come through every layer.
    gradient = torch.cat([weight.grad.flatten() for weight in policy.encoder.embedding.parameters()]).cpu()
    stream = batches(warm_up + timed)
    for batch in islice(stream, len(warm_up)):
        step(batch)
    whole, memory = seconds_a_step(stream, step, len(timed), device), None
    if device.type == "cuda":
        memory = torch.cuda.max_memory_allocated(device), torch.cuda.max_memory_reserved(device)
    return outputs[0], gradient, whole, seconds_a_step(list(batches(timed)), step, len(timed), device), memory


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--programs", default="train:files")
    parser.add_argument("--sample", type=int, default=400)
    parser.add_argument("--nodes", type=int, default=80_000, help="in a batch")
    parser.add_argument("--layers", type=int, default=8)
    parser.add_argument("--steps", type=int, default=50)
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    sizes = [f"model.layers={arguments.layers}", f"optimizer.batch_nodes={arguments.nodes}"]
    sizes.append(f"optimizer.steps={arguments.steps + FAST_WARM_UP}")
    config = compose("train", TrainConfig, ["model=gean_paper", "speed=fast", *sizes])
    with get_compiler("llvm") as compiler:
        coreset = load_coreset("default", compiler)
        items = sample(select(compiler, arguments.programs), arguments.sample, 100, arguments.nodes // 10)
        data = Dataset(compiler, coreset, [(item, item.load().digest) for item in items], "graph")
    torch.manual_seed(0)
    # What the labels are makes no difference to the time.
    values = torch.rand(len(data), len(coreset.sequences)) / 100
    planned = list(plan(data.nodes, config.optimizer, 0, World(device)))
    name = config.model.pop("name")
    initial = Policy(PolicyHeader(encoder=name, options=config.model, coreset=coreset, fixed_order=[]))

    timed, earlier = planned[: arguments.steps], planned[arguments.steps :]
    results = []
    for way, count in ((plain_way, PLAIN_WARM_UP), (fast_way, FAST_WARM_UP if device.type == "cuda" else 5)):
        policy = copy.deepcopy(initial)
        results.append(
            measure(policy, *way(policy, data, values, device, config.speed), earlier[:count], timed, device)
        )
    outputs, gradients, whole, resident, memory = zip(*results, strict=True)

    nodes = np.mean([sum(data.nodes[index] for index in indices) for _, indices in timed])
    print(f"{torch.cuda.get_device_name(device) if memory[0] else 'CPU'}, {config.model}, {nodes:,.0f} nodes a batch")
    for title, (plain, fast) in (("step with loading", whole), ("step alone", resident)):
        print(f"{title}: plain {plain * 1e3:.1f} ms, fast {fast * 1e3:.1f} ms, {plain / fast:.2f}x as fast")
    for title, plain, fast in zip(("in tensors", "reserved"), *memory, strict=True) if memory[0] else ():
        print(f"peak memory {title}: plain {plain / 1e9:.1f} GB, fast {fast / 1e9:.1f} GB, {fast / plain:.2f}x")
    error = ((outputs[1] - outputs[0]).norm() / outputs[0].norm()).item()
    cosine = cosine_similarity(*gradients, dim=0).item()
    print(f"outputs differ by {error:.2%} of their norm; the cosine of the embeddings' gradients is {cosine:.5f}")
    if not (error < OUTPUT_TOLERANCE and cosine > GRADIENT_COSINE):
        raise SystemExit("the two ways do not agree")


if __name__ == "__main__":
    main()
