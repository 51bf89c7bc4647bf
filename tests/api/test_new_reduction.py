"""A reduction with a state of its own is one row, and then works everywhere."""

from dataclasses import replace

import numpy as np
import pytest

import indexkit as ik
from indexkit._numerics.primitives import select
from indexkit._numerics.reductions import REDUCTIONS
from indexkit._numerics.rules import Reduction, Rule, Slope, Split

from ..support.segment_reference import gradients, graph, reduced


def contraharmonic(terms):
    """The sum of the squares, over the sum."""

    def merge(sums, other):
        return sums[0] + other[0], sums[1] + other[1]

    return Rule(
        start=(np.float64(0), np.float64(0)),
        step=lambda sums, term, weight, edge: merge(sums, (term, term * term)),
        finish=lambda sums, given: sums[1] / sums[0],
        merge=merge,
        split=Split.AT_BLOCKS,
    )


def contraharmonic_slope(terms):
    def scales(sums, given):
        return select(sums[0] == 0, 0, given.grad / sums[0]), sums[1] / sums[0]

    return Slope(
        of_term=lambda scales, term, weight, edge: scales[0] * (term * 2 - scales[1]),
        summary=contraharmonic(terms)._replace(finish=scales),
    )


ROW = Reduction("contraharmonic", contraharmonic, contraharmonic_slope)
OP = ROW.name
BARE = Reduction(
    "bare", lambda terms: contraharmonic(terms)._replace(merge=None, split=Split.NEVER)
)


@pytest.fixture(autouse=True)
def added(monkeypatch):
    for row in ROW, BARE:
        monkeypatch.setitem(REDUCTIONS, row.name, row)


def case(edges, features=()):
    """Values, ids, the result and the gradient of its sum. The last segment is empty."""
    values, ids, _, _ = graph(edges, edges, 3, features, np.float64)
    values = abs(values) + 1
    sums, squares = [np.stack([x[ids == k].sum(0) for k in range(3)]) for x in (values, values**2)]
    result = np.concatenate([squares / sums, np.full((1, *features), np.nan)])
    return values, ids, result, (2 * values - result[ids]) / sums[ids]


@pytest.mark.parametrize("features", [(), (20,)])
def test_it_is_right_on_each_engine_and_in_its_gradient(library, features):
    values, ids, result, slopes = case(600, features)
    np.testing.assert_allclose(reduced(library, values, ids, 4, OP), result, 1e-13)
    found, _ = gradients(library, np.ones_like(result), values, ids, OP)
    np.testing.assert_allclose(found, slopes, 1e-9, 1e-16)


def test_it_has_the_same_bits_on_several_threads(threads):
    values, ids, result, _ = case(600_000)
    actual = ik.segment_reduce(values, ids, 4, OP)
    np.testing.assert_allclose(actual, result, 1e-12)
    ik.set_num_threads(1)
    np.testing.assert_array_equal(actual, ik.segment_reduce(values, ids, 4, OP))


def test_it_takes_every_option():
    values, ids, result, _ = case(30)
    values, ids, weights = np.r_[values, np.nan], np.r_[ids, 0], np.full(31, 2.0)
    options = {"skipna": True, "weights": weights, "gather": np.arange(31), "fill_value": 7}
    found, counts = ik.segment_reduce(values, ids, 4, (OP, "count"), **options)
    np.testing.assert_allclose(found, [*2 * result[:3], 7], 1e-13)
    assert counts[:3].sum() == 30


def test_it_is_right_on_dask():
    da, dk = pytest.importorskip("dask.array"), pytest.importorskip("indexkit.dask")
    values, ids, result, _ = case(600, (2,))
    lazy = da.from_array(values, 50)
    np.testing.assert_allclose(dk.segment_reduce(lazy, ids, 4, OP).compute(), result, 1e-13)
    with pytest.raises(NotImplementedError, match="bare"):
        dk.segment_reduce(lazy, ids, 4, "bare")


def test_it_is_right_inside_njit():
    from numba import njit

    values, ids, _, _ = case(300_000)
    actual = njit(lambda x, i: ik.segment_reduce(x, i, 4, "contraharmonic"))(values, ids)
    np.testing.assert_array_equal(actual, ik.segment_reduce(values, ids, 4, OP))
    slopes = njit(lambda g, x, i: ik.segment_reduce_grad(g, x, i, "contraharmonic")[0])
    arguments = np.arange(4.0), values, ids
    np.testing.assert_array_equal(slopes(*arguments), slopes.py_func(*arguments))


def test_autograd_follows_it_once_and_says_that_it_cannot_twice():
    torch = pytest.importorskip("torch")
    values, ids, _, slopes = case(12)
    x = torch.tensor(values, requires_grad=True)

    def total(x):
        return ik.segment_reduce(x, torch.tensor(ids), 3, OP).sum()

    (kept,) = torch.autograd.grad(total(x), x, create_graph=True)
    for found in (
        kept.detach(),
        torch.func.grad(total)(x.detach()),
        torch.func.jacfwd(total)(x.detach()),
    ):
        np.testing.assert_allclose(found, slopes, 1e-9)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        kept.sum().backward()


def test_what_a_row_lacks_is_an_error(monkeypatch, threads):
    values, ids, result, _ = case(300_000)
    np.testing.assert_allclose(ik.segment_reduce(values, ids, 4, "bare"), result, 1e-12)
    with pytest.raises(ValueError, match="for a gradient, op must be one of"):
        ik.segment_reduce_grad(result, values, ids, "bare")
    monkeypatch.setitem(REDUCTIONS, "bare", replace(BARE, kinds="f"))
    with pytest.raises(TypeError, match="'bare' is not supported"):
        ik.segment_reduce(ids, ids, 4, "bare")
