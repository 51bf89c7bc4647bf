"""The grouped statistics, softmax and `bincount`, against pandas, SciPy and NumPy."""

import numpy as np
import pytest

import indexkit as ik

from ..support.segment_reference import PADDED, STATISTICS, gradients, graph, put, reduced


def table(missing):
    """Segment 4 is empty, 3 has one term, and some edges are dropped."""
    values, ids, _, _ = graph(20, 20, 4, (3,), np.float64)
    ids -= 1
    ids[7], values[::4, 1] = 3, 0
    if missing:
        values[ids == 1, 0] = values[::3, 2] = np.nan
    return values, ids


@pytest.mark.parametrize("op", [*STATISTICS, "sum", "prod", "min", "max"])
@pytest.mark.parametrize("skipna", [False, True])
def test_matches_pandas(library, op, skipna):
    pd = pytest.importorskip("pandas")
    values, ids = table(skipna)
    groups = pd.DataFrame(values).groupby(pd.Categorical.from_codes(ids, range(5)), observed=False)
    expected = getattr(groups, "mean" if op == "average" else op)().to_numpy()
    fill = {"fill_value": np.nan} if not skipna and op in ("min", "max") else {}
    actual = reduced(library, values, ids, 5, op, skipna=skipna, ddof=1, **fill, **PADDED)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, rtol=1e-13)


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("weighted", [False, True])
def test_each_result_of_a_tuple_has_the_bits_of_its_own_call(library, skipna, weighted):
    values, ids = table(missing=True)
    ops = ("prod", "sum", "max", "argmin", "logsumexp", *STATISTICS)
    options = {"skipna": skipna, "ddof": 1, **PADDED}
    if weighted:
        options |= {"gather": np.arange(20)[::-1] - 1, "weights": np.linspace(0, 2, 20)}
        ops = tuple(op for op in ops if op != "mean")
    for op, actual in zip(ops, reduced(library, values, ids, 5, ops, **options), strict=True):
        expected = ik.segment_reduce(values, ids, 5, op, **options)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_tuple_of_ops_takes_tuples_of_fills_and_outs(route):
    out = np.zeros(3), None
    best, total = ik.segment_reduce(
        [4.0, 9], [0, 2], op=("max", "sum"), fill_value=(None, 7), out=out
    )
    assert best is out[0]
    assert (best.tolist(), total.tolist()) == ([4, -np.inf, 9], [4, 7, 9])
    assert type(ik.segment_reduce([4.0], [0], op=("max",))) is tuple
    for change, error, message in [
        ({"op": ()}, ValueError, "at least one"),
        ({"op": ("max", "top")}, ValueError, "got 'top'"),
        ({"fill_value": (1,)}, ValueError, "fill_value has 1 entries, but there are 2 ops"),
        ({"fill_value": np.nan}, ValueError, "int64 cannot hold"),
        ({"out": out[0]}, TypeError, "out must be a tuple"),
        ({"out": (out[0], out[0])}, TypeError, "out has dtype"),
    ]:
        with pytest.raises(error, match=message):
            ik.segment_reduce([1.0, 2], [0, 2], **{"op": ("max", "argmax")} | change)
    assert best.tolist() == [4, -np.inf, 9]


