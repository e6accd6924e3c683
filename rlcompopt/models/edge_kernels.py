"""Triton kernels for the work that GEAN does on each edge. fused_edges.py launches them, and names their terms.

Sums over a node's edges use no atomic adds, on which the thousands of edges of a type node would queue. A program
owns a block of nodes, reads their ends a tile at a time, and multiplies the tile by a matrix of who owns which.
"""

# mypy: ignore-errors

import triton
import triton.language as tl

# A count that happens to be a multiple of 16 would otherwise get a kernel of its own.
_kernel = triton.jit(do_not_specialize=["count"])


@triton.jit
def _tile(array, rows, columns, WIDTH: tl.constexpr):
    return array + rows.to(tl.int64)[:, None] * WIDTH + columns[None, :]


@triton.jit
def _gelu(x):
    """Its value and slope in the tanh form, which is off by less than bfloat16 rounds. erf costs more than memory."""
    inner = x * (0.7978846 + 0.03567741 * x * x)
    gate = 0.5 + 0.5 * tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=f,f", [inner], tl.float32, True, 1)
    value = x * gate
    return value, gate + value * (1 - gate) * (1.5957691 + 0.21406445 * x * x)


@triton.jit
def _spans(starts, owners, count, SLOTS: tl.constexpr):
    """Where in `order` the ends of each owner begin and stop. Owners past the last have none."""
    return tl.load(starts + SLOTS * tl.minimum(owners, count)), tl.load(starts + SLOTS * tl.minimum(owners + 1, count))


