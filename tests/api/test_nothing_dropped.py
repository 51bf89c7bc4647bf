"""A unit, a mask or a null is never dropped in silence, whichever argument holds it."""

from collections import deque

import numpy as np
import pytest

import indexkit as ik
from indexkit import aten
from indexkit._arrays.libraries import describe_operand, describe_out

from ..support.carriers import CARRIERS, NULLABLE

pytestmark = pytest.mark.usefixtures("route")

HIDDEN = {
    "bare": lambda array: array,
    "rows": lambda array: [array],
    "nested": lambda array: [(array,)],
    "deque": lambda array: deque([array]),
    "elements": lambda array: [array[0, ...], 1],
    "labelled": lambda array: pytest.importorskip("xarray").Variable(["n"], array, fastpath=True),
}
# Each takes two integers, 0 or 1, with any leading axes of length one.
USES = {
    "assigned": lambda x, given: ik.setitem(x, np.array([[[0, 1]]]), given),
    "added": lambda x, given: ik.accumulate(x, np.array([[[0, 1]]]), given),
    "added wide": lambda x, given: ik.accumulate(x, [[[0, 1]]], given, acc_dtype="f8"),
    "at": lambda x, given: ik.at(x)[None, None].max(given),
    "aten": lambda x, given: aten.masked_scatter_(x, [True, True], given),
    "index": lambda x, given: ik.getitem(x, (given,)),
    "written index": lambda x, given: ik.setitem(x, (given,), 1),
    "indices": lambda x, given: ik.take(x, given),
    "aten's index": lambda x, given: aten.take(x, given),
    "prepared": lambda x, given: ik.prepare(x.shape, (given,)),
    "fill_value": lambda x, given: ik.getitem(x, [[[5, 5]]], mode="drop", fill_value=given),
    "gradient's value": lambda x, given: ik.accumulate_grad(x, x, [[[0, 1]]], given),
    "values": lambda x, given: describe_operand(given, "values"),
    "ids": lambda x, given: describe_operand(given, "segment_ids"),
}


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("hidden", HIDDEN)
def test_an_operand_is_refused(carrier, hidden):
    x, given = np.zeros(2), HIDDEN[hidden](CARRIERS[carrier]([0, 1]))
    for use in USES.values():
        with pytest.raises(TypeError, match=r"mask.*pass"):
            use(x, given)
        assert not x.any()
        use(x.copy(), HIDDEN[hidden](np.array([0, 1])))


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_an_operand_of_a_tensor_is_refused(carrier, requires_grad):
    x = pytest.importorskip("torch").zeros(2, requires_grad=requires_grad).clone()
    array = CARRIERS[carrier]([0, 1])
    for given in array, [array]:
        for use in "assigned", "added", "index", "indices", "fill_value":
            with pytest.raises(TypeError, match="mask"):
                USES[use](x, given)
        with pytest.raises(TypeError, match="mask"):
            ik.getitem(x, given)


@pytest.mark.parametrize("carrier", CARRIERS)
def test_out_and_gradients_are_refused(carrier):
    array, plain = CARRIERS[carrier]([1.0, 2.0]), np.zeros(2)
    objects = np.empty(2, object)
    objects[0], objects[1] = array[0, ...], 1
    for call in [
        lambda: describe_out(array),
        lambda: ik.getitem(plain, [0, 1], out=array),
        lambda: ik.getitem(array, [0, 1], out=plain),
        lambda: ik.take(plain, [0, 1], out=array),
        lambda: ik.take(array, [0, 1], out=plain.astype("f4")),
        lambda: ik.take([array], [0]),
        lambda: ik.setitem(plain, [0, 1], objects),
        lambda: ik.accumulate(plain, [0, 1], objects),
        lambda: ik.getitem_grad(array, [0, 1], (2,)),
        lambda: ik.setitem_grad(array, [0, 1], (2,)),
        lambda: ik.accumulate_grad(plain, array, [0], 1.0, "mul"),
    ]:
        with pytest.raises(TypeError, match="mask"):
            call()
    assert not plain.any()


@pytest.mark.parametrize("column", NULLABLE.values(), ids=NULLABLE)
def test_nullable_integers_keep_their_last_digits(column):
    big = 2**53 + 1
    assert ik.setitem(np.zeros(2, int), [0, 1], column([big, 1])).tolist() == [big, 1]
    assert describe_operand(column([big, 1]), "values").owner.tolist() == [big, 1]
    np.testing.assert_equal(describe_operand(column([3, None]), "values").owner, [3, np.nan])
    np.testing.assert_equal(ik.take(column([3, None]), [1, 0]), [np.nan, 3])
    np.testing.assert_equal(ik.accumulate(np.ones(2), [0, 1], column([3, None])), [4, np.nan])
    for call in [
        lambda: describe_operand(column([big, None]), "values"),
        lambda: ik.take(column([-big, None]), [0]),
        lambda: ik.setitem(np.zeros((1, 2)), [0], [column([big, None])]),
    ]:
        with pytest.raises(ValueError, match=r"last digits.*fillna"):
            call()


