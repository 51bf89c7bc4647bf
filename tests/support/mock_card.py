"""Two cards that run nothing: stand-ins for the driver, for `cuda.core` and for CuPy.

They hold the host side to the driver's rules, and record what it asks for.
"""

import contextlib
import ctypes
import importlib.util
import sys
import threading
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from indexkit._arrays import driver, libraries

needs_numba_cuda = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="needs numba-cuda"
)

SUCCESS = (0,)


def context_of(device):
    return 0x1000 + device


class Launch(NamedTuple):
    name: str
    context: int
    stream: int
    blocks: int
    threads: int
    words: tuple
    handle: object


class MockDriver:
    """`calls` lists each `Launch`, each ("wait", stream) and each ("follow", stream, leader)."""

    def __init__(self):
        from cuda.bindings import driver as real

        self.real = real
        self.capability = 9, 0
        self.calls = []
        # What kernels will have left in pinned memory after the next wait.
        self.reply = 0
        self.capturing = None
        self.is_idle = True
        self.pinned = []
        self.events = {}
        self.devices = {}
        self.local = threading.local()

    def __getattr__(self, name):
        if name.startswith("cu"):
            raise NotImplementedError(name)
        return getattr(self.real, name)

    @property
    def compute_capability(self):
        return self.capability

    @property
    def contexts(self):
        return vars(self.local).setdefault("contexts", [])

    @property
    def launches(self):
        return [call for call in self.calls if isinstance(call, Launch)]

    @property
    def steps(self):
        return [call[0] for call in self.calls]

    def record(self, *call):
        assert self.contexts, "no context is current"
        self.calls.append(call[0] if len(call) == 1 else call)
        return SUCCESS

    def cuDeviceGet(self, number):
        return 0, number

    def cuDeviceGetAttribute(self, which, device):
        return 0, {75: self.capability[0], 76: self.capability[1]}[int(which)]

    def cuDevicePrimaryCtxRetain(self, device):
        return 0, context_of(device)

    def cuCtxGetCurrent(self):
        return 0, self.contexts[-1] if self.contexts else 0

    def cuCtxGetDevice(self):
        return 0, self.contexts[-1] - context_of(0)

    def cuCtxGetId(self, context):
        return 0, context

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return SUCCESS

    def cuCtxPopCurrent(self):
        return 0, self.contexts.pop()

    def cuPointerGetAttribute(self, which, address):
        return 0, self.devices[address]

    def cuMemHostAlloc(self, size, flags):
        assert self.contexts
        self.pinned.append(ctypes.c_int64())
        return 0, ctypes.addressof(self.pinned[-1])

    def cuStreamIsCapturing(self, stream):
        return 0, stream == self.capturing

    def cuStreamSynchronize(self, stream):
        assert stream != self.capturing
        for word in self.pinned:
            if any(ctypes.addressof(word) in launch.words for launch in self.launches):
                word.value |= self.reply
        return self.record("wait", stream)

    def cuEventCreate(self, flags):
        return 0, object()

    def cuEventRecord(self, event, stream):
        self.events[event] = stream
        return SUCCESS

    def cuEventQuery(self, event):
        return SUCCESS if self.is_idle else (self.real.CUresult.CUDA_ERROR_NOT_READY,)

    def cuEventDestroy(self, event):
        del self.events[event]
        return SUCCESS

    def cuStreamWaitEvent(self, stream, event, flags):
        return self.record("follow", stream, self.events[event])

    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        ctypes.memmove(target, source, size)
        return self.record("copy", stream)

    cuMemcpyDtoHAsync = cuMemcpyHtoDAsync

    def launch(self, stream, configuration, handle, *words):
        # cuda.core passes a Python int as an int64, and any other number at another width.
        assert all(type(word) is int and -(2**63) <= word < 2**63 for word in words), words
        (blocks, *_), (threads, *_) = configuration.grid, configuration.block
        self.record(Launch(handle.name, self.contexts[-1], stream, blocks, threads, words, handle))


def mock_cupy():
    cupy = ModuleType("cupy")
    cupy.device, cupy.streams = 0, {0: 0, 1: 0}

    class ndarray:
        def __init__(self, array, device=0):
            self.host, self.shape, self.strides = array, array.shape, array.strides
            self.dtype = array.dtype
            self.data = SimpleNamespace(ptr=array.ctypes.data, device_id=device)

        def __getitem__(self, index):
            return ndarray(self.host[index], self.data.device_id)

    @contextlib.contextmanager
    def switched_to(device):
        before, cupy.device = cupy.device, device
        yield
        cupy.device = before

    cupy.ndarray = ndarray
    cupy.empty = lambda shape, dtype: ndarray(np.zeros(shape, dtype), cupy.device)
    cupy.cuda = SimpleNamespace(
        Device=switched_to,
        get_current_stream=lambda device: SimpleNamespace(ptr=cupy.streams[device]),
    )
    return cupy


@contextlib.contextmanager
def mock_card(config, load=None):
    """`load(kernel, capability)` gives what a `Launch` keeps as `handle.loaded`."""
    if config.getoption("--device") != "cpu":
        pytest.skip("the mocks must not meet another driver")
    from cuda import core
    from numba.cuda import dispatcher

    from indexkit._cuda import jit, launch

    card, kernels = MockDriver(), []

    def load_kernel(kernel, capability):
        kernels.append(kernel)
        loaded = load and load(kernel, capability)
        return SimpleNamespace(name=kernel.define()[0].__name__, loaded=loaded)

    mock_core = SimpleNamespace(
        launch=card.launch, LaunchConfig=core.LaunchConfig, Stream=SimpleNamespace(from_handle=int)
    )
    card.cupy = mock_cupy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "_api", lambda: card)
        patch.setattr(launch, "core", mock_core)
        # Numba asks this before it compiles a device function.
        patch.setattr(dispatcher, "get_current_device", lambda: card)
        patch.setattr(jit, "load", load_kernel)
        patch.setattr(libraries, "_libraries", libraries._libraries.copy())
        patch.setitem(sys.modules, "cupy", card.cupy)
        try:
            yield card
        finally:
            sys.modules.pop("indexkit._arrays.cupy", None)
            driver._holdings.clear()
            for kernel in kernels:
                kernel.loaded.clear()
            for cached in driver.primary_context, driver.capability, launch._stream_object:
                cached.cache_clear()
