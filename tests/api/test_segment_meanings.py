"""With default settings, a segment call gives what a statistician means, on every route."""

import pickle

import numpy as np
import pytest

import indexkit as ik

from ..support.carriers import CARRIERS, NULLABLE
from ..support.routes import no_kernels
from ..support.segment_reference import gradients, put, reduced

pytestmark = pytest.mark.usefixtures("route")
NAN = np.nan


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i4"])
@pytest.mark.parametrize("op", ["sum", "prod"])
def test_bools_and_narrow_integers_get_what_their_library_s_sum_gives(library, dtype, op):
    values = np.full((3, 2), 1 if dtype == "?" else 100).astype(dtype)
    if not library.supports(values.dtype):
        pytest.skip("the library has no such dtype")
    expected = getattr(values, op)(0, keepdims=True)
    expected = expected.astype(np.int64) if "torch" in library.name else expected
    np.testing.assert_array_equal(reduced(library, values, [0] * 3, 1, op), expected, strict=True)
    if op == "sum":
        sums = library.get(ik.coalesce([9, 9, 9], library.put(values), 10)[1])
        np.testing.assert_array_equal(sums, expected, strict=True)
        products = reduced(library, values, [0] * 3, 1, weights=values)
        assert products.tolist() == (values.astype(int) ** 2).sum(0, keepdims=True).tolist()


def test_the_sum_of_torch_s_uint64_loses_no_digit():
    torch = pytest.importorskip("torch")
    values = torch.full((2, 16), 2**53 + 1).to(torch.uint64)
    assert ik.segment_reduce(values, [1, 1], 200_000)[1].tolist() == [2**54 + 2] * 16


@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_long_sum_of_singles_does_not_stall(is_sorted):
    kelvin, ids = np.full(3 * 10**6, 288.15, "f4"), np.zeros(3 * 10**6, "i1")
    ids[-1 if is_sorted else 0] = 1
    assert ik.segment_reduce(kelvin, ids)[0] == np.float32(kelvin[1:].sum(dtype="f8"))


def test_a_missing_key_is_never_the_last_group(library):
    values, ids = np.array([1.0, 2, 100]), np.array([0, 1, -1])
    assert reduced(library, values, ids, 2, mode="drop").tolist() == [1, 2]
    assert reduced(library, values, [0, 1, 1], 2, gather=ids, mode="drop").tolist() == [1, 2]
    assert reduced(library, values, ids, 2, wrap_negative_indices=True).tolist() == [1, 102]
    grad, shares = (
        np.array([10.0, 20]),
        ik.segment_softmax(put(library, values), ids, 2, mode="drop"),
    )
    assert gradients(library, grad, values, ids, "mean", mode="drop")[0].tolist() == [10, 20, 0]
    assert library.get(shares).tolist() == [1, 1, 0]
    for call in (
        lambda: reduced(library, values, ids, 2),
        lambda: reduced(library, values, [0, 1, 1], 2, gather=ids),
        lambda: gradients(library, grad, values, ids),
        lambda: ik.segment_softmax(put(library, values), ids, 2),
    ):
        with pytest.raises(IndexError, match=r'index -1 .* mode="drop" skips'):
            call()


@pytest.mark.parametrize("mode", ["raise", "drop", "clip"])
def test_a_selection_in_which_a_negative_wrapped_is_refused(mode):
    values, wrapped = [1.0, 2, 100], ik.prepare((3,), [0, 1, -1], mode=mode)
    for selection in wrapped, pickle.loads(pickle.dumps(wrapped)):
        for ends in {"segment_ids": selection}, {"segment_ids": [0, 1, 2], "gather": selection}:
            with pytest.raises(IndexError, match="wrap_negative_indices=True"):
                ik.segment_reduce(values, **ends, mode=mode)
            assert ik.segment_reduce(values, **ends, wrap_negative_indices=True).tolist() == values
    assert ik.segment_reduce(values, ik.prepare((3,), [0, 1, 2], mode=mode), mode=mode)[2] == 100
    assert ik.coalesce(wrapped, values, 3)[1].tolist() == values


