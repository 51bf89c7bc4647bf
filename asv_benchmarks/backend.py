"""Race stock PyTorch Geometric layers under our backend: `python -m asv_benchmarks.backend`.

A step is one layer's forward and backward pass, for its input and its parameters.
"""

import argparse
from functools import partial
from itertools import accumulate

import torch
from torch_geometric import nn

from .benchmarks import datasets
from .timing import fastest, print_header, print_row, print_summary, race

WIDTH, HEADS = 64, 4
LAYERS = {
    "GCNConv": lambda: nn.GCNConv(WIDTH, WIDTH),
    "SAGEConv": lambda: nn.SAGEConv(WIDTH, WIDTH),
    "GATConv": lambda: nn.GATConv(WIDTH, WIDTH // HEADS, HEADS),
    "GINConv": lambda: nn.GINConv(torch.nn.Linear(WIDTH, WIDTH)),
    "GraphConv_max": lambda: nn.GraphConv(WIDTH, WIDTH, "max"),
    "TAGConv": lambda: nn.TAGConv(WIDTH, WIDTH),
    "GATv2Conv": lambda: nn.GATv2Conv(WIDTH, WIDTH // HEADS, HEADS),
    "TransformerConv": lambda: nn.TransformerConv(WIDTH, WIDTH // HEADS, HEADS),
}


def steps(name, nodes, edges):
    """The step under our backend, and its peers by name."""
    torch.compiler.reset()
    torch.manual_seed(0)
    x, targets, sources, _ = map(torch.from_numpy, datasets.graph(nodes, edges, WIDTH))
    layer, ends, grad = LAYERS[name](), torch.stack([sources, targets]), torch.randn(x.shape)
    leaves = [x.requires_grad_(), *layer.parameters()]

    def step(model):
        return torch.autograd.grad(model(x, ends), leaves, grad)

    peers = {"eager": partial(step, layer), "Inductor": partial(step, torch.compile(layer))}
    return partial(step, torch.compile(layer, backend="indexkit")), peers


def peak_megabytes(step):
    """The most that torch's allocator holds during a step, beyond what it held before."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return max(accumulate(e.nbytes() for e in sorted(events, key=lambda e: e.start_ns()))) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of: {', '.join(LAYERS)}")
    parser.add_argument("--nodes", type=int, default=50_000)
    parser.add_argument("--edges", type=int, default=500_000)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in LAYERS]:
        parser.error(f"unknown layer {unknown[0]}")
    print_header("layer", "indexkit, ms", "faster peer", "its ms", "ratio", "peak MB", "its MB")
    ratios = {}
    for name in args.names or LAYERS:
        ours, peers = steps(name, args.nodes, args.edges)
        wanted = peers["eager"]()
        scale = max(want.abs().max() for want in wanted)
        torch.testing.assert_close(ours(), wanted, rtol=1e-3, atol=1e-4 * scale)
        times = race({"ours": ours}, peers, args.rounds)
        peer, time = fastest(times, peers)
        ratios[name] = time / times["ours"]
        speed = f"{times['ours'] * 1e3:.1f}", peer, f"{time * 1e3:.1f}", f"{ratios[name]:.2f}×"
        print_row(name, *speed, *[f"{peak_megabytes(step):.0f}" for step in (ours, peers[peer])])
    print_summary("Against the faster of eager and Inductor", ratios)


if __name__ == "__main__":
    main()
