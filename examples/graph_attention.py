"""Train a graph attention layer as one compiled graph, and race it against plain torch.

python examples/graph_attention.py
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path

import indexkit as ik

try:
    import torch
except ImportError:
    sys.exit("This example needs PyTorch: pip install torch")

HEADS, WIDTH, CLASSES = 4, 32, 4


class Attention(torch.nn.Module):
    """Each node takes a weighted mean of its neighbours, with weights that it learns."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.project = torch.nn.Linear(features, HEADS * WIDTH)
        self.score = torch.nn.Linear(features, 2 * HEADS)
        self.classify = torch.nn.Linear(HEADS * WIDTH, CLASSES)

    def forward(self, x: torch.Tensor, sources: torch.Tensor, targets: torch.Tensor):
        messages = self.project(x).view(-1, HEADS, WIDTH)
        gathered = self.attend(messages, *self.score(x).chunk(2, dim=1), sources, targets)
        return self.classify(gathered.flatten(1).relu())

    def attend(self, messages, sending, receiving, sources, targets):
        nodes = len(messages)
        scores = ik.getitem(sending, sources) + ik.getitem(receiving, targets)
        weights = ik.segment_softmax(torch.nn.functional.leaky_relu(scores, 0.2), targets, nodes)
        return ik.segment_reduce(messages, targets, nodes, gather=sources, weights=weights)


class PlainAttention(Attention):
    """The same layer in torch's own operators."""

    def attend(self, messages, sending, receiving, sources, targets):
        scores = torch.nn.functional.leaky_relu(sending[sources] + receiving[targets], 0.2)
        places = targets[:, None].expand_as(scores)
        zeros = torch.zeros_like(sending)
        largest = zeros.scatter_reduce(0, places, scores.detach(), "amax", include_self=False)
        shares = (scores - largest[targets]).exp()
        weights = shares / zeros.index_add(0, targets, shares)[targets]
        terms = weights[:, :, None] * messages[sources]
        return torch.zeros_like(messages).index_add(0, targets, terms)


def communities(nodes: int, edges: int) -> tuple[torch.Tensor, ...]:
    """Most edges join nodes of one class. A node's own features tell its class only faintly."""
    torch.manual_seed(0)
    labels = torch.arange(nodes) % CLASSES
    targets, strangers = torch.randint(nodes, (2, edges))
    friends = (targets + CLASSES * torch.randint(nodes, (edges,))) % (nodes - nodes % CLASSES)
    sources = friends.where(torch.rand(edges) < 0.8, strangers)
    return torch.randn(nodes, 16) + torch.eye(CLASSES, 16)[labels], sources, targets, labels


def peak_bytes(step) -> int:
    """The most memory that the tensors of one step hold at a time."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(f"{folder}/trace.json")
        events = json.loads(Path(folder, "trace.json").read_text("utf-8"))["traceEvents"]
    held = peak = 0
    for event in sorted((e for e in events if e["name"] == "[memory]"), key=lambda e: e["ts"]):
        held += event["args"]["Bytes"]
        peak = max(peak, held)
    return peak


def train(
    kind: type[Attention], graph: tuple[torch.Tensor, ...], steps: int, backend: str
) -> float:
    """Print how it went, and give the seconds of the fastest step."""
    *inputs, labels = graph
    torch.manual_seed(0)
    model = kind(inputs[0].shape[1])
    compiled = torch.compile(model, fullgraph=True, backend=backend)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    losses, times = [], []

    def step() -> None:
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(compiled(*inputs), labels)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())

    for _ in range(steps):
        step()
    optimizer.zero_grad()  # the profiler cannot count what was allocated before it started
    print(
        f"{kind.__name__:15} loss {losses[0]:.3f} -> {losses[-1]:.3f}  "
        f"{min(times) * 1e3:8.1f} ms a step  {peak_bytes(step) / 1e6:7.1f} MB at the peak"
    )
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in ("nodes", 50_000), ("edges", 1_000_000), ("steps", 12):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default {default}")
    parser.add_argument("--backend", default="inductor", help="aot_eager needs no C++ compiler")
    args = parser.parse_args()
    if args.nodes < CLASSES or args.edges < 1 or args.steps < 2:
        parser.error(f"it takes at least {CLASSES} nodes, 1 edge and 2 steps")

    graph = communities(args.nodes, args.edges)
    print(f"{args.nodes:,} nodes, {args.edges:,} edges, {HEADS} heads of {WIDTH}")
    ours, theirs = [
        train(kind, graph, args.steps, args.backend) for kind in (Attention, PlainAttention)
    ]
    print(f"indexkit has {theirs / ours:.1f}x the speed")


if __name__ == "__main__":
    main()
