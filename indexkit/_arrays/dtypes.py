"""Element types. Every one is a NumPy dtype; those that NumPy lacks get a placeholder."""

import sys
from functools import lru_cache

import numpy as np
from numpy.typing import DTypeLike

NUMBERS = frozenset(
    ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
HALVES = ("float16", "bfloat16")

_PLACEHOLDER = "torch."


def placeholder(name: str, itemsize: int) -> np.dtype:
    """An opaque dtype that stands for torch's dtype of that name."""
    return np.dtype([(_PLACEHOLDER + name, f"V{itemsize}")])


BFLOAT16 = placeholder("bfloat16", 2)


def as_dtype(dtype: DTypeLike) -> np.dtype:
    """A user's name for a dtype, which may be torch's."""
    if isinstance(dtype, getattr(sys.modules.get("torch"), "dtype", ())):
        dtype = str(dtype).removeprefix("torch.")
    return BFLOAT16 if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)


def is_placeholder(dtype: np.dtype) -> bool:
    return bool(dtype.names and dtype.names[0].startswith(_PLACEHOLDER))


@lru_cache(maxsize=256)
def name_of(dtype: np.dtype) -> str:
    """A name without byte order, the same for torch's bfloat16 and that of ml_dtypes."""
    if dtype.names and is_placeholder(dtype):
        return dtype.names[0].removeprefix(_PLACEHOLDER)
    return dtype.name


def same_bytes(a: np.dtype, b: np.dtype) -> bool:
    """Whether copying bytes converts `a` to `b`."""
    if a is b or a == b:
        return True
    return is_placeholder(a) != is_placeholder(b) and name_of(a) == name_of(b)


@lru_cache(maxsize=256)
def promote(a: np.dtype, b: np.dtype) -> np.dtype:
    """The native dtype in which a ufunc combines two numbers."""
    names = {name_of(a), name_of(b)}
    if "bfloat16" in names and names <= {"bfloat16", "bool", "int8", "uint8"}:
        return BFLOAT16
    return np.result_type(*["float32" if name == "bfloat16" else name for name in names])


def inexact(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64) if dtype.kind in "biu" else promote(dtype, dtype)


def widened(dtype: np.dtype) -> np.dtype:
    """The native dtype in which numbers of this one are summed: float32 for a half type."""
    return np.dtype(np.float32) if name_of(dtype) in HALVES else promote(dtype, dtype)


def check_arithmetic(dtype: np.dtype, role: str) -> None:
    if name_of(dtype) not in NUMBERS:
        shown = name_of(dtype) if is_placeholder(dtype) else dtype
        raise TypeError(
            f"{role} has dtype {shown}; arithmetic takes bool, integers, "
            "float16, bfloat16, float32, float64, complex64 and complex128"
        )


def check_kind(name: str, kinds: str, dtype: np.dtype) -> None:
    """That the op of this name takes the dtype."""
    kind = "f" if dtype.kind == "V" else dtype.kind  # bfloat16
    if kind not in kinds:
        reason = f"the dtype is {name_of(dtype)}"
        if kind == "c" and "f" in kinds:
            reason = "it needs real numbers, and complex numbers have no order"
        raise TypeError(f"{name!r} is not supported: {reason}")


@lru_cache(maxsize=256)
def field_spans(dtype: np.dtype) -> tuple[tuple[int, int], ...]:
    """The (offset, size) spans of an element that hold data.

    A view of some fields of a record has gaps, where the other fields live.
    """
    if dtype.subdtype:
        base = dtype.subdtype[0]
        parts = [(base, start) for start in range(0, dtype.itemsize, base.itemsize or 1)]
    elif dtype.fields is not None:
        parts = [(field[0], field[1]) for field in dtype.fields.values()]
    else:
        return ((0, dtype.itemsize),)
    spans: list[tuple[int, int]] = []
    for start, size in sorted((at + o, n) for part, at in parts for o, n in field_spans(part)):
        if spans and start <= sum(spans[-1]):
            previous, length = spans.pop()
            start, size = previous, max(length, start + size - previous)
        spans.append((start, size))
    return tuple(spans)
