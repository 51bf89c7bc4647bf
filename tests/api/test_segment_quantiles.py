"""Medians and quantiles, against NumPy and pandas."""

import warnings

import numpy as np
import pytest

import indexkit as ik

from ..support.memory import peak_bytes
from ..support.processes import run
from ..support.routes import no_kernels
from ..support.segment_reference import gradients, put, reduced

Q = [0.9, 0, 0.5, 1, 0.25, 0.26, 1 / 3]
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


def expected(values, ids, size, q=None, skipna=False):
    """NumPy's in double precision, rounded once. With no `q`, the median."""
    dtype = np.float64 if values.dtype.kind in "biu" else values.dtype.newbyteorder("=")
    out = np.full((*np.shape(q), size, *values.shape[1:]), np.nan)
    function = getattr(np, "nan" * skipna + ("median" if q is None else "quantile"))
    with warnings.catch_warnings(action="ignore"):
        for segment in np.unique(ids[ids >= 0]):
            terms = values[ids == segment].astype(np.float64)
            found = function(terms, *[q] * (q is not None), axis=0)
            out[(slice(None),) * np.ndim(q) + (segment,)] = found
    return out.astype(dtype)


def sample(edges, size, *features, dtype=np.float64, special=0.0):
    """With ties. The last segment is empty, and some edges are dropped."""
    rng = np.random.default_rng(edges)
    values = (rng.standard_normal((edges, *features)) * 50).round(1)
    odd = rng.random(values.shape) < special
    values[odd] = rng.choice(SPECIAL, odd.sum())
    if np.dtype(dtype).kind in "biu":
        values = values.astype(np.int64)
    return values.astype(dtype), rng.integers(-1, size - 1, edges)


def same(actual, wanted):
    np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("features", [(), (2,), (3, 2)])
def test_matches_numpy(library, route, features, skipna):
    values, ids = sample(60, 9, *features, special=0.15)
    options = {"q": Q, "skipna": skipna, "mode": "drop"}
    median, quantiles = reduced(library, values, ids, 9, ("median", "quantile"), **options)
    same(median, expected(values, ids, 9, None, skipna))
    same(quantiles, expected(values, ids, 9, Q, skipna))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", ">f4"])
def test_dtypes(library, route, dtype):
    if not library.supports(dtype):
        pytest.skip("the library lacks it")
    values, ids = sample(40, 4, dtype=dtype, special=0.1 * ("f" in dtype))
    actual = reduced(library, values, ids, 4, "quantile", q=0.3, skipna=True, mode="drop")
    same(actual, expected(values, ids, 4, 0.3, True))


def test_bfloat16():
    dtype = pytest.importorskip("ml_dtypes").bfloat16
    values, ids = sample(40, 4, dtype=dtype, special=0.1)
    actual = ik.segment_reduce(values, ids, 4, "median", skipna=True, mode="drop")
    assert actual.dtype == dtype
    same(actual.astype("f4"), expected(values, ids, 4, None, True).astype("f4"))


def test_zeros_and_nans_have_the_same_bits_on_each_route(library, route):
    values = np.array([0.0, -0.0, 0.0, -0.0, 0.0, -0.0, -np.nan, 1, np.inf, -np.inf])
    actual = reduced(library, values, np.array([0, 0, 0, 1, 1, 1, 2, 2, 3, 3]), 4, "median")
    assert actual.tobytes() == np.array([0.0, -0.0, np.nan, np.nan]).tobytes()