@pytest.mark.parametrize("column", NULLABLE.values(), ids=NULLABLE)
@pytest.mark.parametrize("dtype", ["i8", "u1", "?"])
def test_a_null_is_never_cast_to_an_integer(column, dtype):
    x = np.zeros(2, dtype)
    for given in column([1, None]), [column([1, None])]:
        for use in "assigned", "added", "added wide", "at", "aten":
            with pytest.raises(ValueError, match=r"missing values.*fillna"):
                USES[use](x, given)
    for write in aten.scatter_, aten.scatter_add_, aten.index_add_:
        with pytest.raises(ValueError, match="missing values"):
            write(x, 0, [0, 1], column([1, None]))
    with pytest.raises(ValueError, match="missing values"):
        aten.scatter_(x, 0, [0], column([None, 1]))
    assert not x.any()


@pytest.mark.parametrize("column", [*NULLABLE.values(), list], ids=[*NULLABLE, "list"])
def test_a_null_among_ids_is_named_with_the_way_out(column):
    ids = column([1, None])
    for use in "index", "written index", "indices", "prepared", "ids":
        with pytest.raises(IndexError, match=r"missing values.*fillna\(-1\).*drop"):
            USES[use](np.zeros(2), ids)
    for role in "gather", "offsets", "x":
        with pytest.raises(ValueError, match=f"{role} has missing values"):
            describe_operand(ids, role)


def test_other_columns_convert_as_before():
    pandas = pytest.importorskip("pandas")
    floats = pandas.Series([1e300, None], dtype="Float64")
    np.testing.assert_equal(ik.setitem(np.zeros(2), ..., floats), [1e300, np.nan])
    dates = pandas.Series(pandas.to_datetime([1, None], unit="ns", utc=True))
    assert ik.setitem(np.zeros(2, "M8[ns]"), ..., dates).tolist() == [1, None]
    with pytest.raises(IndexError, match=r"fillna\(False\)"):
        ik.getitem(np.zeros(2), pandas.array([True, None]))


@pytest.mark.parametrize("second", ["2020-06-01", None])
@pytest.mark.parametrize("holder", ["Series", "Index", "DataFrame"])
def test_dates_with_a_time_zone_are_named_with_the_way_out(holder, second):
    pandas = pytest.importorskip("pandas")
    local = pandas.to_datetime(["2020-01-01", second]).tz_localize("Europe/Paris")
    dates = getattr(pandas, holder)(local)
    with pytest.raises(TypeError, match=r'time zone.*to_numpy\("datetime64\[ns\]"\)'):
        ik.segment_reduce(dates, [0, 0], op="min", skipna=True)
    first = ik.segment_reduce(dates.to_numpy("datetime64[ns]"), [0, 0], op="min", skipna=True)
    assert first == np.datetime64("2019-12-31T23:00")


@pytest.mark.parametrize("second", [2, None])
@pytest.mark.parametrize("dtype", ["Int64", "Float64", "float64"])
def test_a_frame_of_nullable_columns_is_named_with_the_way_out(dtype, second):
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"a": pandas.array([1, second], "Int64"), "b": [3, 4]})
    frame = frame.astype({"b": dtype})
    with pytest.raises(TypeError, match=r"columns of dtype Int64.*to_numpy\(float, na_value"):
        ik.segment_reduce(frame, [0, 0], skipna=True)
    sums = ik.segment_reduce(frame.to_numpy(float, na_value=np.nan), [0, 0], skipna=True)
    assert sums.tolist() == [[1 + (second or 0), 7]]
    assert ik.segment_reduce(frame[["a"]], [0, 0], skipna=True) == sums[0, 0]


def test_an_arrow_table_keeps_its_nulls_and_its_digits():
    table = pytest.importorskip("pyarrow").table
    both = table({"a": NULLABLE["encoded Arrow"]([5, None, 1]), "b": [None, 2.0, 4.0]})
    assert ik.segment_reduce(both, [0] * 3, skipna=True).tolist() == [[6, 6]]
    with pytest.raises(ValueError, match="last digits"):
        ik.segment_reduce(table({"a": [2**52 + 1] * 3 + [None]}), [0] * 4, skipna=True)
