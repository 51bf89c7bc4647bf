"""Train skip-gram word vectors on a text, and print the nearest words.

Each step reads rows of two tables with `getitem` and adds to them with `accumulate`. Common words
occur many times in a batch, so a plain ``table[rows] += update`` would lose most of their updates.

Needs tqdm, and torch for ``--device cuda``.
"""

import argparse
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import indexkit as ik

try:
    from tqdm import trange
except ImportError:
    sys.exit("This example needs tqdm: pip install tqdm")

DIMENSIONS = 64
WINDOW = 5  # a word's context reaches at most this far to each side
NEGATIVES = 5  # random words set against each true neighbour
BATCH = 1024  # larger batches pile so many updates on common words that training diverges
RATE = 0.04
MIN_COUNT = 5  # rarer words are left out
COMMON = 3e-4  # words above this share of the text are thinned out
MIN_VOCABULARY = 20


class Device:
    """Where the tables live: NumPy arrays on the CPU, or torch tensors on a GPU."""

    def __init__(self, name: str) -> None:
        self.on_gpu = name == "cuda"
        self.library: Any = np
        if self.on_gpu:
            try:
                import torch
            except ImportError:
                sys.exit("error: --device cuda needs torch, which is not installed")
            if not torch.cuda.is_available():
                sys.exit("error: --device cuda needs a CUDA card, and torch finds none")
            self.library = torch

    def put(self, array: np.ndarray) -> Any:
        return self.library.from_numpy(array).cuda() if self.on_gpu else array

    def fetch(self, array: Any) -> np.ndarray:
        return array.cpu().numpy() if self.on_gpu else array.copy()

    def wait(self) -> None:
        if self.on_gpu:
            self.library.cuda.synchronize()


def read_text(path: Path | None) -> str:
    if path is None:
        from pydoc_data.topics import topics

        # Some topics repeat others, in whole or in part.
        return "\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        sys.exit(f"error: cannot read {path}: {error.strerror}")


def tokenize(text: str) -> tuple[list[str], np.ndarray]:
    """The vocabulary, commonest first, and the text as positions in it."""
    words = re.findall(r"[^\W\d_]+(?:'[^\W\d_]+)*", text.lower())
    if not words:
        sys.exit("error: the text holds no words")
    vocabulary = [word for word, count in Counter(words).most_common() if count >= MIN_COUNT]
    if len(vocabulary) < MIN_VOCABULARY:
        sys.exit(
            f"error: the text is too short: {len(vocabulary)} words occur at least {MIN_COUNT} "
            f"times, and training needs {MIN_VOCABULARY} such words"
        )
    number = {word: k for k, word in enumerate(vocabulary)}
    return vocabulary, np.array([number[word] for word in words if word in number])


