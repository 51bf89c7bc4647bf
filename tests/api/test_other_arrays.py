"""Memory maps, subclasses, pandas columns, ml_dtypes and DLPack producers."""

import numpy as np
import pytest

import indexkit as ik

from ..support.arrays import counting
from ..support.oracle import assert_same


def test_memory_map(tmp_path):
    path = tmp_path / "table.npy"
    np.save(path, counting(4, 3))
    table = np.load(path, mmap_mode="r+")
    assert ik.accumulate(table, [3, 3], 100) is table
    table.flush()

    stored = np.load(path, mmap_mode="r")
    got = ik.getitem(stored, [3, 0])
    assert type(got) is np.ndarray and got.tolist() == [[219, 220, 221], [10, 11, 12]]
    with pytest.raises(ValueError, match="read-only"):
        ik.setitem(stored, [0], 0)


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("index", [1, np.s_[[0, 1], [2, 0]], counting(2, 3) > 12], ids=repr)
def test_a_subclass_is_indexed_as_a_plain_array(index):
    got = ik.getitem(np.matrix(counting(2, 3)), index)
    assert type(got) is np.ndarray
    assert_same(got, counting(2, 3)[index])


def test_a_numpy_scalar_can_be_read_but_not_written():
    assert_same(ik.getitem(np.float32(2), None), np.array([2], "f4"))
    with pytest.raises(ValueError, match="read-only"):
        ik.setitem(np.float32(2), ..., 1)


def test_pandas_columns_count_by_position_and_not_by_label():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"shop": [2, 0, 2], "sales": [1.5, 2.0, 4.0]}, index=[9, 1, 0])
    assert ik.accumulate(np.zeros(3), frame["shop"], frame["sales"]).tolist() == [2, 0, 5.5]
    assert ik.setitem(np.zeros(3), frame["shop"], frame["sales"]).tolist() == [2, 0, 4]
    assert ik.getitem(counting(3), frame["sales"] > 1.7).tolist() == [11, 12]
    assert ik.getitem(counting(10), frame.index).tolist() == [19, 11, 10]
    assert ik.getitem(counting(3), frame["shop"].astype("Int16")).tolist() == [12, 10, 12]
    for column in frame["sales"], pandas.Series([0, None], dtype="Int64"):
        with pytest.raises(IndexError):
            ik.getitem(counting(3), column)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_ml_dtypes(name):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    x = ik.setitem(np.zeros(3, dtype), [2, 0], [1.5, -2])
    assert_same(ik.getitem(x, [2, 0, 7], mode="drop"), np.array([1.5, -2, 0], dtype))


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_a_dlpack_producer_is_read_without_a_copy():
    x = counting(4, 3)[::2]
    assert_same(ik.getitem(OnlyDLPack(x), OnlyDLPack(np.array([1, 0]))), x[[1, 0]])
    assert np.shares_memory(ik.getitem(OnlyDLPack(x), 1), x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_can_be_read_but_not_written(dtype):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        x, index = jax.numpy.arange(4, dtype=dtype), jax.numpy.array([3, -3])
    got = ik.getitem(x, index)
    assert type(got) is np.ndarray
    assert_same(got, np.array([3, 1], x.dtype))
    assert ik.getitem(counting(4), x > 1).tolist() == [12, 13]
    assert ik.accumulate(np.zeros(2), [1, 1, 0, 1], x).tolist() == [2, 4]
    with pytest.raises(ValueError, match="read-only"):
        ik.setitem(x, index, 0)
