"""The CPU's grouping, in the parts that `coalesce` does not show."""

import numpy as np
import pytest

from indexkit._arrays.numpy import describe
from indexkit._cpu.plan.group import group

RNG = np.random.default_rng(0)
KEYS = {
    "none": np.array([], int),
    "all left out": np.full(40, -1),
    "dense": RNG.integers(-1, 7000, 200_000),
    "too many to deal whole": RNG.integers(-1, 150_000, 200_000),
    "six digits": 2 ** RNG.integers(0, 62, 150_000) + RNG.integers(0, 3, 150_000),
    "three digits, some left out": RNG.integers(-(2**29), 2**30, 50_000).clip(-1).astype("i4"),
    "far apart": RNG.permutation(np.add.outer(np.arange(2000) << 30, np.arange(17)).ravel()),
    "descending": np.arange(5000, 0, -1) * 3,
}


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_groups_and_ranks(threads, keys):
    groups = group(describe(keys), int(keys.max(initial=-1)) + 1, ranks=True)
    distinct, starts, order, ranks = [part.owner for part in groups[1:]]
    kept = np.flatnonzero(keys >= 0)
    expected, places, counts = np.unique(keys[kept], return_inverse=True, return_counts=True)
    np.testing.assert_array_equal(distinct[: groups.length], expected)
    np.testing.assert_array_equal(starts[: groups.length + 1], np.append(0, counts.cumsum()))
    np.testing.assert_array_equal(order[: len(kept)], kept[keys[kept].argsort(kind="stable")])
    np.testing.assert_array_equal(ranks[kept], places)
    assert (ranks[keys < 0] == -1).all()
