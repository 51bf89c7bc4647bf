"""Chunks that are not what their array declares, and other things that a graph could lose."""

import warnings

import numpy as np
import pytest

import indexkit as ik
from indexkit._arrays.libraries import describe_operand

from ..support.carriers import CARRIERS, NULLABLE
from .support import computed, da, dask, dk

# Each takes two integers, 0 or 1.
LAZY = {
    "x": lambda given: dk.getitem(given, [1, 0]),
    "copied x": lambda given: dk.at(given)[[0]].add(1),
    "index": lambda given: dk.getitem(np.arange(2), given),
    "indices": lambda given: dk.take(np.arange(2), given),
    "assigned": lambda given: dk.setitem(da.zeros(2, chunks=1), ..., given),
    "added": lambda given: dk.accumulate(da.zeros(2, dtype=int), [0, 0], given),
    "added wide": lambda given: dk.at(np.zeros(2, int))[...].add(given, acc_dtype="f8"),
    "listed": lambda given: dk.getitem([given], 0),
    "grad": lambda given: dk.getitem_grad(given, [0, 0], (2,)),
    "values": lambda given: dk.segment_reduce(given, [0, 0]),
    "ids": lambda given: dk.segment_reduce([1, 2], given, 2),
    "offsets": lambda given: dk.segment_reduce([1, 2], offsets=given),
    "gather": lambda given: dk.segment_reduce([1, 2], [0, 0], gather=given),
    "weights": lambda given: dk.segment_reduce([1, 2], [0, 0], weights=given),
    "bins": lambda given: dk.bincount(given, minlength=2),
}
USES = LAZY | {
    "written x": lambda given: dk.accumulate(given.copy(), [0], 1),
    "written by at": lambda given: dk.at(given.copy())[[0]].add(1, copy=False),
    "loaded value": lambda given: ik.accumulate(np.zeros(2), [0, 1], given),
    "loaded index": lambda given: ik.getitem(np.arange(2), given),
    "loaded values": lambda given: describe_operand(given, "values").owner,
}


def declared(chunk, dtype=np.int64):
    name = f"declared-{id(chunk)}"
    return da.Array({(name, 0): chunk}, name, ((len(chunk),),), meta=np.empty(0, dtype))


@pytest.mark.parametrize("carrier", CARRIERS)
def test_a_chunk_with_a_unit_or_a_mask_is_refused(carrier):
    for use in USES.values():
        with pytest.raises(TypeError, match=r"mask.*pass"):
            np.asarray(use(declared(CARRIERS[carrier]([0, 1]))))


@pytest.mark.parametrize("carrier", CARRIERS)
def test_what_shows_at_the_call_is_refused_there(carrier):
    array = CARRIERS[carrier]([0, 1])
    for use in LAZY.values():
        for given in array, [array[0, ...], 1], declared(array).map_blocks(abs, meta=array[:0]):
            with pytest.raises(TypeError, match=r"mask|plain NumPy arrays"):
                use(given)


@pytest.mark.parametrize("name", USES)
def test_a_chunk_of_another_dtype_is_cast_only_if_that_changes_nothing(name):
    want = np.asarray(USES[name](declared(np.array([0, 1]))))
    for dtype in "u1", ">i8", "f4":
        got = USES[name](declared(np.array([0, 1], dtype)))
        got = computed(got) if isinstance(got, da.Array) else got
        np.testing.assert_array_equal(got, want, strict=True)
    for chunk in np.array([0, np.nan]), np.array([0, 0.5]), np.array([0, 2**63], "u8"):
        with pytest.raises(TypeError, match="declares dtype int64"):
            np.asarray(USES[name](declared(chunk)))


def test_floats_are_declared_only_where_they_keep_each_digit():
    same = dk.getitem(declared(np.array([np.nan, 0.5], "f4"), "f8"), [1, 0])
    np.testing.assert_equal(computed(same), [0.5, np.nan])
    for chunk, dtype in ([2**53 + 1], "f8"), ([0.1], "f4"), ([1j], "f8"):
        with pytest.raises(TypeError, match="declares dtype"):
            dk.getitem(declared(np.array(chunk), dtype), [0]).compute()


