"""Numba's arrays and borrowed ones, on a driver that runs what it is given. Needs `--device`."""

import gc
import weakref

import numpy as np
import pytest

import indexkit as ik
from indexkit import aten
from indexkit._arrays import dlpack, driver
from indexkit._arrays.libraries import describe

from ..support.arrays import counting
from ..support.oracle import assert_same
from ..support.processes import ROOT, run


@pytest.fixture
def cuda(request):
    from ..support.libraries import libraries_for

    device = request.config.getoption("--device")
    if device == "cpu" or not libraries_for(device):
        pytest.skip("runs with --device softcard or --device cuda")
    return pytest.importorskip("numba.cuda")


class Borrowed:
    """A read-only producer, as JAX is."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("op", ["set", "add"])
def test_points_without_coordinates_write_to_a_reversed_array(library, op):
    x = library.put(counting(3, 2, dtype="f8")[::-1])
    want = np.ones((3, 2)) if op == "set" else library.get(x) + 2
    ik.scatter_nd(x, np.empty((2, 0), int), 1.0, op)
    assert_same(library.get(x), want)


@pytest.mark.parametrize(
    ("shape", "write"),
    [
        ((), lambda x: ik.scatter_nd(x, np.empty(0, int), 1.0)),
        ((2, 2), lambda x: ik.put_along_axis(x, np.array([0]), 1.0, None)),
        ((2, 2), lambda x: aten.put_(x, [0], [1.0])),
        ((), lambda x: aten.index_fill_(x, 0, [0], 1.0)),
        ((), lambda x: aten.scatter_(x, 0, [0], 1.0)),
    ],
)
def test_no_write_goes_to_a_copy_of_a_borrowed_array(cuda, shape, write):
    with pytest.raises(ValueError, match="read-only"):
        write(Borrowed(cuda.device_array(shape)))


def test_a_result_for_a_borrowed_array_names_its_stream(cuda):
    result = ik.getitem(Borrowed(cuda.to_device(np.arange(4.0))), [3, 1], mode="clip")
    assert result.__cuda_array_interface__["stream"] == driver.LEGACY_STREAM
    assert result.copy_to_host().tolist() == [3, 1]


@pytest.mark.parametrize("name", ["bfloat16", "float32", "bool"])
def test_a_result_goes_back_through_dlpack(cuda, name):
    pytest.importorskip("ml_dtypes")
    from cuda.bindings.driver import cuStreamCreate

    x = np.array([0, 1, 0, 1.5], name)
    source = describe(cuda.to_device(x.view(f"u{x.itemsize}")))

    class Lender:
        def __dlpack_device__(self):
            return dlpack.CUDA, 0

        def __dlpack__(self, stream):
            return dlpack.capsule_of(source.restride(x.shape, x.strides, dtype=x.dtype))

    result = ik.getitem(Lender(), [3, 0], mode="clip")
    apart = int(cuStreamCreate(1)[1])  # it does not wait for the default stream by itself
    capsule, device = result.__dlpack__(stream=apart), result.__dlpack_device__()
    tensor, alive = dlpack.tensor_in(capsule), weakref.ref(result)
    assert (tensor.device_type, tensor.device_id) == device == (dlpack.CUDA, 0)
    assert (dlpack.dtype_of(tensor), tensor.shape[0]) == (x.dtype, 2)
    interface = {"version": 3, "data": (tensor.data, False), "shape": (2 * x.itemsize,)}
    taken = cuda.from_cuda_array_interface(interface | {"typestr": "u1"})
    assert taken.copy_to_host(stream=cuda.external_stream(apart)).tobytes() == x[[3, 0]].tobytes()
    del result
    gc.collect()
    assert alive() is not None
    del capsule, tensor
    gc.collect()
    assert alive() is None


def test_a_managed_array_is_on_the_card(cuda):
    x, index = cuda.managed_array(6), cuda.managed_array(2, np.int64)
    x[...], index[...] = 0, 1
    ik.accumulate(x[1:], cuda.to_device(np.array([0, 0, 4])), 1.5)
    ik.setitem(ik.getitem(x, np.s_[::-1]), index, 7, mode="clip")
    assert x.tolist() == [0, 3, 0, 0, 7, 1.5]
    assert ik.getitem(x, index).copy_to_host().tolist() == [3, 3]
    assert describe(x.copy()).device == describe(x + 1).device == "cpu"


def test_a_managed_array_may_index_and_fill_one_on_the_host(cuda):
    managed = cuda.managed_array(2, np.int64)
    managed[...] = 2, 0
    assert ik.getitem(counting(3), managed).tolist() == counting(3)[[2, 0]].tolist()
    assert ik.setitem(np.ones(3), managed, managed).tolist() == [0, 1, 2]


@pytest.mark.parametrize("op", ["min", "max"])
def test_float_extremes_keep_the_cpu_s_zeros_and_nans(library, op):
    nans = (np.arange(1, 301, dtype="u4") | 0x7FC00000).view("f4")
    value = np.concatenate([np.tile(np.array([0.0, -0.0], "f4"), 150), nans])
    x, index = np.zeros(2, "f4"), np.repeat([0, 1], 300)
    got = library.get(ik.accumulate(library.put(x.copy()), index, value, op))
    assert got.tobytes() == ik.accumulate(x, index, value, op).tobytes()


def test_an_upload_outlasts_its_source(library):
    x = library.put(counting(50))
    # Each index is copied on the host, and NumPy would give the next copy the same memory.
    results = [ik.getitem(x, np.arange(k, k + 9), mode="clip") for k in range(4)]
    for k, result in enumerate(results):
        assert_same(library.get(result), counting(50)[k : k + 9])


AFTER_A_RESET = """
    import numpy as np
    import indexkit as ik
    from tests.support.libraries import libraries_for

    library = libraries_for("{}")[0]
    from numba import cuda

    for _ in range(2):
        x = library.put(np.arange(4))
        print(library.get(ik.getitem(x, np.arange(4) > 1)))
        ik.setitem(x, [0, 1], 5, mode="clip")  # its upload is still held
        del x
        cuda.close()
        cuda.cudadrv.driver.driver.cuDevicePrimaryCtxRetain(0)  # as the runtime's next call would
"""


def test_calls_go_on_after_the_card_is_reset(cuda, request):
    code = AFTER_A_RESET.format(request.config.getoption("--device"))
    assert run(code, home=ROOT).splitlines() == ["[2 3]"] * 2
