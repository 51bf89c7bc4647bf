"""Launches: on the right card, in order on the right stream, and with as few waits as will do."""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cuda import core

from .._arrays import borrowed, driver
from .._arrays.buffer import HOST, Buffer
from . import jit
from .jit import BLOCK, Kernel

# The most that a card takes. Kernels that may need more loop over the grid.
MAX_BLOCKS = 2**31 - 1


def blocks_for(items: int, per_block: int = BLOCK) -> int:
    return -(-items // per_block)


class Queue:
    """Launches on `like`'s card, on its library's current stream."""

    def __init__(self, like: Buffer) -> None:
        self.like, self.stream = like, driver.stream_of(like)
        self.capability = driver.capability(like.device)
        # Whether a launch may still be running.
        self.is_busy = False

    def launch(self, kernel: Kernel, blocks: int, *words: int, threads: int = BLOCK) -> None:
        """The words are the kernel's arguments, flattened: Python ints that fit an int64."""
        handle = kernel.loaded.get(self.capability)
        if handle is None:
            # Of two threads that race to here, both must use the handle that stays alive.
            handle = kernel.loaded.setdefault(self.capability, jit.load(kernel, self.capability))
        self.is_busy = True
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
        self.is_busy = False
        answer = reply.value
        # Not after an exception, when a kernel might still write to it.
        replies.append(reply)
        return answer


@contextlib.contextmanager
def queue_for(like: Buffer, operands: Iterable[Buffer] = ()) -> Iterator[Queue]:
    """Operands that belong to other streams are waited for first, and those streams then wait for
    the launches. None of that makes the host wait.
    """
    queue = Queue(like)
    arrays: list[Any] = [array for array in (like, *operands) if array.device != HOST]
    others = {array.library.stream(array) for array in arrays} - {None, queue.stream}
    # An unknown library may reuse an array's memory as soon as the array is dropped.
    loans = [array.owner for array in arrays if array.library is borrowed]
    with driver.on_device(like.device):
        # A capture cannot depend on work outside it. Whoever replays it must order the two.
        if (others or loans) and driver.is_capturing(queue.stream):
            others, loans = set(), []
        for stream in others:
            driver.follow(queue.stream, stream)
        try:
            yield queue
        finally:
            for stream in others:
                driver.follow(stream, queue.stream)
            # JAX cannot donate an array that is held, so after a wait none is.
            if loans and queue.is_busy:
                driver.keep_until_done(loans, queue.stream)


@functools.lru_cache(maxsize=256)
def _stream_object(handle: int) -> Any:
    return core.Stream.from_handle(handle)


@functools.lru_cache(maxsize=1024)
def _configuration(blocks: int, threads: int) -> Any:
    return core.LaunchConfig(grid=min(blocks, MAX_BLOCKS), block=threads)
