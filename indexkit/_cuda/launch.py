"""Launches: on the right card, in order on the right stream, and with as few waits as will do."""

import ctypes
import functools
from collections.abc import Callable, Iterable
from typing import Any, cast

from cuda import core

from .._arrays import borrowed, driver
from .._arrays.buffer import HOST, Buffer, DeviceLibrary
from . import jit
from .jit import BLOCK, Kernel

# The most that a card takes. Kernels that may need more loop over the grid.
MAX_BLOCKS = 2**31 - 1


def blocks_for(items: int, per_block: int = BLOCK) -> int:
    return -(-items // per_block)


class Queue:
    """`with Queue(x, operands) as queue` launches on x's card, on its library's current stream.

    Operands that belong to other streams are waited for first, and those streams then wait for
    the launches. None of that makes the host wait.
    """

    __slots__ = ("_foreign", "_is_busy", "_pushed", "capability", "like", "stream")

    def __init__(self, like: Buffer, operands: Iterable[Buffer] = ()) -> None:
        library = cast(DeviceLibrary, like.library)
        shares_stream = None if library.STREAM_PER_ARRAY else library
        self.like = like
        self._is_busy = False
        self.capability = driver.capability(like.device)
        self.stream = library.stream(like) or driver.LEGACY_STREAM
        self._foreign: list[Any] = [
            operand
            for operand in (like, *operands)
            if operand.library is not shares_stream and operand.device != HOST
        ]

    def __enter__(self) -> "Queue":
        self._pushed = driver.enter(driver.primary_context(self.like.device))
        try:
            # A capture cannot depend on work outside it. Whoever replays it must order the two.
            if self._foreign and driver.is_capturing(self.stream):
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

    def launch(self, kernel: Kernel, blocks: int, *words: int, threads: int = BLOCK) -> None:
        """The words are the kernel's arguments, flattened: Python ints that fit an int64."""
        capability = self.capability
        handle = kernel.loaded.get(capability)
        if handle is None:
            # Of two threads that race to here, both must use the handle that stays alive.
            handle = kernel.loaded.setdefault(capability, jit.load(kernel, capability))
        self._is_busy = True
        core.launch(_stream_object(self.stream), _configuration(blocks, threads), handle, *words)

    def ask(self, enqueue: Callable[[int], object]) -> int:
        """Wait for `enqueue(address)`'s kernels, and give the int64 they left there, else 0."""
        if driver.is_capturing(self.stream):
            raise RuntimeError(
                'mode="raise" and masks wait for the device, which a CUDA graph cannot capture; '
                "use integer indices with another mode"
            )
        replies = driver.holdings().replies
        try:
            reply = replies.pop()
        except IndexError:
            reply = driver.pinned_word()
        reply.value = 0
        enqueue(ctypes.addressof(reply))
        driver.synchronize(self.stream)
        self._is_busy = False
        answer = reply.value
        # Not after an exception, when a kernel might still write to it.
        replies.append(reply)
        return answer


@functools.lru_cache(maxsize=256)
def _stream_object(handle: int) -> Any:
    return core.Stream.from_handle(handle)


@functools.lru_cache(maxsize=1024)
def _configuration(blocks: int, threads: int) -> Any:
    return core.LaunchConfig(grid=min(blocks, MAX_BLOCKS), block=threads)
