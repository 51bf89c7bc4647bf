"""Race calls on CPU tensors as a model makes them: `python -m asv_benchmarks.in_a_model`.

Each is of middling size, and comes straight after a matrix product. A call is lost if it takes
over 1.25 times torch's time plus one unit, which is torch's time for the smallest `index_select`.
"""

import argparse
import statistics
import sys
import time
from functools import partial

import torch
import torch.nn.functional as F

import indexkit as ik
from indexkit import aten, nn

from .timing import print_header, print_row

SIZES = 10_000, 30_000, 100_000, 300_000, 1_000_000
TABLE_ROWS, DEGREE, HEADS = 20_000, 8, 4
MOST_LOST, LEAST_GAIN = 8, 1.3


def gradient(result, leaf, incoming):
    (found,) = torch.autograd.grad(result, leaf, incoming)
    return found.coalesce() if found.is_sparse else found


def torch_reduce(terms, ids, size, op):
    start = terms.new_zeros(size, terms.shape[1])
    if op == "max":
        spread = ids[:, None].expand_as(terms)
        return start.scatter_reduce_(0, spread, terms, "amax", include_self=False)
    total = start.index_add_(0, ids, terms)
    if op == "sum":
        return total
    return total / torch.bincount(ids, minlength=size).clamp_(min=1)[:, None]


def torch_softmax(scores, ids, size):
    shares = (scores - torch_reduce(scores.detach(), ids, size, "max").index_select(0, ids)).exp()
    return shares / torch_reduce(shares, ids, size, "sum").index_select(0, ids)


def torch_messages(x, targets, sources, weights):
    return torch_reduce(x.index_select(0, sources) * weights[:, None], targets, len(x), "sum")


def our_messages(x, targets, sources, weights):
    return ik.segment_reduce(x, targets, len(x), gather=sources, weights=weights)


def cases(elements, width):
    """By name: a call that takes a module or a function, then torch's and ours."""
    edges = elements // width
    nodes = edges // DEGREE + 2
    x, v, table = (torch.randn(n, width, requires_grad=True) for n in (nodes, edges, TABLE_ROWS))
    x0, v0, table0 = x.detach(), v.detach(), table.detach()
    (i, j), w = torch.randint(nodes, (2, edges)), torch.rand(edges)
    ids = torch.randperm(TABLE_ROWS).repeat(edges // TABLE_ROWS + 1)[:edges]
    starts = torch.arange(0, edges, DEGREE)
    by_bag = torch.randn(len(starts), width)
    scores = torch.randn(elements // HEADS, HEADS, requires_grad=True)
    heads = torch.randint(nodes, (len(scores),))
    reads, writes, lookups = (torch, aten), (torch.Tensor, aten), (F, nn)
    sums, copies = ({m: torch.zeros(n, width) for m in writes} for n in (nodes, TABLE_ROWS))

    def bag(module, weight, sparse=False):
        return module.embedding_bag(ids, weight, starts, mode="sum", sparse=sparse)

    found = {
        "index_select": (lambda m: m.index_select(x0, 0, i), *reads),
        "index_select, backward": (lambda m: gradient(m.index_select(x, 0, i), x, v0), *reads),
        "index_add_": (lambda m: m.index_add_(sums[m], 0, i, v0), *writes),
        "index_copy_": (
            lambda m: m.index_copy_(copies[m], 0, ids[:TABLE_ROWS], v0[:TABLE_ROWS]),
            *writes,
        ),
        "embedding": (lambda m: m.embedding(ids, table0), *lookups),
        "embedding, sparse": (
            lambda m: gradient(m.embedding(ids, table, sparse=True), table, v0),
            *lookups,
        ),
        "bag": (lambda m: bag(m, table0), *lookups),
        "bag, sparse": (lambda m: gradient(bag(m, table, True), table, by_bag), *lookups),
    }
    reductions = torch_reduce, partial(ik.segment_reduce, fill_value=0)
    for op in "sum", "mean", "max":
        found[op] = lambda f, op=op: f(v0, i, nodes, op), *reductions
        found[f"{op}, backward"] = lambda f, op=op: gradient(f(v, i, nodes, op), v, x0), *reductions
    found["softmax, backward"] = (
        lambda f: gradient(f(scores, heads, nodes), scores, scores.detach()),
        *(torch_softmax, ik.segment_softmax),
    )
    found["messages, backward"] = (
        lambda f: gradient(f(x, i, j, w), x, x0),
        *(torch_messages, our_messages),
    )
    return found


def after_products(calls, rounds):
    """The median microseconds of each call."""
    square, samples = torch.randn(128, 128), [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, samples, strict=True):
            square @ square
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) * 1e6 for own in samples]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    times = {}
    for size in SIZES:
        for name, (call, *ways) in cases(size, options.width).items():
            calls = [partial(call, way) for way in ways]
            want, got = (call().to_dense().clone() for call in calls)
            torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3, msg=name)
            times.setdefault(name, []).append(after_products(calls, options.rounds))
    print_header("torch / indexkit, µs", *[f"{size:,}" for size in SIZES])
    for name, row in times.items():
        print_row(name, *[f"{theirs:.0f} / {ours:.0f}" for theirs, ours in row])
    unit, cells = times["index_select"][0][0], [cell for row in times.values() for cell in row]
    lost = sum(ours > 1.25 * theirs + unit for theirs, ours in cells)
    gain = statistics.geometric_mean(row[-1][0] / row[-1][1] for row in times.values())
    print(f"\nlost {lost} of {len(cells)} calls; at a million elements, {gain:.2f}× torch")
    return lost > MOST_LOST or gain < LEAST_GAIN


if __name__ == "__main__":
    sys.exit(main())