@pytest.mark.parametrize("skipna", [False, True])
def test_weighted_statistics_are_numpy_s(library, skipna):
    values, ids = table(skipna)
    counts = np.arange(20) % 4
    counts[ids == 3] = 0
    ops, options = ("average", "var", "std"), {"skipna": skipna, "ddof": 1, **PADDED}
    actual = reduced(library, values, ids, 5, ops, weights=counts, **options)
    expected = np.full((3, 5, 3), np.nan)
    for segment, column in np.ndindex(5, 3):
        terms = values[ids == segment, column].repeat(counts[ids == segment])
        if len(terms := terms[~np.isnan(terms)]):
            spread = terms.var(ddof=1) if len(terms) > 1 else np.nan
            expected[:, segment, column] = terms.mean(), spread, np.sqrt(spread)
    np.testing.assert_allclose(actual, expected, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize("op", ["average", "var", "std"])
def test_gradients_for_weights_match_finite_differences(library, op):
    values, ids = table(missing=True)
    weights, grad, step = np.linspace(1, 3, 20), np.arange(15.0).reshape(5, 3), 1e-6
    options = {"skipna": True, "ddof": 0.5, **PADDED}

    def loss(x, w):
        return np.nansum(grad * ik.segment_reduce(x, ids, 5, op, weights=w, **options))

    of_values, of_weights = gradients(library, grad, values, ids, op, weights=weights, **options)
    for nudge in step * np.eye(20):
        change = loss(values, weights + nudge) - loss(values, weights - nudge)
        assert of_weights @ nudge == pytest.approx(change / 2, abs=1e-11)
        change = loss(values + nudge[:, None], weights) - loss(values - nudge[:, None], weights)
        assert of_values.sum(1) @ nudge == pytest.approx(change / 2, abs=1e-11)


def test_weights_broadcast_against_the_ids(library):
    rng = np.random.default_rng(0)
    cube, regions, areas = rng.random((2, 3, 4)), rng.integers(0, 2, (3, 4)), rng.random((3, 1))
    whole = np.broadcast_to(areas, regions.shape).copy()
    means = reduced(library, cube, regions, 2, "average", axis=1, weights=areas)
    expected = [np.average(cube[:, regions == k], 1, whole[regions == k]) for k in range(2)]
    np.testing.assert_allclose(means.T, expected, rtol=1e-14)
    found, full = [
        gradients(library, means, cube, regions, "average", axis=1, weights=w)
        for w in (areas, whole)
    ]
    np.testing.assert_array_equal(found[0], full[0])
    np.testing.assert_allclose(found[1], full[1].sum(1, keepdims=True), atol=1e-14, strict=True)
    with pytest.raises(ValueError, match=r"weights has shape \(3,\)"):
        reduced(library, cube, regions, 2, "average", axis=1, weights=areas[:, 0])


def test_bool_ids_are_two_segments(library, route):
    values, flags = np.float32([1, 2, 4]), np.array([True, False, True])
    assert reduced(library, values, flags, None).tolist() == [2, 5]
    assert reduced(library, values, [True] * 3, 2, "count").tolist() == [0, 3]


@pytest.mark.parametrize("dtype", ["M8[s]", ">M8[D]", "m8[ns]"])
@pytest.mark.parametrize("skipna", [False, True])
def test_dates_and_durations_act_as_floats_with_nat_for_nan(route, dtype, skipna):
    days = np.array([np.nan, 2, -3, 4, 4, np.nan, 1, np.nan])
    ids, ops = (
        [0, 1, 0, 1, 1, 2, 4, 4],
        ["min", "max", "argmin", "argmax", "first", "last", "count"],
    )

    def dated(numbers):
        return np.array([int(n) if np.isfinite(n) else "NaT" for n in numbers], object).astype(
            dtype
        )

    for op in ops:
        expected = ik.segment_reduce(days, ids, 5, op, skipna=skipna)
        expected = expected if expected.dtype == int else dated(expected).astype(dtype.lstrip(">"))
        actual = ik.segment_reduce(dated(days), ids, 5, op, skipna=skipna)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_date_that_fills_is_exact():
    pd = pytest.importorskip("pandas")
    for dtype, fill in [
        ("M8[ns]", pd.Timestamp(1)),
        ("m8[ns]", pd.Timedelta(1)),
        ("M8[s]", pd.NaT),
        ("m8[s]", pd.NaT),
    ]:
        found = ik.segment_reduce(np.zeros(1, dtype), [1], op="min", fill_value=fill)
        assert found.view(np.int64)[0] == fill.value
    for dtype, fill in [
        ("M8[ns]", "9999-01-01"),
        ("M8[us]", pd.Timestamp(1)),
        ("m8[s]", pd.Timestamp("2020")),
        ("M8[s]", pd.Timedelta("1D")),
    ]:
        with pytest.raises(ValueError, match="cannot hold"):
            ik.segment_reduce(np.zeros(1, dtype), [1], op="min", fill_value=fill)


def test_what_dates_refuse():
    days = np.array(["2020-01-02"], "M8[D]")
    assert str(ik.segment_reduce(days, [1], op="max", fill_value="2001-02")[0]) == "2001-02-01"
    for options, error, message in [
        ({"op": "sum"}, TypeError, "'sum' is not supported: the dtype is datetime64"),
        ({"weights": [1]}, TypeError, "neither weights"),
        ({"fill_value": 0}, ValueError, "cannot hold"),
        ({"fill_value": np.datetime64("2020-01-02T12")}, ValueError, "cannot hold"),
    ]:
        with pytest.raises(error, match=message):
            ik.segment_reduce(days, [1], **{"op": "max"} | options)
    with pytest.raises(TypeError, match="no gradient"):
        ik.segment_reduce_grad([1.0], days, [0], "max")
    with pytest.raises(TypeError, match="softmax"):
        ik.segment_softmax(days, [0])


@pytest.mark.parametrize(
    ("op", "dtype", "expected"),
    [
        ("count", "int64", [2, 0]),
        ("first", "int8", [3, 0]),
        ("last", "int8", [0, 0]),
        ("var", "float64", [2.25, np.nan]),
        ("any", "bool", [True, False]),
        ("all", "bool", [False, True]),
        ("add", "int64", [3, 0]),
        (np.multiply, "int64", [0, 1]),
    ],
)
def test_dtypes_and_empty_segments(library, op, dtype, expected):
    actual = reduced(library, np.int8([3, 0]), [0, 0], 2, op)
    np.testing.assert_array_equal(actual, np.array(expected, dtype), strict=True)


@pytest.mark.parametrize("first", [1e9, 0])
def test_a_variance_is_right_far_from_zero_and_after_an_outlier(library, first):
    values = 1e9 + np.random.default_rng(0).standard_normal(6000)
    values[0], ids = first, np.arange(6000) % 2
    expected = [values[0::2].var(), values[1::2].var()]
    by_ids = ik.segment_reduce(values, ids, 2, "var")
    np.testing.assert_allclose(by_ids, expected, rtol=2e-13)
    in_order = values.reshape(-1, 2).T.ravel()
    assert (ik.segment_reduce(in_order, offsets=[0, 3000, 6000], op="var") == by_ids).all()
    assert (reduced(library, values, ids, 2, "var") == by_ids).all()


def test_a_variance_refuses_negative_weights_and_complex_numbers(library):
    with pytest.raises(ValueError, match="frequencies, but one is -2"):
        reduced(library, np.ones(2), [0, 0], 1, "std", weights=np.array([np.nan, -2.0]))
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


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("width", [3, 17, 2051])
def test_a_softmax_divides_each_share_once_at_any_width(width, dtype):
    values, ids = np.zeros((40, width), dtype), np.arange(40) % 10
    for scores in values, np.asfortranarray(values):
        assert (ik.segment_softmax(scores, ids, 10) == 0.25).all()
        assert (ik.segment_softmax(scores.T, ids, 10, axis=1) == 0.25).all()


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
