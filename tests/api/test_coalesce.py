import numpy as np
import pytest

import indexkit as ik

from ..support.libraries import NumPy
from ..support.memory import warm_peak_bytes
from ..support.segment_reference import PADDED, assert_matches, put


def check(library, index, values, size, given=None, **bounds):
    """Negative entries are expected to be dropped."""
    kept = index >= 0
    rows, places = np.unique(index[kept], return_inverse=True)
    sums = np.zeros((len(rows), *values.shape[index.ndim :]), values.dtype)
    np.add.at(sums, places, values[kept])
    found = ik.coalesce(given or library.put(index), library.put(values), size, **bounds)
    assert_matches(library.get(found[0]), rows.astype(np.int64))
    assert_matches(library.get(found[1]), sums)


def numbers(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


SPREADS = {
    "uniform": lambda rng, size, n: rng.integers(0, size, n),
    "few": lambda rng, size, n: rng.choice(rng.integers(0, size, 40), n),
    "zipf": lambda rng, size, n: np.minimum(rng.zipf(1.1, n), size - 1),
    "clusters": lambda rng, size, n: (
        rng.choice([0, size // 3, size - 500], n) + rng.integers(0, 500, n)
    ),
    "one": lambda rng, size, n: np.full(n, size - 1),
    "sorted": lambda rng, size, n: np.sort(rng.integers(0, size, n)),
}


@pytest.mark.parametrize("size", [1000, 10**6, 2**31 - 1, 2**40, 2**63 - 1])
@pytest.mark.parametrize("spread", SPREADS.values(), ids=SPREADS)
def test_any_spread_of_rows(threads, spread, size):
    for entries in 30, 3000, 120_000:
        index = spread(np.random.default_rng(entries), size, entries)
        index[5::11] = -1
        check(NumPy(), index, numbers(entries), size, **PADDED)


@pytest.mark.parametrize("size", [9, 2**40])
@pytest.mark.parametrize("features", [(), (33,), (2, 2), (0,)])
@pytest.mark.parametrize("shape", [(), (0,), (12,), (3, 4)])
def test_shapes(library, shape, features, size):
    index = np.asarray(np.random.default_rng(1).choice([0, 4, size - 1], shape))
    check(library, index, np.asarray(numbers(*shape, *features)), size)


@pytest.mark.parametrize("axes", [(1, 0, 2), (2, 1, 0), (0, 2, 1)])
def test_transposed_values(library, axes):
    index = np.random.default_rng(1).integers(0, 4, (3, 3))
    check(library, index.T, numbers(3, 3, 3)[::-1].transpose(axes), 4)


@pytest.mark.parametrize("shape", [(2**40,), (2**40, 3)])
def test_a_selection(library, shape):
    index = np.array([[5, -1], [2**39, 5]])
    given = ik.prepare(shape, put(library, index), **PADDED)
    for _ in range(2):
        check(library, index, numbers(2, 2, 3), 2**40, given)


def test_every_entry_dropped(library):
    check(library, np.array([-1, -1]), numbers(2, 3), 0, **PADDED)


def test_negative_rows_wrap_and_halves_sum_in_float32(library):
    values = library.put(np.float16([2048, 1, 1, 5]))
    rows, sums = ik.coalesce([-1, 9, -1, 0], values, 10)
    assert library.get(rows).tolist() == [0, 9]
    assert_matches(library.get(sums), np.float16([5, 2050]))


def test_memory_follows_the_entries():
    index, values = np.arange(1000) * 2**30, numbers(1000)
    peak = warm_peak_bytes(lambda: ik.coalesce(index, values, 2**40))
    assert peak < 1 << 20


def test_bad_arguments():
    with pytest.raises(IndexError, match=r"index 5 .* size 5"):
        ik.coalesce([5], [1.0], 5)
    with pytest.raises(ValueError, match="does not start with"):
        ik.coalesce([1, 2], [1.0], 5)
    with pytest.raises(ValueError, match="size must be"):
        ik.coalesce([1], [1.0], 2**64)
    with pytest.raises(TypeError, match="must hold integers"):
        ik.coalesce([True], [1.0], 1)