@pytest.mark.parametrize("op", ["mean", "average", "scaled_mean", "first", "last"])
def test_an_empty_segment_is_nan(library, op):
    values = np.float32([5, 7])
    np.testing.assert_array_equal(reduced(library, values, [0, 2], 3, op), [5, NAN, 7])
    assert np.isnan(reduced(library, values[:0], [], 1, op))
    assert reduced(library, values, [0, 2], 3, op, fill_value=0).tolist() == [5, 0, 7]


def test_a_weighted_mean_must_say_which(library):
    values, weights = np.array([10.0, 20, NAN, 1, 2]), np.array([1.0, 3, 9, 1, -1])
    ids, options = [0, 0, 0, 1, 1], {"weights": weights, "skipna": True}
    for call in (
        reduced,
        lambda library, values, *rest, **kw: gradients(
            library, values[:2], values, ids, "mean", **kw
        ),
    ):
        with pytest.raises(ValueError, match=r'"average".*"scaled_mean"'):
            call(library, values, ids, 2, "mean", **options)
    np.testing.assert_array_equal(
        reduced(library, values, ids, 2, "average", **options), [17.5, NAN]
    )
    assert reduced(library, values, ids, 2, "scaled_mean", **options).tolist() == [35, -0.5]


@pytest.mark.parametrize("acc_dtype", ["i8", "f8"])
def test_an_empty_extreme_is_that_of_the_result_s_dtype(library, acc_dtype):
    for op, limit in ("min", 2**31 - 1), ("max", -(2**31)):
        actual = reduced(library, np.int32([5, 7]), [0, 2], 3, op, acc_dtype=acc_dtype)
        np.testing.assert_array_equal(actual, np.int32([5, limit, 7]), strict=True)


@pytest.mark.parametrize(
    ("dtype", "op", "fill_value"),
    [
        ("i8", "max", np.float64(NAN)),
        ("i8", "max", np.array(0.5)),
        ("i8", "sum", np.inf),
        ("i8", "max", 2**63),
        ("i8", "max", 2**70),
        ("u1", "min", -1),
        ("u1", "min", np.int64(256)),
        ("f8", "any", 2),
        ("f8", "count", 1.5),
        ("f8", "sum", 1j),
    ],
)
def test_a_fill_that_the_result_cannot_hold_is_refused(library, dtype, op, fill_value):
    with pytest.raises(ValueError, match="cannot hold fill_value"):
        reduced(library, np.ones(2, dtype), [0, 2], 3, op, fill_value=fill_value)
    assert reduced(library, np.ones(2, dtype), [0, 2], 3, op, fill_value=1.0).tolist() == [1] * 3


@pytest.mark.parametrize(
    "values",
    [
        np.r_[0, np.full(200_000, 1e152)],
        np.r_[1e150, -1e150, 3],
        np.full(9, 0.1),
        np.r_[0, 1e200],
        np.r_[1, np.inf],
    ],
)
def test_a_variance_is_finite_where_numpy_s_is(values):
    with np.errstate(all="ignore"):
        expected = values.var()
    for weights in None, np.ones(len(values)):
        actual = ik.segment_reduce(values, offsets=[0, len(values)], op="var", weights=weights)
        np.testing.assert_allclose(actual, [expected], 1e-9, 1e-30)


def test_a_far_first_term_of_almost_no_weight_costs_a_variance_no_digit():
    found = ik.segment_reduce([1e17, 1, 2], [0, 0, 0], op="var", weights=[1e-40, 1, 1])
    np.testing.assert_allclose(found, [0.2500005], 1e-14)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"axis": (0, 1)}, TypeError, "axis must be one integer.*segment_ids with that many"),
        ({"segment_ids": (np.array([0, 1]), np.array([1, 1]))}, ValueError, "ravel_multi_index"),
        ({"segment_ids": ([0, 1], [1, 1])}, ValueError, "ravel_multi_index"),
        ({"segment_ids": np.zeros((3, 2), int)}, ValueError, "ravel_multi_index"),
        ({"segment_ids": np.array([0, 1], "M8[s]")}, IndexError, "factorize"),
        ({"segment_ids": [0, 1_700_000_000_000_000]}, MemoryError, "factorize.*coalesce"),
        ({"segment_ids": [0, 1_700_000_000_000_000_000]}, ValueError, "factorize.*coalesce"),
        ({"segment_ids": [0, None]}, ValueError, r"fillna\(-1\)"),
    ],
)
def test_an_error_names_the_way_out(change, error, message):
    with pytest.raises(error, match=message):
        ik.segment_reduce(**{"values": np.ones((2, 2)), "segment_ids": [0, 1]} | change)


