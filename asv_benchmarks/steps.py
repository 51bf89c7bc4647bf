"""Race whole training steps against torch's own layers: `python -m asv_benchmarks.steps`.

A step is the forward pass, the backward pass and the optimizer's. Each takes the next of several
batches, and the batches of graphs differ in size.
"""

import itertools
import sys
from functools import partial

import torch

import indexkit as ik
import indexkit.nn

from .in_a_model import after_products, our_messages, torch_messages, torch_reduce
from .timing import chosen_cases, print_header, print_row

TABLES, TABLE_ROWS, WIDTH = 26, 50_000, 64
GRAPHS, NODES, DEGREE = 128, 26, 4
BATCHES = 4
LEAST_RATIO = 0.9


def stepper(loss, batches, optimizer):
    turns = itertools.cycle(batches)

    def step():
        optimizer.zero_grad()
        found = loss(*next(turns))
        found.backward()
        optimizer.step()
        return found.item()

    return step


def recommender(samples, bag, ours):
    """Sparse tables, whose bags feed two dense layers. Low ids are the popular ones."""
    layer = (indexkit.nn if ours else torch.nn).EmbeddingBag
    tables = [layer(TABLE_ROWS, WIDTH, mode="sum", sparse=True) for _ in range(TABLES)]
    top = torch.nn.Sequential(
        torch.nn.Linear(TABLES * WIDTH, WIDTH), torch.nn.ReLU(), torch.nn.Linear(WIDTH, 1)
    )
    starts, clicks = torch.arange(samples) * bag, torch.rand(samples, 1).round()
    batches = [(TABLE_ROWS ** torch.rand(TABLES, samples * bag)).long() - 1 for _ in range(BATCHES)]

    def loss(*ids):
        bags = torch.cat([table(own, starts) for table, own in zip(tables, ids, strict=True)], 1)
        return torch.nn.functional.binary_cross_entropy_with_logits(top(bags / bag), clicks)

    parameters = torch.nn.ModuleList([*tables, top]).parameters()
    return stepper(loss, [batch.unbind() for batch in batches], torch.optim.Adagrad(parameters))


def small_graphs():
    """Features, the edges' ends and weights, and each node's graph."""
    sizes = torch.randint(NODES // 2, NODES * 3 // 2 + 1, (GRAPHS,))
    graphs = torch.arange(GRAPHS).repeat_interleave(sizes)
    of_edges = graphs.repeat_interleave(DEGREE)
    ends = (torch.rand(2, len(of_edges)) * sizes[of_edges]).long()
    ends += (sizes.cumsum(0) - sizes)[of_edges]
    return torch.randn(len(graphs), WIDTH), *ends, torch.rand(len(of_edges)), graphs


def graph_layer(ours):
    """A weighted convolution, and then the mean of each graph."""
    messages, reduce = (our_messages, ik.segment_reduce) if ours else (torch_messages, torch_reduce)
    inner, head = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, 1)

    def loss(x, targets, sources, weights, graphs):
        hidden = messages(inner(x), targets, sources, weights).relu()
        return head(reduce(hidden, graphs, GRAPHS, "mean")).square().mean()

    optimizer = torch.optim.Adam([*inner.parameters(), *head.parameters()])
    return stepper(loss, [small_graphs() for _ in range(BATCHES)], optimizer)


CASES = {
    "recommender_128x1": partial(recommender, 128, 1),
    "recommender_2048x1": partial(recommender, 2048, 1),
    "recommender_2048x20": partial(recommender, 2048, 20),
    "small_graphs": graph_layer,
}


def main():
    names, rounds = chosen_cases(__doc__, CASES, rounds=11)
    torch.sparse.check_sparse_tensor_invariants.disable()  # the default, which Adagrad warns of
    print_header("step", "torch, ms", "indexkit, ms", "ratio")
    ratios = []
    for name in names:
        steps = []
        for ours in False, True:
            torch.manual_seed(0)
            steps.append(CASES[name](ours))
        want, got = ([step() for _ in range(2)] for step in steps)
        torch.testing.assert_close(got, want, rtol=1e-2, atol=0, msg=name)
        theirs, ours = after_products(steps, rounds)
        ratios.append(theirs / ours)
        print_row(name, f"{theirs / 1e3:.1f}", f"{ours / 1e3:.1f}", f"{theirs / ours:.2f}×")
    return min(ratios) < LEAST_RATIO


if __name__ == "__main__":
    sys.exit(main())