@_kernel
def mix(
    projected, edges, weight, bias, slots, values, slopes, count,
    HIDDEN: tl.constexpr, EDGE: tl.constexpr, PADDED_EDGE: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """The hidden vectors of edges, and the slopes of the GELU that they came out of."""
    rows, inner = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED_EDGE)
    real = rows < count
    source, target = tl.load(slots + 2 * rows, real, 0), tl.load(slots + 2 * rows + 1, real, 0)
    own = tl.load(_tile(edges, rows, inner, EDGE), real[:, None] & (inner < EDGE)[None, :], 0)
    for first in range(0, HIDDEN, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        within = columns < HIDDEN
        inside = real[:, None] & within[None, :]
        part = tl.load(_tile(weight, columns, inner, EDGE), within[:, None] & (inner < EDGE)[None, :], 0)
        total = tl.dot(own, part.T) + tl.load(bias + columns, within, 0)[None, :]
        total += tl.load(_tile(projected, source, columns, HIDDEN), inside, 0)
        total += tl.load(_tile(projected, target, columns, HIDDEN), inside, 0)
        value, slope = _gelu(total)
        tl.store(_tile(values, rows, columns, HIDDEN), value, inside)
        tl.store(_tile(slopes, rows, columns, HIDDEN), slope, inside)


@_kernel
def mix_backward(
    gradient, slopes, order, starts, schedule, of_edges, of_slots, count,
    HIDDEN: tl.constexpr, BLOCK: tl.constexpr, OWNERS: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """From the `gradient` of the hidden vectors, that of what went into the GELU, and its sum for each slot."""
    parts: tl.constexpr = (HIDDEN + COLUMNS - 1) // COLUMNS
    groups: tl.constexpr = 2 * BLOCK // OWNERS
    group, columns = tl.program_id(0) // parts, tl.program_id(0) % parts * COLUMNS + tl.arange(0, COLUMNS)
    owners = (tl.load(schedule + group // groups) * groups + group % groups) * OWNERS + tl.arange(0, OWNERS)
    within = (columns < HIDDEN)[None, :]
    begin, stop = _spans(starts, owners, count, 1)
    last = tl.max(stop)
    total = tl.zeros((OWNERS, COLUMNS), tl.float32)
    for first in range(tl.min(begin), last, ROWS):
        places = first + tl.arange(0, ROWS)
        ends, inside = tl.load(order + places, places < last, 0), (places < last)[:, None] & within
        tile = tl.load(_tile(gradient, ends // 2, columns, HIDDEN), inside, 0)
        tile *= tl.load(_tile(slopes, ends // 2, columns, HIDDEN), inside, 0)
        # Both ends of an edge work this out, and its target keeps it: few targets have many edges.
        tl.store(_tile(of_edges, ends // 2, columns, HIDDEN), tile, inside & (ends % 2 == 1)[:, None])
        owns = (begin[:, None] <= places[None, :]) & (places[None, :] < stop[:, None])
        total = tl.dot(owns.to(tile.dtype), tile, total)
    tl.store(_tile(of_slots, owners, columns, HIDDEN), total, (owners < count)[:, None] & within)


@triton.jit
def _of_ends(outputs, ends, head, HEADS: tl.constexpr, HEAD: tl.constexpr, OUTPUT: tl.constexpr):
    """The address of each end's score for this head, and that of its message."""
    row, part = outputs + (ends // 2).to(tl.int64) * OUTPUT, ends % 2 * HEADS + head
    return row + part, row + 2 * HEADS + part * HEAD


@_kernel
def attend(
    outputs, order, starts, schedule, received, log_sums, count,
    HEADS: tl.constexpr, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, OUTPUT: tl.constexpr,
    BLOCK: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """For each node and head, its messages summed by a running softmax, and the log of that softmax's divisor."""
    owners = tl.load(schedule + tl.program_id(0) // HEADS) * BLOCK + tl.arange(0, BLOCK)
    head, columns = tl.program_id(0) % HEADS, tl.arange(0, PADDED_HEAD)
    within = (columns < HEAD)[None, :]
    begin, stop = _spans(starts, owners, count, 2)
    last = tl.max(stop)
    # Finite, so that a node that has met no edge yet subtracts no infinity from another.
    highest = tl.full((BLOCK,), -1e30, tl.float32)
    divisor, total = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK, PADDED_HEAD), tl.float32)
    for first in range(tl.min(begin), last, ROWS):
        places = first + tl.arange(0, ROWS)
        score, message = _of_ends(outputs, tl.load(order + places, places < last, 0), head, HEADS, HEAD, OUTPUT)
        messages = tl.load(message[:, None] + columns[None, :], (places < last)[:, None] & within, 0)
        owns = (begin[:, None] <= places[None, :]) & (places[None, :] < stop[:, None])
        scores = tl.where(owns, tl.load(score, places < last, 0).to(tl.float32)[None, :], -float("inf"))
        raised = tl.maximum(highest, tl.max(scores, 1))
        shares, kept = tl.exp(scores - raised[:, None]), tl.exp(highest - raised)
        total = tl.dot(shares.to(messages.dtype), messages, total * kept[:, None])
        divisor, highest = divisor * kept + tl.sum(shares, 1), raised
    # The highest score adds 1, so only a node without edges has less.
    divisor = tl.maximum(divisor, 1.0)
    cells, real = owners * HEADS + head, owners < count
    tl.store(_tile(received, cells, columns, HEAD), total / divisor[:, None], real[:, None] & within)
    tl.store(log_sums + cells, highest + tl.log(divisor), real)


@_kernel
def attend_backward(
    outputs, slots, received, log_sums, gradient, result, count,
    HEADS: tl.constexpr, HEAD: tl.constexpr, PADDED_HEAD: tl.constexpr, OUTPUT: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """From the `gradient` of what nodes received, that of each end's scores and message. A row is an end's head."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED_HEAD)
    ends, head = rows // HEADS, rows % HEADS
    real = ends < count
    inside = real[:, None] & (columns < HEAD)[None, :]
    cells = tl.load(slots + ends, real, 0) // 2 * HEADS + head
    score, message = _of_ends(outputs, ends, head, HEADS, HEAD, OUTPUT)
    share = tl.exp(tl.load(score, real, 0) - tl.load(log_sums + cells, real, 0))
    pull = share[:, None] * tl.load(_tile(gradient, cells, columns, HEAD), inside, 0)
    lead = tl.load(message[:, None] + columns[None, :], inside, 0).to(tl.float32)
    lead -= tl.load(_tile(received, cells, columns, HEAD), inside, 0)
    score, message = _of_ends(result, ends, head, HEADS, HEAD, OUTPUT)
    tl.store(score, tl.sum(pull * lead, 1), real)
    tl.store(message[:, None] + columns[None, :], pull, inside)


@_kernel
def fill_last_columns(
    values, result, count, WIDTH: tl.constexpr, OUTPUT: tl.constexpr, PADDED: tl.constexpr, ROWS: tl.constexpr
):
    """result[:, -WIDTH:] = values, which torch would copy a number at a time."""
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, PADDED)
    inside = (rows < count)[:, None] & (columns < WIDTH)[None, :]
    tile = tl.load(_tile(values, rows, columns, WIDTH), inside)
    tl.store(_tile(result + (OUTPUT - WIDTH), rows, columns, OUTPUT), tile, inside)
