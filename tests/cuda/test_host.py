"""The host side of the CUDA engine, on a mock card: streams, contexts, waits and libraries."""

import ctypes
import gc
import importlib.util
import sys
import threading
import weakref
from types import SimpleNamespace
from unittest.mock import Mock, patch

import numpy as np
import pytest

import indexkit as ik
from indexkit._arrays import driver
from indexkit._arrays.libraries import describe

from ..support.mock_card import context_of, mock_card, needs_numba_cuda
from ..support.oracle import write

LEGACY = driver.LEGACY_STREAM


@pytest.fixture
def card(request):
    if importlib.util.find_spec("numba_cuda") is None:
        pytest.skip("needs numba-cuda")
    with mock_card(request.config) as mock:
        yield mock
        assert mock.contexts in ([], [context_of(0)])


def zeros(card, shape, dtype="f4", device=0):
    return card.cupy.ndarray(np.zeros(shape, dtype), device)


class Interface:
    """An array of a library that offers only the CUDA array interface."""

    def __init__(self, card, array, device=0, **extra):
        self.array = array
        card.devices[array.ctypes.data] = device
        self.__cuda_array_interface__ = array.__array_interface__ | extra


class DLPack:
    """A host array that claims to be on a card. Like JAX's, it has an `__array__` that copies."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.stream = stream
        return self.array.__dlpack__()

    def __array__(self, dtype=None, copy=None):
        raise AssertionError("copied to the host")


def test_a_call_runs_on_the_arrays_card_and_its_current_stream(card):
    card.cupy.streams[1] = 0x70
    card.contexts.append(context_of(0))
    result = ik.getitem(zeros(card, 9, device=1), zeros(card, 4, "i8", device=1), mode="clip")
    assert (type(result), result.data.device_id) == (card.cupy.ndarray, 1)
    assert [(call.context, call.stream) for call in card.calls] == [(context_of(1), 0x70)]
    assert card.contexts.pop() == context_of(0)


def test_a_new_thread_needs_no_context_of_its_own(card):
    thread = threading.Thread(target=ik.setitem, args=(zeros(card, 9), np.s_[::2], 1))
    thread.start()
    thread.join()
    assert [(call.context, call.stream) for call in card.calls] == [(context_of(0), LEGACY)]


@pytest.mark.parametrize(("device", "left"), [(0, [context_of(0)]), (1, [])])
def test_a_thread_without_a_context_keeps_only_the_default_one(card, device, left):
    ik.setitem(zeros(card, 9, device=device), np.s_[::2], 1)
    assert card.contexts == left


def test_a_basic_index_launches_nothing(card):
    x = zeros(card, (4, 6))
    assert np.shares_memory(ik.getitem(x, np.s_[::-1, None, 2]).host, x.host)
    assert card.calls == []


@pytest.mark.parametrize("mode", ["wrap", "clip", "drop"])
@pytest.mark.parametrize("count", [5, 5000])
def test_integer_indices_can_be_captured(card, mode, count):
    card.capturing = card.cupy.streams[0] = 0x70
    x, index = zeros(card, (300, 4)), zeros(card, count, "i4")
    value = ik.getitem(x, index, mode=mode, fill_value=2)
    for op in "set", "add", "mul", "max":
        for deterministic in False, True:
            write(x, index, value, op, mode=mode, deterministic=deterministic)
            write(x, index, 2, op, mode=mode, deterministic=deterministic)
    ik.getitem_grad(value, index, x.shape, mode=mode)
    ik.setitem(x, zeros(card, 300, "?"), 0)
    assert card.calls == card.launches
    assert not card.pinned


@pytest.mark.parametrize("index", ["raise", "mask", "list"])
def test_what_cannot_be_captured_says_so(card, index):
    card.capturing = card.cupy.streams[0] = 0x70
    index = {"raise": zeros(card, 3, "i8"), "mask": zeros(card, 9, "?"), "list": [1, 2]}[index]
    with pytest.raises(RuntimeError, match="CUDA graph cannot capture"):
        ik.getitem(zeros(card, 9), index)
    assert card.calls == []


@pytest.mark.parametrize("op", ["set", "add", "max"])
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_write_waits_once_and_before_it_writes(card, op, deterministic):
    x, index = zeros(card, (50, 50)), (zeros(card, 5000, "i8"), zeros(card, 5000, "i4"))
    write(x, index, zeros(card, 5000), op, deterministic=deterministic)
    assert card.steps.count("wait") == 1
    before = card.calls[: card.steps.index("wait")]
    assert not any(x.data.ptr in launch.words for launch in before)
    assert x.data.ptr in card.calls[-1].words


@pytest.mark.parametrize(("rows", "is_grouped"), [(50_000, False), (500_000, True)])
def test_any_order_sorts_wide_rows_only_for_an_array_beyond_the_cache(card, rows, is_grouped):
    x, index = zeros(card, (rows, 256)), zeros(card, 2**18, "i4")
    ik.accumulate(x, index, 1, mode="clip", deterministic=False)
    assert (card.steps != ["pointwise"]) == is_grouped


def test_a_read_checks_in_its_one_launch(card):
    ik.getitem(zeros(card, 9), zeros(card, 4, "i8"))
    assert card.steps == ["pointwise", "wait"]


def test_a_mask_is_counted_once(card):
    card.reply = 3
    assert ik.getitem(zeros(card, 9), zeros(card, 9, "?")).shape == (3,)
    assert card.steps == ["count_mask", "scan_rows", "wait", "sweep_mask"]


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_bad_index_is_named_and_nothing_is_written(card, deterministic):
    x, value = zeros(card, 9), zeros(card, 3)
    index = card.cupy.ndarray(np.array([1, 0, 12, 0, 2])[::-2])
    card.reply = 1
    with pytest.raises(IndexError, match="index 12 is out of bounds for axis 0 with size 9"):
        ik.accumulate(x, index, value, deterministic=deterministic)
    assert not any(x.data.ptr in launch.words for launch in card.launches)
    card.reply = 0
    ik.accumulate(x, index, value, deterministic=deterministic)
    assert len(card.pinned) == 1


def test_a_host_scalar_travels_as_an_argument(card):
    ik.setitem(zeros(card, 3, "f8"), np.s_[::2], -2.0)
    (launch,) = card.calls
    assert int(np.float64(-2).view("i8")) in launch.words


def test_host_operands_are_uploaded_on_the_stream(card):
    card.cupy.streams[0] = 0x70
    ik.setitem(zeros(card, 9), np.array([1, 2], ">i2"), [3, 4], mode="clip", deterministic=False)
    assert card.calls[:-1] == [("copy", 0x70)] * 2


def test_an_upload_is_held_no_longer_than_the_next_wait(card):
    x, card.is_idle = zeros(card, 9), False
    with patch.object(driver.host, "address_of", wraps=driver.host.address_of) as spy:
        driver.upload(np.arange(3), describe(x))
    source = weakref.ref(spy.call_args.args[0])
    del spy
    gc.collect()
    assert source() is not None
    card.is_idle = True
    ik.getitem(x, zeros(card, 2, "i8"))
    assert source() is None


def test_a_selection_groups_once_for_each_stream(card):
    x, value = zeros(card, 9), zeros(card, 5)
    selection = ik.prepare(x.shape, zeros(card, 5, "i8"))

    def groups_again(stream):
        card.cupy.streams[0] = stream
        card.calls.clear()
        ik.accumulate(x, selection, value)
        return card.steps != ["walk_groups"]

    assert [groups_again(stream) for stream in (0, 0, 0x70, 0x70, 0)] == [1, 0, 1, 0, 0]
    # A captured grouping has not run, so it must not be kept.
    card.capturing = 0x80
    assert groups_again(0x80)
    card.capturing = None
    assert groups_again(0x80)


def test_two_cards_are_refused_by_name(card):
    with pytest.raises(ValueError, match=r"cuda:0.*cuda:1"):
        ik.getitem(zeros(card, 9), Interface(card, np.zeros(2, int), device=1))


def test_an_empty_numba_array_is_on_the_card_that_it_was_made_on(card, monkeypatch):
    from numba.cuda.cudadrv import devicearray

    context = SimpleNamespace(device=SimpleNamespace(id=1))
    monkeypatch.setattr(devicearray.devices, "get_context", lambda: context)
    assert describe(devicearray.DeviceNDArray((0,), (4,), "f4")).device == "cuda:1"


def test_another_librarys_stream_is_joined_on_both_sides(card):
    card.cupy.streams[0] = 0x70
    ik.getitem(zeros(card, 9), Interface(card, np.zeros(2, int), stream=0x80), mode="clip")
    assert card.calls[::2] == [("follow", 0x70, 0x80), ("follow", 0x80, 0x70)]


def test_a_borrowed_array_is_held_until_the_card_is_done(card):
    x, card.is_idle = zeros(card, 9), False

    def borrow():
        index = Interface(card, np.zeros(2, int))
        ik.getitem(x, index, mode="clip")
        return weakref.ref(index)

    first = borrow()
    borrow()
    gc.collect()
    assert first() is not None
    card.is_idle = True
    borrow()
    assert first() is None


def test_a_borrowed_array_is_not_held_after_a_wait(card):
    index, card.is_idle = Interface(card, np.zeros(2, int)), False
    ik.getitem(zeros(card, 9), index)
    index = weakref.ref(index)
    assert index() is None


def test_a_numba_array_may_be_bound_to_any_kind_of_stream(card):
    from cuda import core
    from numba.cuda.cudadrv.devicearray import DeviceNDArray
    from numba.cuda.cudadrv.driver import Stream

    memory = SimpleNamespace(device_ctypes_pointer=ctypes.c_void_p(0x7000))
    card.devices[0x7000] = 1
    for bound, handle in [
        (0, LEGACY),
        (Stream(card.CUstream(0)), LEGACY),
        (Stream(card.CUstream(0x70)), 0x70),
        (core.PER_THREAD_DEFAULT_STREAM, driver.PER_THREAD_STREAM),
    ]:
        buffer = describe(DeviceNDArray((3,), (4,), "f4", bound, memory))
        assert (buffer.address, buffer.device) == (0x7000, "cuda:1")
        assert driver.stream_of(buffer) == handle


@pytest.mark.parametrize("dtype", ["?", "u2", "i8", "f2", "c8"])
@pytest.mark.parametrize("index", [np.s_[...], np.s_[::-1, 1::2], np.s_[1, 2, ...]], ids=str)
def test_borrowed_arrays_are_described_without_a_copy(card, dtype, index):
    array = np.zeros((3, 5), dtype)[index]
    lender = DLPack(array)
    for buffer in describe(lender), describe(Interface(card, array)):
        found = buffer.address, buffer.shape, buffer.strides, buffer.dtype, buffer.device
        assert found == (array.ctypes.data, array.shape, array.strides, array.dtype, "cuda:0")
    assert lender.stream == LEGACY


def test_dlpack_lends_bfloat16(card):
    torch = pytest.importorskip("torch")
    from indexkit._arrays.dtypes import name_of

    assert name_of(describe(DLPack(torch.zeros(3, dtype=torch.bfloat16))).dtype) == "bfloat16"


def test_the_interface_lends_records_and_refuses_masks(card):
    records = np.zeros(3, np.dtype([("a", "u1"), ("b", "f8")], align=True))
    assert describe(Interface(card, records)).dtype == records.dtype
    with pytest.raises(TypeError, match="masked"):
        describe(Interface(card, records, mask=object()))


def test_borrowed_arrays_are_read_only(card):
    with pytest.raises(ValueError, match="read-only"):
        ik.setitem(DLPack(np.zeros(3)), 0, 1)
    assert card.calls == []


def test_torch_names_its_current_stream(monkeypatch):
    torch = pytest.importorskip("torch")
    streams = {0: 0, 1: 0x70}
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", streams.get, raising=False)
    buffer = describe(torch.zeros(1))
    for device, stream in ("cuda:0", LEGACY), ("cuda:1", 0x70):
        buffer.device = device
        assert driver.stream_of(buffer) == stream


def test_only_a_lack_of_memory_is_a_memory_error(monkeypatch):
    torch = pytest.importorskip("torch")
    buffer = describe(torch.zeros(1))
    buffer.device = "cuda:0"
    for raised, seen in (torch.cuda.OutOfMemoryError, MemoryError), (RuntimeError, RuntimeError):
        monkeypatch.setattr(torch, "empty", Mock(side_effect=raised))
        with pytest.raises(seen):
            buffer.empty((3,))


@needs_numba_cuda
def test_a_driver_error_is_named():
    from cuda.bindings.driver import CUresult

    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE"):
        driver._checked((CUresult.CUDA_ERROR_INVALID_VALUE, None))


def test_without_the_extra_the_error_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    array = SimpleNamespace(__cuda_array_interface__=np.zeros(3).__array_interface__)
    with pytest.raises(ImportError, match=r'pip install "indexkit\[cu12\]"'):
        ik.getitem(array, [0])
    # Torch describes its own tensors, so there it is the engine that says so.
    monkeypatch.delitem(sys.modules, "indexkit._cuda", raising=False)
    with pytest.raises(ImportError, match=r'pip install "indexkit\[cu13\]"'):
        importlib.import_module("indexkit._cuda")


def test_segments_keep_a_grouping_for_each_live_partner_and_stream(card):
    values, card.reply = zeros(card, (9, 4)), 0
    ids, first, second = [ik.prepare((9,), zeros(card, 5, "i8")) for _ in range(3)]
    card.reply = 2  # the number of groups

    def sources(gather, stream=0x70):
        """The array that the walk reads, and whether it had to be made."""
        card.cupy.streams[0] = stream
        card.calls.clear()
        ik.segment_reduce(values, ids, gather=gather)
        (walk,) = [launch for launch in card.launches if launch.name == "walk_groups"]
        return walk.words[3], sum(walk.words[3] in run.words for run in card.launches) > 1

    address, is_new = sources(first)
    assert is_new and sources(second)[1] and sources(first, 0x80)[1]
    assert sources(first) == (address, False)
    card.capturing = 0x90
    assert sources(first, 0x90)[1]
    card.capturing = None
    assert sources(first, 0x90)[1]
    (partners,) = [kept for kept in ids._index.memo.values() if hasattr(kept, "keyrefs")]
    del second
    gc.collect()
    assert len(partners) == 1


def test_a_failed_link_names_the_toolkit(card):
    from indexkit._cuda import jit

    with pytest.raises(RuntimeError, match=r"nvJitLink is older than NVVM \(installed: "):
        jit.assemble(".version 99.9\n.target sm_90\n.address_size 64\n", (9, 0))


def test_a_card_newer_than_the_toolkit_is_named(card):
    from indexkit._cuda import jit

    with pytest.raises(RuntimeError, match=r"for sm_990.* card is newer than the toolkit"):
        jit.assemble("", (99, 0))


@pytest.mark.parametrize("changed", ["nvvm", "nvJitLink"])
def test_another_compiler_or_linker_has_another_cache_key(card, monkeypatch, tmp_path, changed):
    from numba.cuda.cudadrv import libs

    from indexkit._cuda import jit

    before, other = jit.toolchain.__wrapped__(), tmp_path / "library"
    other.write_bytes(b"another release")
    if changed == "nvvm":
        monkeypatch.setattr(libs, "get_cudalib", lambda name: other)
    else:
        found = SimpleNamespace(abs_path=other)
        monkeypatch.setattr(jit.pathfinder, "load_nvidia_dynamic_lib", lambda name: found)
    assert jit.toolchain.__wrapped__() != before


@pytest.fixture
def torch_on_card(card, monkeypatch):
    """Torch, whose host tensors claim to be on the first card."""
    torch = pytest.importorskip("torch")
    from indexkit._arrays import torch as tensors
    from indexkit._ops import replay

    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch.Tensor, "get_device", lambda tensor: 0, raising=False)
    monkeypatch.setattr(tensors, "_device", lambda name: torch.device("cpu", 0))
    monkeypatch.setattr(tensors, "stream_finder", lambda: card.cupy.streams.get)
    replay._planned.cache_clear()
    yield torch
    replay._planned.cache_clear()


@pytest.mark.parametrize("mode", ["raise", "clip"])
def test_a_repeated_gather_makes_the_same_launch_without_planning(card, torch_on_card, mode):
    from indexkit._cuda import engine

    def gather(x, index, stream=0x70):
        card.cupy.streams[0] = stream
        card.calls.clear()
        with patch.object(engine, "schedule", wraps=engine.schedule) as general:
            result = ik.getitem(x, index, mode=mode)
        (launch,) = card.launches
        assert launch.words[:3] == (x.data_ptr(), result.data_ptr(), index.data_ptr())
        assert (launch.stream, result.shape, result.dtype) == (stream, (5, 4), x.dtype)
        return general.called, launch.handle, launch.words[4:], card.steps

    flat, index = torch_on_card.zeros(41), torch_on_card.zeros(5, dtype=int)
    x = flat[:36].view(9, 4)
    planned, *first = gather(x, index)
    assert planned and gather(x.clone(), index.clone()) == (False, *first)
    for other in flat[1:37].view(9, 4), x.T.contiguous().T, x.double(), x[:8]:
        assert gather(other, index)[0]
    assert gather(x, index.int())[0] and gather(x, index, 0x80)[0]
    if mode == "raise":
        card.reply, index[2] = 1, 9
        with pytest.raises(IndexError, match="index 9"):
            ik.getitem(x, index)
    held = weakref.ref(x)
    del x
    gc.collect()
    assert held() is None


@pytest.mark.parametrize("kind", ["cupy", "interface", "dlpack", "swapped"])
def test_autograd_copies_another_library_s_operands_on_the_card(card, torch_on_card, kind):
    card.cupy.streams[0] = 0x70

    def lend(array):
        if kind == "swapped":
            array = array.astype(array.dtype.newbyteorder())
        if kind == "interface":
            return Interface(card, array, stream=0x80)
        return DLPack(array) if kind == "dlpack" else card.cupy.ndarray(array)

    x = torch_on_card.zeros(9, requires_grad=True)
    index, value = lend(np.zeros(4, int)), lend(np.zeros(4, "f4"))
    written = ik.accumulate(x.clone(), index, value, mode="clip")
    total = ik.getitem(written, index, mode="clip").sum()
    assert sum(describe(index).address in launch.words for launch in card.launches) == 2
    card.calls, forward = [], card.steps
    total.backward()
    # The caller may have changed it by now.
    assert not any(describe(index).address in launch.words for launch in card.launches)
    assert not {"wait", "copy"} & {*forward, *card.steps}


def test_a_trace_holds_the_elements_of_another_library_s_index(card, torch_on_card):
    from torch.fx.experimental.proxy_tensor import make_fx

    from indexkit._torch.keys import tensor_of

    index = describe(card.cupy.ndarray(np.array([3, 1])))
    assert make_fx(lambda: tensor_of(index))()().tolist() == [3, 1]
