"""The few CUDA driver calls that array libraries and the engine share."""

import contextlib
import ctypes
import functools
import importlib.util
import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from . import numpy as host
from .buffer import HOST, Buffer, DeviceLibrary, Ints, byte_span

# The handles of the default streams, as the driver and the CUDA array interface number them.
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
OUT_OF_MEMORY = 2  # an error code

Made = TypeVar("Made")


class Holdings(NamedTuple):
    """What a reset of the card destroys. The context then has the same handle, but a new id."""

    context_id: int
    # (event, arrays that the card uses until it has happened)
    kept: deque[tuple[Any, object]]
    # Host words that kernels can write, and that are not in use.
    replies: list[ctypes.c_int64]


_holdings: dict[int, Holdings] = {}
_keeping = threading.Lock()


def require_extra() -> None:
    if importlib.util.find_spec("numba_cuda") is None:
        raise ImportError(
            'CUDA arrays need numba-cuda: run `pip install "indexkit[cu12]"` for CUDA 12, '
            'or `pip install "indexkit[cu13]"` for CUDA 13'
        )


@functools.cache
def _api() -> Any:
    require_extra()
    from cuda.bindings import driver

    _checked(driver.cuInit(0))
    return driver


def _checked(outcome: tuple[Any, ...]) -> Any:
    if outcome[0]:
        raise RuntimeError(f"the CUDA driver reported {outcome[0].name}")
    return outcome[-1]


def _handle(device: str) -> Any:
    return _checked(_api().cuDeviceGet(int(device.removeprefix("cuda:"))))


@functools.cache
def capability(device: str) -> Ints:
    api, card = _api(), _handle(device)
    major = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
    minor = api.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    return tuple([_checked(api.cuDeviceGetAttribute(part, card)) for part in (major, minor)])


@functools.cache
def primary_context(device: str) -> int:
    """The context that every array library uses. It is retained for good."""
    return int(_checked(_api().cuDevicePrimaryCtxRetain(_handle(device))))


@contextlib.contextmanager
def on_device(device: str) -> Iterator[None]:
    """Make the card's context current, and then put the caller's back."""
    api, context = _api(), primary_context(device)
    current = int(_checked(api.cuCtxGetCurrent()))
    if current != context:
        _checked(api.cuCtxPushCurrent(context))
    try:
        yield
    finally:
        # A thread that had none keeps the first card's, as it would after any call of the runtime.
        # Numba frees its arrays later, and makes no context current for that.
        if current != context and (current or device != "cuda:0"):
            _checked(api.cuCtxPopCurrent())


def device_of(address: int) -> str:
    """The device that holds an address. An empty array has none, and gets the current device."""
    api = _api()
    if address:
        ordinal = api.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        return f"cuda:{int(_checked(api.cuPointerGetAttribute(ordinal, address)))}"
    has_context = int(_checked(api.cuCtxGetCurrent()))
    return f"cuda:{int(_checked(api.cuCtxGetDevice())) if has_context else 0}"


def stream_of(buffer: Buffer) -> int:
    return cast(DeviceLibrary, buffer.library).stream(buffer) or LEGACY_STREAM


def synchronize(stream: int) -> None:
    _checked(_api().cuStreamSynchronize(stream))
    keep_until_done([], stream)


def is_capturing(stream: int) -> bool:
    """Whether the stream's work goes into a CUDA graph. The default stream's never does."""
    return stream > LEGACY_STREAM and bool(_checked(_api().cuStreamIsCapturing(stream)))


def remembered(memo: dict[Any, Any], name: object, like: Buffer, make: Callable[[], Made]) -> Made:
    """What `make` enqueues on `like`'s device, kept for later calls.

    Each stream has its own, since another might read it before it is ready. What is captured has
    not run, and may never, so that is not kept.
    """
    order: object = None
    keeps = True
    if like.device != HOST:
        stream = stream_of(like)
        with on_device(like.device):
            keeps = not is_capturing(stream)
        order = threading.current_thread() if stream == PER_THREAD_STREAM else stream
    if (name, order) in memo:
        return memo[name, order]
    made = make()
    return memo.setdefault((name, order), made) if keeps and made is not None else made


def _event_on(stream: int) -> Any:
    event = _checked(_api().cuEventCreate(int(_api().CUevent_flags.CU_EVENT_DISABLE_TIMING)))
    _checked(_api().cuEventRecord(event, stream))
    return event


def follow(stream: int, leader: int) -> None:
    """Make a stream's later work wait for what another has been given so far."""
    event = _event_on(leader)
    _checked(_api().cuStreamWaitEvent(stream, event, 0))
    _checked(_api().cuEventDestroy(event))


def holdings() -> Holdings:
    """Those of the current context, since `numba.cuda.close()` or the like last reset it."""
    context = int(_checked(_api().cuCtxGetCurrent()))
    context_id = _checked(_api().cuCtxGetId(context))
    with _keeping:
        if context not in _holdings or _holdings[context].context_id != context_id:
            _holdings[context] = Holdings(context_id, deque(), [])
        return _holdings[context]


def keep_until_done(arrays: list[Any], stream: int) -> None:
    """Hold arrays until the stream's work so far is over, and a later call finds that out."""
    kept = holdings().kept
    with _keeping:
        while kept and not _api().cuEventQuery(kept[0][0])[0]:
            _checked(_api().cuEventDestroy(kept.popleft()[0]))
        if arrays:
            kept.append((_event_on(stream), arrays))


def pinned_word() -> ctypes.c_int64:
    """Host memory that kernels can reach at the same address. Only a reset frees it."""
    flags = _api().CU_MEMHOSTALLOC_PORTABLE | _api().CU_MEMHOSTALLOC_DEVICEMAP
    return ctypes.c_int64.from_address(int(_checked(_api().cuMemHostAlloc(8, flags))))


def upload(array: np.ndarray, like: Buffer) -> Buffer:
    """Copy a host array into a new one from `like`'s library, in order on its stream."""
    # The driver may read the source after this call, when the caller is free to change the array.
    source = np.array(array, order="C")
    if source.dtype.isnative:
        result = like.empty(source.shape, source.dtype)
    else:  # which not every library allocates
        memory = like.empty((source.nbytes,), np.dtype(np.uint8))
        result = memory.restride(source.shape, source.strides, dtype=source.dtype)
    if source.nbytes:
        stream = stream_of(like)
        with on_device(like.device):
            if is_capturing(stream):
                raise RuntimeError("a CUDA graph cannot capture host arrays; move them first")
            at = host.address_of(source)
            _checked(_api().cuMemcpyHtoDAsync(result.address, at, source.nbytes, stream))
            keep_until_done([source], stream)
    return result


def download(buffer: Buffer) -> np.ndarray:
    """Copy all the bytes that a buffer spans, and lay its strides over them."""
    low, high = byte_span(buffer.shape, buffer.strides, buffer.dtype.itemsize)
    memory = host.describe(np.empty(high - low, np.uint8))
    if high > low:
        stream = stream_of(buffer)
        with on_device(buffer.device):
            at = buffer.address + low
            _checked(_api().cuMemcpyDtoHAsync(memory.address, at, high - low, stream))
            synchronize(stream)
    return host.download(memory.restride(buffer.shape, buffer.strides, -low, buffer.dtype))