@pytest.mark.parametrize("features", [(), (2,), (19,)])
@pytest.mark.parametrize("way", ["ids", "sorted", "offsets", "gather", "gathered runs", "prepared"])
def test_large_calls(threads, way, features):
    values, ids = sample(60_000 // max(features, default=1) * 4, 40, *features, dtype="f4")
    values[::7], ids[: len(ids) // 2] = np.nan, 3
    options, terms, given = {"q": Q, "skipna": True, "mode": "drop"}, values, ids
    if way in ("sorted", "offsets", "gathered runs"):
        ids.sort()
    if way in ("offsets", "gathered runs"):
        given, options["offsets"] = None, np.searchsorted(ids, np.arange(41))
    if way.startswith("gather"):
        gather = options["gather"] = np.arange(len(ids)) * 7 % 1001 - 1
        terms, ids = values[gather], np.where(gather < 0, -1, ids)
    if way == "prepared":
        given = ik.prepare((40,), ids, mode="drop", wrap_negative_indices=False)
    actual = ik.segment_reduce(values, given, 40, "quantile", **options)
    same(actual, expected(terms, ids, 40, Q, True))


PATTERNS = {
    "sorted": lambda k: k,
    "reversed": lambda k: -k,
    "constant": lambda k: k * 0,
    "two values": lambda k: k % 2,
    "organ pipe": lambda k: abs(k - len(k) // 2),
    "extremes": lambda k: np.where(k % 3, 2**63 - 1, -(2**63)),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_patterns_that_defeat_plain_pivots(pattern):
    """A selection that was quadratic on one of these would take minutes."""
    values, q = PATTERNS[pattern](np.arange(10**6)), np.linspace(0, 1, 33)
    actual = ik.segment_reduce(values, offsets=[0, len(values)], op="quantile", q=q)
    same(actual[:, 0], np.quantile(np.sort(values).astype(float), q))


def test_any_axis_and_a_label_image(library, route):
    values, ids = sample(24, 5, 3, 2)
    cube = np.moveaxis(values, 0, 1).reshape(3, 4, 6, 2)
    actual = reduced(library, cube, ids.reshape(4, 6), 5, "quantile", q=Q, axis=1, mode="drop")
    same(actual, np.moveaxis(expected(values, ids, 5, Q), 1, 2))


def test_in_a_tuple_with_fill_values_and_outs(library, route):
    values, ids = np.array([4.0, 1.0, 2.0, 9.0]), np.array([0, 0, 0, 2])
    outs = [put(library, np.zeros(shape)) for shape in [3, (2, 3), 3]]
    ops, options = ("max", "quantile", "median"), {"q": (1, 0.25), "fill_value": (7, 8, 9)}
    found = reduced(library, values, ids, 3, ops, out=tuple(outs), **options)
    wanted = [[4, 7, 9], [[4, 8, 9], [1.5, 8, 9]], [2, 9, 9]]
    assert [a.tolist() for a in found] == [library.get(a).tolist() for a in outs] == wanted


def test_out_may_be_the_values(route):
    values = np.array([4.0, 1.0, 2.0])
    ik.segment_reduce(values, [2, 2, 0], 3, "median", out=values)
    same(values, np.array([2, np.nan, 2.5]))


def test_no_edges_and_no_segments(library, route):
    assert ik.segment_reduce([], [], 2, "median", fill_value=3).tolist() == [3, 3]
    assert ik.segment_reduce([], [], 0, "quantile", q=[0, 1]).shape == (2, 0)
    assert ik.segment_reduce(np.ones((1, 0)), [0], 3, "median").shape == (3, 0)
    assert np.isnan(reduced(library, np.ones(2), np.array([5, 5]), 1, "median", mode="drop"))


def test_matches_pandas():
    pd = pytest.importorskip("pandas")
    values, ids = sample(500, 20, 3)
    values[::3, 1] = np.nan
    groups = pd.DataFrame(values).groupby(pd.Categorical.from_codes(ids, range(20)), observed=False)
    found = ik.segment_reduce(
        values, ids, 20, ("median", "quantile"), q=0.1, skipna=True, mode="drop"
    )
    np.testing.assert_allclose(found, [groups.median(), groups.quantile(0.1)], rtol=1e-13)


@pytest.mark.parametrize("features", [(), (9,)])
@pytest.mark.parametrize(
    "edges",
    [
        {"segment_ids": [0, 2, 1], "num_segments": 2},
        {"segment_ids": [0, 1, 1], "gather": [0, 3, 1]},
        {"offsets": [0, 3], "gather": [0, 3, 1]},
        {"offsets": [0, 1], "gather": [0, 3, 1]},
    ],
)
def test_a_bad_index_raises(library, route, edges, features):
    with pytest.raises(IndexError, match="out of bounds"):
        ik.segment_reduce(library.put(np.ones((3, *features))), op="median", **edges)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, TypeError, "needs q"),
        ({"q": "0.5"}, TypeError, "needs q"),
        ({"q": []}, TypeError, "needs q"),
        ({"q": [[0.5]]}, TypeError, "needs q"),
        ({"q": 0.5j}, TypeError, "needs q"),
        ({"q": np.ma.array([0.5])}, TypeError, "q"),
        ({"q": 50}, ValueError, "q must be from 0 to 1, got 50"),
        ({"q": [0.5, np.nan]}, ValueError, "q must be from 0 to 1"),
        ({"q": 0.5, "op": "median"}, ValueError, "q is for"),
        ({"q": 0.5, "weights": [1, 1]}, ValueError, "'quantile' takes no weights$"),
        ({"q": 0.5, "values": [1j, 2]}, TypeError, "complex numbers have no order"),
        ({"q": [0.5], "out": np.zeros(1)}, ValueError, r"the result has shape \(1, 1\)"),
    ],
)
def test_refusals(options, error, message):
    with no_kernels(), pytest.raises(error, match=message):
        ik.segment_reduce(**{"values": [1, 2], "segment_ids": [0, 0], "op": "quantile"} | options)


@pytest.mark.parametrize("gathers", [False, True])
def test_the_gradient_matches_differences(library, route, gathers):
    rng = np.random.default_rng(0)
    values, ids = rng.standard_normal((2, 14)), rng.integers(-1, 3, 14)
    values[0, 3] = np.nan
    options = {"q": Q, "axis": 1, "skipna": True, "mode": "drop"}
    options["gather"] = rng.integers(-1, 14, 14) if gathers else None
    grad, change = rng.standard_normal((len(Q), 2, 4)), rng.standard_normal(values.shape)
    slopes, none = gradients(library, grad, values, ids, "quantile", **options)
    before, after = [
        ik.segment_reduce(values + step * change, ids, 4, "quantile", fill_value=0, **options)
        for step in (0, 1e-7)
    ]
    assert none is None and slopes[0, 3] == 0
    assert (slopes * change).sum() == pytest.approx(((after - before) * grad).sum() / 1e-7, 1e-5)


def test_ties_share_the_gradient_and_a_nan_takes_it(library, route):
    values = np.array([1, 5, 1, 7, 2, 2, 2, 9, np.nan, 3, 4, 5], np.float32)
    ids, grad = np.repeat([0, 1, 2, 3], [4, 3, 2, 3]), np.array([4, 3, 1, np.inf], np.float32)
    slopes, _ = gradients(library, grad, values, ids, "median")
    same(slopes, np.array([1, 2, 1, 0, 1, 1, 1, 0, 1, 0, np.inf, 0], np.float32))


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("features", [(), (2,), (5,), (40,)])
def test_scratch_is_one_copy_of_the_terms(threads, features, size):
    values, ids = sample(2**21 // max(features, default=1), size + 1, *features, dtype="f4")
    ids[:-1] = abs(ids[:-1]) % size
    ids[-1] = -1  # so that they are never sorted
    result = ik.segment_reduce(values, ids, size, "median", mode="drop")
    peak = peak_bytes(lambda: ik.segment_reduce(values, ids, size, "median", mode="drop"))
    assert peak - result.nbytes < 1.02 * values.nbytes


@pytest.mark.slow
def test_a_small_call_needs_no_numba():
    code = """
        import sys
        import indexkit as ik

        print(ik.segment_reduce([1, 2, 6], [0, 0, 1], op="median"), "numba" in sys.modules)
    """
    assert run(code, INDEXKIT_ALWAYS_KERNELS=None) == "[1.5 6. ] False"