class Sampler:
    """Draws batches: centre words, each with one true neighbour and then the negatives."""

    def __init__(self, tokens: np.ndarray, rng: np.random.Generator) -> None:
        self.rng = rng
        counts = np.bincount(tokens)
        chance = ik.getitem(np.sqrt(COMMON * len(tokens) / counts), tokens)
        # Each copy of the text is thinned differently.
        copies = max(1, 2_000_000 // len(tokens))
        self.text = np.concatenate(
            [ik.getitem(tokens, rng.random(len(tokens)) < chance) for _ in range(copies)]
        )
        self.noise = np.repeat(np.arange(len(counts)), np.ceil(counts**0.75).astype(int))

    def batch(self) -> tuple[np.ndarray, np.ndarray]:
        rng = self.rng
        places = rng.integers(len(self.text), size=BATCH)
        # Nearer neighbours are likelier.
        distances = 1 + rng.integers(rng.integers(1, WINDOW + 1, BATCH))
        beside = places + distances * rng.choice([-1, 1], BATCH)
        others = ik.getitem(self.noise, rng.integers(len(self.noise), size=(BATCH, 1 + NEGATIVES)))
        ik.getitem(self.text, beside, mode="wrap", out=others[:, 0])
        return ik.getitem(self.text, places), others


def updates(device: Device, centre: Any, other: Any, rate: float) -> tuple[Any, Any]:
    """The changes that pull true neighbours together and push the negatives away."""
    scores = other @ centre[:, :, None]
    errors = -0.5 - 0.5 * device.library.tanh(0.5 * scores)  # minus the sigmoid, with no overflow
    errors[:, 0] += 1
    errors *= rate
    return (errors.mT @ other)[:, 0], errors * centre[:, None]


def train(device: Device, sampler: Sampler, words: Any, contexts: Any, steps: int) -> None:
    for step in trange(steps, desc="training", unit="step"):
        centres, others = map(device.put, sampler.batch())
        centre, other = ik.getitem(words, centres), ik.getitem(contexts, others)
        to_words, to_contexts = updates(device, centre, other, RATE * (1 - step / steps))
        ik.accumulate(words, centres, to_words)
        ik.accumulate(contexts, others, to_contexts)


def print_nearest(vocabulary: list[str], vectors: np.ndarray, queries: list[str]) -> None:
    vectors = vectors - vectors.mean(axis=0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print("\nNearest words:")
    for query in queries:
        if query in vocabulary:
            order = np.argsort(-(vectors @ vectors[vocabulary.index(query)]))
            print(f"  {query:<12}{', '.join(vocabulary[k] for k in order[1:7])}")
        else:
            print(f"  {query:<12}(occurs fewer than {MIN_COUNT} times)")


def best_time(function: Callable[[], object], wait: Callable[[], None]) -> float:
    times = []
    for _ in range(20):
        start = time.perf_counter()
        function()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)


def compare_with_numpy(device: Device, sampler: Sampler, words: Any, contexts: Any) -> None:
    """Take one more step both ways. The arithmetic between reading and adding is shared."""
    centres, others = map(device.put, sampler.batch())
    changes = updates(device, ik.getitem(words, centres), ik.getitem(contexts, others), RATE)
    ours = [(words, centres, changes[0]), (contexts, others, changes[1])]
    theirs = [tuple(map(device.fetch, operands)) for operands in ours]

    def with_indexkit() -> list[Any]:
        results = []
        for table, rows, change in ours:
            results += [ik.getitem(table, rows), table]
            ik.accumulate(table, rows, change)
        return results

    def with_numpy() -> list[np.ndarray]:
        results = []
        for table, rows, change in theirs:
            results += [table[rows], table]
            np.add.at(table, rows, change)
        return results

    for got, want in zip(with_indexkit(), with_numpy(), strict=True):
        if device.fetch(got).tobytes() != want.tobytes():
            sys.exit("error: a step differs from NumPy's")
    fast, slow = best_time(with_indexkit, device.wait), best_time(with_numpy, device.wait)
    print("\nA step is bit-equal to NumPy's. Its reads and additions take:")
    print(f"  NumPy     {slow * 1e3:5.2f} ms")
    print(f"  indexkit  {fast * 1e3:5.2f} ms, {slow / fast:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "text", nargs="?", type=Path, help="a text file (default: Python's language reference)"
    )
    parser.add_argument("--steps", type=int, help="batches to train on (default: up to 6000)")
    parser.add_argument("--words", nargs="+", metavar="WORD", help="the words to look up")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    if options.steps is not None and options.steps < 1:
        parser.error("--steps must be at least 1")

    device = Device(options.device)
    vocabulary, tokens = tokenize(read_text(options.text))
    source = options.text or "Python's language reference"
    print(f"{source}: {len(tokens):,} words, {len(vocabulary):,} distinct", flush=True)

    rng = np.random.default_rng(0)
    sampler = Sampler(tokens, rng)
    start = (rng.random((len(vocabulary), DIMENSIONS), np.float32) - 0.5) / DIMENSIONS
    words, contexts = device.put(start), device.put(np.zeros_like(start))
    train(device, sampler, words, contexts, options.steps or min(6000, len(tokens) // 25))

    # The commonest words are mostly grammar, and so are the short ones.
    telling = [word for word in vocabulary[len(vocabulary) // 50 :] if len(word) > 4]
    queries = [word.lower() for word in options.words or (telling or vocabulary)[:12]]
    print_nearest(vocabulary, device.fetch(words), queries)
    compare_with_numpy(device, sampler, words, contexts)


if __name__ == "__main__":
    main()
