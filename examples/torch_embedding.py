"""Train a small torch model through indexkit, twice to the same bits, and time its embedding.

python examples/torch_embedding.py [--device cuda]
"""

import argparse
import sys
import time

import numpy as np

import indexkit as ik

try:
    import torch

    from indexkit.nn import Embedding
except ImportError:
    sys.exit("This example needs PyTorch: pip install torch")

WORDS, TOPICS, SENTENCE = 2000, 4, 12


def zipf_ids(rng: np.random.Generator, rows: int, shape: tuple[int, ...]) -> torch.Tensor:
    """A few ids are very common, as words are, so a batch is full of duplicates."""
    return torch.from_numpy((rng.zipf(1.2, shape) - 1) % rows)


def train(steps: int, device: str) -> tuple[list[float], list[torch.Tensor]]:
    """Learn each sentence's topic, which shifts its words. Gives the losses and the weights."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    embedding, head = Embedding(WORDS, 32).to(device), torch.nn.Linear(32, TOPICS).to(device)
    weights = [*embedding.parameters(), *head.parameters()]
    optimizer = torch.optim.Adam(weights, lr=0.02)
    losses = []
    for _ in range(steps):
        topics = torch.from_numpy(rng.integers(TOPICS, size=(256, 1)))
        words = (zipf_ids(rng, WORDS, (256, SENTENCE)) + 3 * topics) % WORDS
        scores = head(embedding(words.to(device)).mean(dim=1)).log_softmax(dim=1)
        loss = -ik.take_along_axis(scores, topics.to(device)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses, weights


def best_time(layer: torch.nn.Module, ids: torch.Tensor, grad: torch.Tensor) -> float:
    """Seconds for a forward and a dense backward pass: the best of 7, as the first compiles."""
    times = []
    for _ in range(7):
        layer.zero_grad()
        start = time.perf_counter()
        layer(ids).backward(grad)
        if grad.is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default, meaning in [
        ("--steps", 60, "training steps"),
        ("--rows", 50_000, "rows of the timed table"),
        ("--width", 256, "columns of the timed table"),
        ("--ids", 131_072, "ids in the timed batch"),
    ]:
        parser.add_argument(name, type=int, default=default, help=f"{meaning} (default {default})")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    if min(args.steps, args.rows, args.width, args.ids) < 1:
        parser.error("steps, rows, width and ids must be at least 1")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")

    (losses, first), (_, second) = train(args.steps, args.device), train(args.steps, args.device)
    same = all(map(torch.equal, first, second))
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f} in {args.steps} steps")
    print(f"a second run gives the same bits: {same}")

    ids = zipf_ids(np.random.default_rng(1), args.rows, (args.ids,)).to(args.device)
    grad = torch.randn(args.ids, args.width, device=args.device)
    theirs, ours = [
        best_time(layer(args.rows, args.width).to(args.device), ids, grad)
        for layer in (torch.nn.Embedding, Embedding)
    ]
    print(f"\nforward and backward, {args.rows:,} x {args.width} float32, {args.ids:,} ids:")
    print(f"  torch.nn.Embedding {theirs * 1e3:8.2f} ms")
    print(f"  indexkit's         {ours * 1e3:8.2f} ms   ({theirs / ours:.1f}x the speed)")
    if not same:
        sys.exit(1)


if __name__ == "__main__":
    main()
