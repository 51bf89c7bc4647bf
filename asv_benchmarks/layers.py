"""Race a layer's forward and backward pass against its host's: `python -m asv_benchmarks.layers`.

A case gives indexkit's step, and its peers' by name. Each step returns the gradients.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
import torch

from indexkit import nn

from .benchmarks import datasets
from .timing import chosen_cases, print_header, print_row, race

BAG = 32


def lookup(name, sparse=False, weighted=False, uniform=False, **options):
    table, ids, grad = map(torch.from_numpy, datasets.embedding())
    leaves = [table.requires_grad_()]
    if uniform:
        ids = torch.from_numpy(datasets.uniform(len(table), len(ids)))
    if name == "embedding_bag":
        ids, grad = ids.view(-1, BAG), grad[: len(ids) // BAG]
    if weighted:
        options["per_sample_weights"] = torch.rand(ids.shape, requires_grad=True)
        leaves.append(options["per_sample_weights"])

    def step(module):
        result = getattr(module, name)(ids, table, sparse=sparse, **options)
        return torch.autograd.grad(result, leaves, grad)

    peers = {"torch": partial(step, torch.nn.functional)}
    if sparse:  # torch leaves the sum of duplicates to the optimizer
        peers["torch, coalesced"] = lambda: [step(torch.nn.functional)[0].coalesce()]
    return partial(step, nn), peers


def jax_recipe():
    """The manual's graph convolution, under `jit`."""
    import jax

    page = (Path(__file__).parents[1] / "docs" / "jax.md").read_text("utf-8")
    recipe = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], recipe)
    x, targets, sources, weights = map(jax.numpy.asarray, datasets.graph())

    def plain(x, weights, sources, targets):
        return jax.ops.segment_sum(weights[:, None] * x[sources], targets, len(x))

    def step(layer):
        gradients = jax.jit(jax.grad(lambda *args: (layer(*args) ** 2).sum(), (0, 1)))
        return lambda: jax.block_until_ready(gradients(x, weights, sources, targets))

    return step(recipe["propagate"]), {"JAX": step(plain)}


CASES = {
    "embedding": partial(lookup, "embedding"),
    "embedding_uniform": partial(lookup, "embedding", uniform=True),
    "embedding_padded": partial(lookup, "embedding", padding_idx=0),
    "embedding_sparse": partial(lookup, "embedding", sparse=True),
    "bag_sum": partial(lookup, "embedding_bag", mode="sum"),
    "bag_mean": partial(lookup, "embedding_bag", mode="mean"),
    "bag_padded": partial(lookup, "embedding_bag", mode="mean", padding_idx=0),
    "bag_weighted": partial(lookup, "embedding_bag", mode="sum", weighted=True),
    "bag_max": partial(lookup, "embedding_bag", mode="max"),
    "bag_sparse": partial(lookup, "embedding_bag", mode="sum", sparse=True),
    "jax_recipe": jax_recipe,
}


def dense(gradient):
    return np.asarray(gradient.to_dense() if torch.is_tensor(gradient) else gradient)


def main():
    names, rounds = chosen_cases(__doc__, CASES, rounds=11)
    print_header("case", "indexkit, ms", "peer", "its ms", "ratio")
    for name in names:
        ours, peers = CASES[name]()
        for got, want in zip(ours(), next(iter(peers.values()))(), strict=True):
            # The peers sum in other orders.
            got, want = dense(got), dense(want)
            np.testing.assert_allclose(got, want, atol=1e-4 * abs(want).max(), err_msg=name)
        times = race({"ours": ours} | peers, {}, rounds)
        for peer in peers:
            cells = [f"{times[who] * 1e3:.1f}" for who in ("ours", peer)]
            print_row(name, cells[0], peer, cells[1], f"{times[peer] / times['ours']:.2f}×")


if __name__ == "__main__":
    main()