@pytest.mark.parametrize("column", NULLABLE.values(), ids=NULLABLE)
def test_nullable_columns(column):
    for name in "x", "assigned", "values", "weights":
        with pytest.raises(ValueError, match="last digits"):
            LAZY[name](column([2**53 + 1, None]))
    for name in "index", "indices", "added", "added wide", "ids", "offsets", "gather", "bins":
        with pytest.raises(ValueError, match="missing values"):
            LAZY[name](column([0, None]))
    assert dk.segment_reduce(column([3, None]), [0, 0], skipna=True).compute() == [3]
    with pytest.raises(ValueError, match="last digits"):
        dk.segment_reduce(column([2**52 + 1] * 3 + [None]), [0] * 4, skipna=True)


def test_dates_with_a_time_zone_are_named():
    dates = pytest.importorskip("pandas").date_range("2020", periods=2, tz="UTC")
    with pytest.raises(TypeError, match="time zone"):
        dk.segment_reduce(dates, [0, 0], op="max")


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
def test_columns_of_a_dask_dataframe():
    pytest.importorskip("pyarrow")
    frames, big = pytest.importorskip("dask.dataframe"), 2**53 + 1

    def column(*items):
        return frames.from_pandas(NULLABLE["Series"](items), npartitions=2)

    assert dk.segment_reduce(column(big, 1), column(0, 1), 2).compute().tolist() == [big, 1]
    assert describe_operand(column(big, 1), "values").owner.tolist() == [big, 1]
    assert dk.segment_reduce(column(big, 2).to_frame(), [0, 0]).compute().tolist() == [[big + 2]]
    floats = column(3, None, 4).astype("Float64")
    assert dk.segment_reduce(floats, [0] * 3, skipna=True).compute().tolist() == [7]
    for call in [
        lambda: dk.segment_reduce(column(1, 1), column(0, None), 2).compute(),
        lambda: dk.segment_reduce(column(big, None), column(0, 1), 2).compute(),
        lambda: describe_operand(column(big, None), "values"),
    ]:
        with pytest.raises(ValueError, match=r"missing values.*fillna"):
            call()
    with pytest.warns(UserWarning, match="whole"), pytest.raises(ValueError, match="last digits"):
        ik.segment_reduce(column(*[2**52 + 1] * 3, None), [0] * 4, skipna=True)


def test_a_lazy_data_array_warns_only_if_it_is_loaded_whole():
    labelled = pytest.importorskip("xarray").DataArray([1, 0])
    for call in ik.take, ik.segment_reduce, ik.bincount:
        with pytest.warns(UserWarning, match="loads a Dask array whole"):
            call(labelled.chunk(), [0, 1])
    with warnings.catch_warnings(action="error"):
        assert ik.take(labelled, [0]) == [1]
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed at the call")):
            lazy = dk.getitem([labelled.chunk()], (0, labelled.chunk()))
    assert computed(lazy).tolist() == [0, 1]


@pytest.mark.parametrize("op", ["sum", "count", "first", "argmax"])
@pytest.mark.parametrize("offsets", [[2, 4], [3, 3], [0, 0, 3]], ids=str)
def test_a_lazy_gather_is_checked_beyond_the_offsets(op, offsets):
    def reduced(gather, offsets):
        lazy = da.from_array(gather, 2)
        return dk.segment_reduce([1.0, 2.0], op=op, offsets=offsets, gather=lazy).compute()

    good = [0, 1, 1, 0, 0, 1]
    want = ik.segment_reduce([1.0, 2.0], op=op, offsets=offsets, gather=good)
    for given in offsets, da.from_array(offsets):
        np.testing.assert_equal(reduced(good, given), want)
        for bad in [9, *good[1:]], [*good[1:], 9]:
            with pytest.raises(IndexError):
                reduced(bad, given)


@pytest.mark.parametrize("size", [1_700_000_000_000, 1_700_000_000_000_000, 2**63 - 2])
def test_an_impossible_size_is_refused_at_the_call(size):
    ids = np.array([0, 1, size])
    for call in [
        lambda: dk.segment_reduce(da.ones(3), ids),
        lambda: dk.segment_reduce(da.ones((3, 0)), da.from_array(ids), size, "std"),
        lambda: dk.bincount(ids),
        lambda: dk.bincount(da.from_array(ids), da.ones(3), size),
        lambda: dk.getitem_grad(da.ones(1), [0], (size,)),
    ]:
        with pytest.raises(ValueError, match=r"(segments.*|elements) are too many.*factorize"):
            call()