@pytest.mark.parametrize("carry", CARRIERS.values(), ids=CARRIERS)
def test_no_unit_or_mask_is_dropped(carry):
    numbers, ids = carry([1.0, 2.0]), carry([0, 1])
    plain = {"values": [1.0, 2.0], "segment_ids": [0, 1]}
    changes = [{"values": numbers}, {"values": [numbers] * 2}, {"segment_ids": ids}]
    changes += [{"segment_ids": None, "offsets": ids}]
    for change in changes:
        with pytest.raises(TypeError, match="mask"):
            ik.segment_softmax(**plain | change)
    for change in [*changes, {"weights": numbers}, {"gather": ids}]:
        for call in ik.segment_reduce, lambda **given: ik.segment_reduce_grad([1.0, 1.0], **given):
            with pytest.raises(TypeError, match="mask"):
                call(**plain | change)
    for call in (
        lambda: ik.segment_reduce(**plain, out=numbers),
        lambda: ik.segment_reduce(**plain, fill_value=numbers[:1].reshape(())),
        lambda: ik.segment_reduce_grad(numbers, **plain),
        lambda: ik.bincount(ids),
        lambda: ik.bincount([0, 1], numbers),
        lambda: ik.bincount(np.arange(2), numbers),
        lambda: ik.coalesce(ids, [1.0, 2.0], 2),
        lambda: ik.coalesce([0, 1], numbers, 2),
    ):
        with pytest.raises(TypeError, match="mask"):
            call()


@pytest.mark.parametrize("column", NULLABLE.values(), ids=NULLABLE)
def test_nulls_lose_no_digit_and_are_no_ids(column):
    assert ik.segment_reduce(column([3, None]), [0, 0], op="max", skipna=True) == 3
    assert ik.segment_reduce(column([2**53 + 1, 1]), column([0, 0]), op="max") == 2**53 + 1
    with pytest.raises(ValueError, match="last digits"):
        ik.segment_reduce(column([2**53 + 1, None]), [0, 0], op="max", skipna=True)
    with pytest.raises(ValueError, match="last digits"):
        ik.segment_reduce(column([2**52 + 1, 2**52 + 2, None]), [0, 0, 0], skipna=True)
    with pytest.raises(ValueError, match=r"fillna\(-1\)"):
        ik.segment_reduce([1.0, 2.0], column([0, None]))


def test_a_dask_array_that_is_loaded_whole_is_checked():
    dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
    hidden = da.from_array(np.ma.masked_equal([1.0, -999], -999), 1, asarray=False, meta=np.ndarray)
    joined = da.from_delayed(dask.delayed(np.array)([5, NAN]), (2,), np.int64)
    for values in hidden, joined:
        with pytest.warns(UserWarning, match="whole"), pytest.raises(TypeError, match="chunk"):
            ik.segment_reduce(values, [0, 0])


@pytest.mark.parametrize("op", ["sum", "count", "mean", "average", "min", "any", ("max", "prod")])
def test_small_calls_need_no_kernel_whatever_their_options(op):
    values, ids = np.float32([[1, NAN, 4, 2], [3, 5, NAN, 7]]), np.array([2, 0, -1, 2])
    options = {"axis": 1, "skipna": True, "fill_value": 1, "mode": "drop"}
    expected = (
        ik.segment_reduce(values, ids, 4, op, **options),
        ik.segment_softmax(values.T, ids % 2),
    )
    with no_kernels():
        actual = (
            ik.segment_reduce(values, ids, 4, op, **options),
            ik.segment_softmax(values.T, ids % 2),
        )
        assert ik.segment_reduce_grad([6.0], [1.0, 2], [0, 0], "mean")[0].tolist() == [3, 3]
        with pytest.raises(IndexError):
            ik.segment_reduce(values, ids, 4, op, axis=1)
    for pair in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
