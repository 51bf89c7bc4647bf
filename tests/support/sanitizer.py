"""Memory and race checks for simulated kernels, after the manner of compute-sanitizer.

An access must lie inside a device array that is still alive. Two threads of one launch may touch
the same byte only if both read it, both are atomic, or a barrier that holds both lies between.
Writes of global memory may also compete, which `deterministic=False` allows; `strict` allows
that only if they store the same bytes.
"""

import contextlib
import threading
import weakref
from collections import Counter, defaultdict
from typing import NamedTuple

from indexkit._arrays import simulator
from indexkit._arrays.buffer import byte_span
from indexkit._cuda import simulated


class Access(NamedTuple):
    event: str
    block: int
    thread: int
    # The barriers that the thread had passed.
    block_syncs: int
    warp_syncs: int
    byte: int

    def is_ordered_with(self, other):
        if self.block != other.block:
            return False
        if self.thread == other.thread or self.block_syncs != other.block_syncs:
            return True
        same_warp = self.thread // simulated.WARP == other.thread // simulated.WARP
        return same_warp and self.warp_syncs != other.warp_syncs


class Sanitizer:
    def __init__(self):
        self.is_strict = False
        self.arrays = {}
        self.lock = threading.Lock()
        self.start_launch()

    def start_launch(self):
        self.spans = set(self.arrays.copy().values())
        self.syncs = Counter()
        self.history = defaultdict(set)

    def register(self, buffer):
        array = buffer.owner._ary
        low, high = byte_span(array.shape, array.strides, array.itemsize)
        if id(array) not in self.arrays:
            weakref.finalize(array, self.arrays.pop, id(array), None)
        self.arrays[id(array)] = buffer.address + low, buffer.address + high
        return buffer

    def observe(self, event, array=None, address=0, data=b""):
        if event == "launch":
            self.start_launch()
            return
        who = simulated.block_number(), simulated.thread_number()
        if event.startswith("sync"):
            self.syncs[who, event] += 1
            return
        end = address + len(data)
        if array is None and not any(low <= address and end <= high for low, high in self.spans):
            raise AssertionError(f"{event} of {len(data)} bytes at {address:#x}, outside any array")
        passed = self.syncs[who, "sync_block"], self.syncs[who, "sync_warp"]
        with self.lock:
            for at, byte in enumerate(data, address):
                access = Access(event, *who, *passed, byte)
                seen = self.history[array, array and who[0], at]
                for earlier in seen:
                    if self.conflict(earlier, access, array) and not access.is_ordered_with(
                        earlier
                    ):
                        raise AssertionError(
                            f"race on {array or 'global memory'}: {earlier}, {access}"
                        )
                seen.add(access)

    def conflict(self, a, b, array):
        if a.event != b.event:
            return True
        return a.event == "write" and (array is not None or (self.is_strict and a.byte != b.byte))


_sanitizer = Sanitizer()


def install():
    describe = simulator.describe
    simulator.describe = lambda array: _sanitizer.register(describe(array))
    empty = simulator.empty

    def poisoned_empty(shape, dtype, like):
        buffer = empty(shape, dtype, like)
        if 0 < buffer.owner.nbytes < 2**24:
            buffer.owner._ary.reshape(-1).view("u1")[...] = 0xA5
        return buffer

    simulator.empty = poisoned_empty
    simulated.observe = _sanitizer.observe


@contextlib.contextmanager
def strict():
    _sanitizer.is_strict = True
    try:
        yield
    finally:
        _sanitizer.is_strict = False
