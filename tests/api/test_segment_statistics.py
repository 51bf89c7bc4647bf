"""The grouped statistics, softmax and `bincount`, against pandas, SciPy and NumPy."""

import numpy as np
import pytest

import indexkit as ik

from ..support.segment_reference import DERIVED, PADDED, gradients, graph, put, reduced


def table(missing):
    """Segment 4 is empty, 3 has one term, and some edges are dropped."""
    values, ids, _, _ = graph(20, 20, 4, (3,), np.float64)
    ids -= 1
    ids[7], values[::4, 1] = 3, 0
    if missing:
        values[ids == 1, 0] = values[::3, 2] = np.nan
    return values, ids


@pytest.mark.parametrize("op", [*DERIVED, "sum", "prod", "mean", "min", "max"])
@pytest.mark.parametrize("skipna", [False, True])
def test_matches_pandas(library, op, skipna):
    pd = pytest.importorskip("pandas")
    values, ids = table(skipna)
    groups = pd.DataFrame(values).groupby(pd.Categorical.from_codes(ids, range(5)), observed=False)
    expected = getattr(groups, op)().to_numpy()
    fill = {"fill_value": np.nan} if not skipna and np.isnan(expected[4, 0]) else {}
    actual = reduced(library, values, ids, 5, op, skipna=skipna, ddof=1, **fill, **PADDED)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-13)


