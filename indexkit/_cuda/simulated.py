"""What the intrinsics mean, in Python, for Numba's simulator. Device memory is host memory."""

import ctypes
import operator
import sys
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

WARP = 4
# The simulator polls its threads in a busy loop, which would hold the GIL for 5 ms at each barrier.
_SWITCH_SECONDS = 5e-5

_TYPES = {"f16": "f2", "f32": "f4", "f64": "f8", "s64": "i8", "u32": "u4", "u64": "u8"}
_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}

_launching = threading.Lock()
_atomic = threading.Lock()
# The running launch's shared arrays and warps, by block.
_blocks: dict[tuple[int, Any], Any] = {}


def launch(function: Callable[..., None], blocks: int, threads: int, arguments: Any) -> None:
    with _launching:
        interval = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)
        try:
            observe("launch")
            cuda.jit(function)[blocks, threads](*arguments)
        finally:
            sys.setswitchinterval(interval)
            _blocks.clear()


def observe(event: str, array: str | None = None, address: int = 0, data: bytes = b"") -> None:
    """Told of each launch, barrier and access, for a checker to replace.

    `array` names shared memory. `data` is what a write stores, and as many zeros for the rest.
    """


def _thread() -> Any:
    return threading.current_thread()


def thread_number() -> int:
    return int(_thread().threadIdx.x)


def block_number() -> int:
    return int(_thread().blockIdx.x)


def block_count() -> int:
    return int(_thread()._manager._grid_dim[0])


def sync_block() -> None:
    _thread().syncthreads()
    observe("sync_block")


def advance(position: int, step: int) -> int:
    return position + step


def _exchange(value: int) -> list[int]:
    """The values of all the lanes of this warp."""
    warp, lane = divmod(thread_number(), WARP)
    name = block_number(), warp
    if name not in _blocks:
        _blocks.setdefault(name, (threading.Barrier(WARP), [[] for _ in range(WARP)]))
    barrier, sent = _blocks[name]
    sent[lane].append(value)
    barrier.wait()
    return [values[len(sent[lane]) - 1] for values in sent]


def sync_warp() -> None:
    _exchange(0)
    observe("sync_warp")


def ballot(flag: int) -> int:
    return sum(bool(vote) << lane for lane, vote in enumerate(_exchange(flag)))


def shuffle_up(value: int, distance: int) -> int:
    lane = thread_number() % WARP
    return _exchange(value)[lane - distance if lane >= distance else lane]


def select(condition: int, chosen: int, otherwise: int) -> int:
    return chosen if condition else otherwise


def below(a: int, b: int) -> int:
    return a % 2**64 < b % 2**64


def keep_bits(value: int, bits: int, signed: bool = False) -> int:
    value %= 1 << bits
    return value - (value >> (bits - 1) << bits) if signed or bits == 64 else value


def popcount(word: int) -> int:
    return (word % 2**32).bit_count()


def multiply_high(a: int, b: int) -> int:
    return keep_bits((a % 2**64) * (b % 2**64) >> 64, 64)


def modulo(value: int, size: int, signed: bool, when: int) -> int:
    return (value if signed else value % 2**64) % size if when else 0


def _number(bits: int, kind: str) -> Any:
    return np.frombuffer(_to_bytes((bits,), int(kind[1:]) // 8), _TYPES[kind])[0]


def _bits(number: Any) -> int:
    return _from_bytes(number.tobytes(), number.itemsize)[0]


def float_arithmetic(op: str, kind: str, a: int, b: int) -> int:
    with np.errstate(all="ignore"):
        return _bits(_ARITHMETIC[op](_number(a, kind), _number(b, kind)))


def float_compare(comparison: str, kind: str, a: int, b: int) -> int:
    compare = operator.lt if comparison == "<" else operator.eq
    return bool(compare(_number(a, kind), _number(b, kind)))


def cast(value: int, source: str, target: str) -> int:
    with np.errstate(all="ignore"):
        return _bits(_number(value, source).astype(_TYPES[target]))


def _to_bytes(parts: tuple[int, ...], size: int) -> bytes:
    return b"".join([(part % 256**size).to_bytes(size, "little") for part in parts])


def _from_bytes(data: bytes, size: int) -> tuple[int, ...]:
    chunks = [data[k : k + size] for k in range(0, len(data), size)]
    return tuple([int.from_bytes(chunk, "little", signed=size == 8) for chunk in chunks])


def _access(event: str, address: int, data: bytes, align: int) -> None:
    if address % align:
        raise RuntimeError(f"misaligned address {address:#x} for a word aligned to {align}")
    observe(event, None, address, data)


def load(address: int, size: int, parts: int, align: int, when: int = True) -> tuple[int, ...]:
    if not when:
        return (0,) * parts
    _access("read", address, bytes(size * parts), align)
    return _from_bytes(ctypes.string_at(address, size * parts), size)


def store(address: int, size: int, parts: tuple[int, ...], align: int, when: int = True) -> None:
    if when:
        data = _to_bytes(parts, size)
        _access("write", address, data, align)
        ctypes.memmove(address, data, len(data))


def _shared(event: str, array: Any, position: int) -> dict[int, tuple[int, ...]]:
    if not 0 <= position < array.length:
        raise RuntimeError(f"position {position} is outside {array}")
    observe(event, array.name, position, bytes(1))
    return _blocks.setdefault((block_number(), array.name), {})


def load_shared(array: Any, position: int, when: int = True) -> tuple[int, ...]:
    """Raises `KeyError` for an element that was never written."""
    return _shared("read", array, position)[position] if when else (0,) * array.parts


def store_shared(array: Any, position: int, parts: tuple[int, ...], when: int = True) -> None:
    if when:
        kept = tuple([keep_bits(part, array.size * 8) for part in parts])
        _shared("write", array, position)[position] = kept


def increment_shared(array: Any, position: int, when: int = True) -> None:
    if when:
        with _atomic:
            memory = _shared("atomic", array, position)
            memory[position] = (memory[position][0] + 1,)


def atomic_update(address: int, size: int, change: Callable[[int], int], when: int = True) -> int:
    if not when:
        return 0
    with _atomic:
        _access("atomic", address, bytes(size), size)
        (old,) = _from_bytes(ctypes.string_at(address, size), size)
        ctypes.memmove(address, _to_bytes((change(old),), size), size)
    return old


def take_ticket(address: int, when: int = True) -> int:
    return atomic_update(address, 8, lambda old: old + 1, when)


def atomic_add(address: int, kind: str, parts: tuple[int, ...], when: int = True) -> None:
    size = int(kind[1:]) // 8
    if when:
        _access("atomic", address, bytes(size * len(parts)), size * len(parts))
        for k, part in enumerate(parts):
            atomic_update(address + k * size, size, _adder(kind, part))


def _adder(kind: str, amount: int) -> Callable[[int], int]:
    def flushed(bits: int) -> int:
        return bits & 0x80000000 if kind == "f32" and not bits & 0x7F800000 else bits

    if kind[0] != "f":
        return lambda old: old + amount
    return lambda old: flushed(float_arithmetic("add", kind, flushed(old), flushed(amount)))
