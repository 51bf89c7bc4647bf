"""Launches: on the right card, in order on the right stream, and with as few waits as will do."""

import ctypes
import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np

from .._arrays import borrowed, driver
from .._arrays.buffer import HOST, Buffer, DeviceLibrary
from . import jit, simulated
from .intrinsics import BLOCK
from .jit import Capability, Kernel
from .tracing import SIMULATED

if not SIMULATED:
    from cuda import core

# Kernels that may need more blocks than this loop over the grid. Few keep the simulator quick.
MAX_BLOCKS = 2 if SIMULATED else 2**31 - 1


class Card(NamedTuple):
    context: int
    capability: Capability
    processors: int
    # Host words that kernels can write, and that are not in use.
    replies: list[ctypes.c_int64]


@functools.cache
def card_of(device: str) -> Card:
    if SIMULATED:
        return Card(0, (9, 0), 1, [])
    number = int(device.removeprefix("cuda:"))
    major, minor, processors = [
        driver.attribute(name, number)
        for name in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    ]
    return Card(driver.primary_context(number), (major, minor), processors, [])


def blocks_for(items: int, per_block: int = BLOCK) -> int:
    return -(-items // per_block)


class DeviceQueue:
    """`with Queue(x, operands) as queue` launches on x's card, on its library's current stream.

    Operands that belong to other streams are waited for first, and those streams then wait for
    the launches. None of that makes the host wait.
    """

    __slots__ = ("_foreign", "_is_busy", "_pushed", "card", "like", "stream")

    def __init__(self, like: Buffer, operands: Iterable[Buffer] = ()) -> None:
        library = cast(DeviceLibrary, like.library)
        shares_stream = None if library.STREAM_PER_ARRAY else library
        self.like = like
        self._is_busy = False
        self.card = card_of(like.device)
        self.stream = library.stream(like) or driver.LEGACY_STREAM
        self._foreign: list[Any] = [
            operand
            for operand in (like, *operands)
            if operand.library is not shares_stream and operand.device != HOST
        ]

    def __enter__(self) -> Any:
        self._pushed = driver.enter(self.card.context)
        try:
            # A capture cannot depend on work outside it. Whoever replays it must order the two.
            if self._foreign and self.is_capturing():
                self._foreign = []
            for stream in self._foreign and self._other_streams():
                driver.follow(self.stream, stream)
        except BaseException:
            driver.leave(self._pushed)
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            if self._foreign:
                for stream in self._other_streams():
                    driver.follow(stream, self.stream)
                # An unknown library may reuse an array's memory as soon as the array is dropped.
                # But JAX cannot donate one that is held, so after a wait none is.
                loans = [o.owner for o in self._foreign if self._is_busy and o.library is borrowed]
                driver.keep_until_done(loans, self.stream)
        finally:
            driver.leave(self._pushed)

    def _other_streams(self) -> set[Any]:
        return {operand.library.stream(operand) for operand in self._foreign} - {None, self.stream}

    def launch(self, kernel: Kernel, blocks: int, *arguments: Any, threads: int = BLOCK) -> None:
        """Each argument is a Python int that fits an int64, or a flat tuple of them."""
        words: list[int] = []
        shape: list[int | None] = []
        for argument in arguments:
            if type(argument) is tuple:
                words += argument
                shape.append(len(argument))
            else:
                words.append(argument)
                shape.append(None)
        key = self.card.capability, *shape
        handle = kernel.loaded.get(key)
        if handle is None:
            # Of two threads that race to here, both must use the handle that stays alive.
            loaded = jit.load(kernel, tuple(shape), self.card.capability)
            handle = kernel.loaded.setdefault(key, loaded)
        self._is_busy = True
        core.launch(_stream_object(self.stream), _configuration(blocks, threads), handle, *words)

    def ask(self, enqueue: Callable[[int], object]) -> int:
        """Wait for `enqueue(address)`'s kernels, and give the int64 they left there, else 0."""
        if self.is_capturing():
            raise RuntimeError(
                'mode="raise" and masks wait for the device, which a CUDA graph cannot capture; '
                "use integer indices with another mode"
            )
        try:
            reply = self.card.replies.pop()
        except IndexError:
            reply = ctypes.c_int64.from_address(driver.pinned_word())
        reply.value = 0
        enqueue(ctypes.addressof(reply))
        driver.synchronize(self.stream)
        self._is_busy = False
        answer = reply.value
        # Not after an exception, when a kernel might still write to it.
        self.card.replies.append(reply)
        return answer

    def is_capturing(self) -> bool:
        return driver.is_capturing(self.stream)

    @property
    def order(self) -> object:
        """Equal for two queues only if their launches run one after another."""
        per_thread = self.stream == driver.PER_THREAD_STREAM
        return threading.current_thread() if per_thread else self.stream


@functools.lru_cache(maxsize=256)
def _stream_object(handle: int) -> Any:
    return core.Stream.from_handle(handle)


@functools.lru_cache(maxsize=1024)
def _configuration(blocks: int, threads: int) -> Any:
    return core.LaunchConfig(grid=blocks, block=threads)


class SimulatorQueue(DeviceQueue):
    """Each launch is over when it returns."""

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *error: object) -> None:
        """There is no context to leave."""

    def launch(self, kernel: Kernel, blocks: int, *arguments: Any, threads: int = BLOCK) -> None:
        simulated.launch(kernel.function, blocks, threads, arguments)

    def ask(self, enqueue: Callable[[int], object]) -> int:
        reply = self.like.empty((1,), np.dtype(np.int64))
        word = ctypes.c_int64.from_address(reply.address)
        word.value = 0
        enqueue(reply.address)
        return word.value

    def is_capturing(self) -> bool:
        return False


Queue = SimulatorQueue if SIMULATED else DeviceQueue
