"""Segment reductions on any chunking, against the same call in memory."""

import numpy as np
import pytest

import indexkit as ik
from indexkit._lowering.ops import SEGMENT_OPS

from ..support.oracle import assert_same
from .support import computed, da, dask, dk, lazy, maybe_lazy


def drawn(rng, op):
    """Values, and the other arguments."""
    edges = (6, 5) if rng.random() < 0.3 else (30,)
    before, after = [[(), (3,)][rng.integers(2)] for _ in range(2)]
    mode = str(rng.choice(["raise", "drop", "clip"]))
    reach = 0 if mode == "raise" else 2
    options = {"num_segments": 9, "op": op, "axis": len(before), "mode": mode, "ddof": 1}
    if len(edges) == 1 and rng.random() < 0.3:
        options["offsets"] = np.sort(rng.integers(0, 31, 10))
    else:
        options["segment_ids"] = rng.integers(-2, 6, edges) + reach * rng.integers(0, 3, edges)
    rows = edges
    if rng.random() < 0.4:
        options["gather"], rows = rng.integers(0, 7 + reach, edges), (7,)
    if rng.random() < 0.4 and op not in ("var", "std"):
        options["weights"] = rng.normal(size=edges + (before + after)[: rng.integers(2)])
    if rng.random() < 0.3:
        options["fill_value"] = 1
    values = rng.normal(size=before + rows + after) * 10
    if (dtype := rng.choice(["f8", "f4", "i8"])) != "i8":
        values[rng.random(values.shape) < 0.1] = np.nan
        options["skipna"] = rng.random() < 0.5
    return values.astype(dtype), options


def check(op, seeds):
    for seed in seeds:
        rng = np.random.default_rng([seed, *op.encode()])
        values, options = drawn(rng, op)
        want = ik.segment_reduce(values, **options)
        options = {name: maybe_lazy(rng, item, 3) for name, item in options.items()}
        with dask.config.set({"array.chunk-size": "96B"}):
            got = computed(dk.segment_reduce(maybe_lazy(rng, values, 3), **options))
        assert_same(got, want, "max" if op in ("min", "max") else "add")


@pytest.mark.parametrize("op", SEGMENT_OPS)
def test_each_op(op):
    check(op, range(2))


@pytest.mark.slow
@pytest.mark.parametrize("op", SEGMENT_OPS)
def test_each_op_with_more_draws(op):
    check(op, range(2, 12))


def test_sums_have_numpys_bits():
    rng = np.random.default_rng(0)
    ids, weights = rng.integers(0, 7, 500), rng.normal(size=500) * 10.0 ** rng.integers(9, size=500)
    for own in None, weights:
        want = np.bincount(ids, own, 9)
        terms = None if own is None else lazy(own, 37)
        assert_same(computed(dk.bincount(lazy(ids, 60), terms, 9)), want)
        assert_same(computed(dk.bincount(ids, terms)), want[:7])


def test_operands_of_unknown_length():
    values, ids = lazy(np.arange(20.0), 6), lazy(np.arange(20) % 4, 6)
    got = dk.segment_reduce(values[ids > 0], ids[ids > 0], 4, "mean")
    assert computed(got).tolist() == [0, 9, 10, 11]


def test_refusals():
    ids = da.from_array([0, 5, -1], 2)
    for call in lambda: dk.segment_reduce(ids, ids), lambda: dk.bincount(ids):
        with pytest.raises(TypeError, match=r"num_segments|minlength"):
            call()
    with pytest.raises(ValueError, match="shape"):
        dk.segment_reduce(np.ones(4), ids, 9)
    with pytest.raises(ValueError, match="negative"):
        dk.bincount(ids, minlength=9).compute()
    with pytest.raises(IndexError, match="index 5"):
        dk.bincount(ids[:2], minlength=3).compute()
    for offsets, message in [
        ([0, 5, 4], "must not decrease"),
        ([3, 2, 4], "must not decrease"),
        ([-1, 2], "outside the 6 edges"),
        ([0, 2, 7], "outside the 6 edges"),
    ]:
        with pytest.raises(ValueError, match=message):
            dk.segment_reduce(np.ones(6), offsets=lazy(offsets, 2)).compute()
