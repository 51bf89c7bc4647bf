"""Every kernel family once, against NumPy: the first tests to run on a card. Needs `--device`."""

import numpy as np
import pytest

import indexkit as ik

from ..support.oracle import assert_same, check_get, check_write, expected_write, write

ROWS = 40
# Keys that the radix sort takes in one tile, and in several.
FEW, MANY = 100, 5000


@pytest.fixture(autouse=True)
def needs_a_device(request):
    if request.config.getoption("--device") == "cpu":
        pytest.skip("runs with --device softcard or --device cuda")


def numbers(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def ids(count):
    """Every row comes up. With `MANY`, row 0 has a run that goes to a whole block."""
    found = np.random.default_rng(0).integers(-ROWS, ROWS, count).clip(0)
    found[:ROWS] = np.arange(ROWS)
    return found


def test_gather(library):
    check_get(library, numbers(ROWS, 4), ids(MANY))


def test_a_bad_index_raises_and_changes_nothing(library):
    x, index = library.put(numbers(ROWS, 4)), library.put(ids(FEW) + 1)
    with pytest.raises(IndexError, match=f"index {ROWS}"):
        ik.getitem(x, index)
    with pytest.raises(IndexError, match=f"index {ROWS}"):
        ik.setitem(x, index, library.put(numbers(FEW, 4)), deterministic=False)
    assert_same(library.get(x), numbers(ROWS, 4))


def test_masks(library):
    x, mask = numbers(2 * MANY), numbers(2 * MANY) < 0.5
    check_get(library, x, mask)
    check_write(library, x, mask, np.float32(7))


@pytest.mark.parametrize("count", [FEW, MANY])
@pytest.mark.parametrize("op", ["set", "add"])
def test_ordered_writes(library, op, count):
    check_write(library, numbers(ROWS, 4), ids(count), numbers(count, 4), op)


@pytest.mark.parametrize(("op", "dtype"), [("add", "f4"), ("add", "f2"), ("max", "f4")])
def test_atomics(library, op, dtype):
    # Small whole numbers have the same sum in any order.
    x, value = [(3 * numbers(n, 4)).round().astype(dtype) for n in (ROWS, FEW)]
    want = expected_write(x, ids(FEW), value, op)
    got = write(library.put(x), library.put(ids(FEW)), library.put(value), op, deterministic=False)
    assert_same(library.get(got), want, op)


@pytest.mark.parametrize("op", ["sum", "max"])
def test_segment_reductions(library, op):
    values, index, weights = numbers(MANY, 4), ids(MANY), numbers(MANY)
    terms = values.astype("f8") * weights[:, None]
    want = [getattr(np, op)(terms[index == row], 0) for row in range(ROWS)]
    placed = map(library.put, (values, index))
    got = ik.segment_reduce(*placed, ROWS, op, weights=library.put(weights))
    np.testing.assert_allclose(library.get(got), want, rtol=1e-5)


def test_segment_gradients(library):
    grad, values, index, weights = numbers(ROWS, 4), numbers(FEW, 4), ids(FEW), numbers(FEW)
    placed = map(library.put, (grad, values, index))
    got = ik.segment_reduce_grad(*placed, weights=library.put(weights))
    np.testing.assert_allclose(library.get(got[0]), grad[index] * weights[:, None], rtol=1e-5)
    np.testing.assert_allclose(library.get(got[1]), (grad[index] * values).sum(1), rtol=1e-5)