@pytest.mark.parametrize("op", DERIVED)
@pytest.mark.parametrize("skipna", [False, True])
def test_a_gpu_s_way_has_the_bits_of_the_cpu_s_kernels(monkeypatch, library, op, skipna):
    values, ids = table(missing=True)
    options = {"skipna": skipna, "fill_value": 1 if skipna else None, **PADDED}
    if op not in ("var", "std"):
        options |= {"gather": np.arange(20)[::-1] - 1, "weights": np.linspace(-1, 1, 20)}
    expected = ik.segment_reduce(values, ids, 5, op, **options)
    monkeypatch.setattr("indexkit._ops.segment.reduce.HOST", "nowhere")
    np.testing.assert_array_equal(
        reduced(library, values, ids, 5, op, **options), expected, strict=True
    )


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("count", "int64", [2, 0]),
        ("first", "int8", [3, 0]),
        ("last", "int8", [0, 0]),
        ("var", "float64", [2.25, np.nan]),
        ("any", "bool", [True, False]),
        ("all", "bool", [False, True]),
        ("add", "int8", [3, 0]),
        (np.multiply, "int8", [0, 1]),
    ],
)
def test_dtypes_and_empty_segments(library, op, dtype, expected):
    actual = reduced(library, np.int8([3, 0]), [0, 0], 2, op)
    np.testing.assert_array_equal(actual, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("first", [1e9, 0])
def test_a_variance_is_right_far_from_zero_and_after_an_outlier(monkeypatch, library, first):
    values = 1e9 + np.random.default_rng(0).standard_normal(6000)
    values[0], ids = first, np.arange(6000) % 2
    expected = [values[0::2].var(), values[1::2].var()]
    by_ids = ik.segment_reduce(values, ids, 2, "var")
    np.testing.assert_allclose(by_ids, expected, rtol=2e-13)
    in_order = values.reshape(-1, 2).T.ravel()
    assert (ik.segment_reduce(in_order, offsets=[0, 3000, 6000], op="var") == by_ids).all()
    monkeypatch.setattr("indexkit._ops.segment.reduce.HOST", "nowhere")
    assert (reduced(library, values, ids, 2, "var") == by_ids).all()


def test_a_variance_refuses_weights_and_complex_numbers():
    with pytest.raises(ValueError, match="takes no weights"):
        ik.segment_reduce([1.0], [0], op="std", weights=[1.0])
    with pytest.raises(TypeError, match="real numbers"):
        ik.segment_reduce([1j], [0], op="var")


@pytest.mark.parametrize("op", ["first", "last", "var", "std"])
@pytest.mark.parametrize("skipna", [False, True])
def test_gradients_match_finite_differences(library, op, skipna):
    values, ids = table(skipna)
    grad, step = np.arange(15.0).reshape(5, 3), 1e-6
    options = {"skipna": skipna, "ddof": 1, "gather": np.arange(20) // 2 * 2, **PADDED}
    expected = np.zeros_like(values)
    for row in range(20):
        nudge = step * (np.arange(20) == row)[:, None]
        up, down = [ik.segment_reduce(values + d, ids, 5, op, **options) for d in (nudge, -nudge)]
        expected[row] = np.nansum(grad * (up - down), 0) / (2 * step)
    actual, _ = gradients(library, grad, values, ids, op, **options)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def softmax(library, values, ids, **options):
    return library.get(ik.segment_softmax(put(library, values), put(library, ids), **options))


@pytest.mark.parametrize(
    ("dtype", "result"), [("f8", "f8"), ("f4", "f4"), ("f2", "f2"), ("i2", "f8")]
)
def test_softmax_matches_scipy(library, dtype, result):
    special = pytest.importorskip("scipy.special")
    values, ids = table(missing=False)
    values, expected = (values * 3 + 900).astype(dtype), np.zeros(values.shape, result)
    for segment in range(4):
        expected[ids == segment] = special.softmax(values[ids == segment].astype("f8"), 0)
    actual = softmax(library, values, ids, mode="drop")
    np.testing.assert_allclose(actual, expected, rtol=4 * np.finfo(result).eps, strict=True)
    assert (softmax(library, values.T, ids, axis=1, mode="drop") == actual.T).all()
    assert (actual == ik.segment_softmax(values, ids, mode="drop")).all()


def test_softmax_of_infinities_nans_and_dropped_edges(library):
    values = np.float32([np.nan, -np.inf, -np.inf, np.inf, 1, 2, -np.inf, np.nan, 1, 5])
    expected = np.float32([0, 0, 0, 1, 0, 1, 0, np.nan, np.nan, 0])
    actual = softmax(library, values, None, offsets=[1, 3, 5, 5, 7, 9])
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert not softmax(library, values, None, offsets=[4]).any()
    assert softmax(library, values[:0], []).shape == (0,)
    with pytest.raises(IndexError, match="index 2"):
        softmax(library, values[:2], [0, 2], num_segments=2)
    with pytest.raises(TypeError, match="real numbers"):
        ik.segment_softmax([1j], [0])


def test_a_long_softmax_sums_to_one():
    values = np.random.default_rng(0).standard_normal(700_000, np.float32)
    offsets = np.array([0, 5, 600_000, 700_000])
    actual = ik.segment_softmax(values, offsets=offsets)
    np.testing.assert_allclose(np.add.reduceat(actual.astype("f8"), offsets[:-1]), 1, rtol=1e-6)
    assert (ik.segment_softmax(values, np.repeat([2, 0, 1], np.diff(offsets))) == actual).all()


@pytest.mark.parametrize("dtype", ["?", "u1", "i8"])
def test_bincount_has_numpy_s_bits(library, dtype):
    weights, x, _, _ = graph(50, 50, 7)
    for arguments in (x,), (x, None, 9), (x, weights), (x, x, 2), (x[:0],), (x[:0], weights[:0], 3):
        arguments = (arguments[0].astype(dtype), *arguments[1:])
        actual = library.get(ik.bincount(*[put(library, given) for given in arguments]))
        np.testing.assert_array_equal(actual, np.bincount(*arguments), strict=True)


@pytest.mark.parametrize(
    "arguments",
    [
        (np.array([1, -1]),),
        (np.array([-1]),),
        ([1, -1],),
        (np.array([1.0]),),
        (np.array([[1]]),),
        (np.array(1),),
        (np.array([1]), [1, 2]),
        (np.array([1]), np.array([1j])),
        (np.array([1]), None, -1),
        (np.array([1]), None, 1.5),
        (np.array([2**62]),),
        (np.array([2**50]),),
    ],
)
def test_bincount_has_numpy_s_errors(arguments):
    with pytest.raises((TypeError, ValueError, MemoryError)) as expected:
        np.bincount(*arguments)
    with pytest.raises(expected.type):
        ik.bincount(*arguments)
