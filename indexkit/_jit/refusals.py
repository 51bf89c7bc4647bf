"""What a kernel reports when it refuses a call: a reason, and three numbers."""

from .._cpu.compiler import helper
from .._cpu.emit.intrinsics import words
from .._frontend.resolve import out_of_bounds
from .._lowering.bounds import INDEX_CHANGED, MASK_CHANGED

REPORT_WORDS = 4
(
    BAD_INDEX,
    BAD_UNSIGNED_INDEX,
    CHANGED_INDEX,
    INDEX_SHAPES,
    MASK_SHAPE,
    VALUE_SHAPE,
    SOURCE_COUNT,
    WEIGHT_COUNT,
    NO_MEMORY,
    CHANGED_MASK,
    BAD_OFFSET,
    WEIGHT_SHAPE,
) = range(1, 13)

_ERRORS = {
    CHANGED_INDEX: (IndexError, INDEX_CHANGED),
    CHANGED_MASK: (RuntimeError, MASK_CHANGED),
    INDEX_SHAPES: (
        IndexError,
        "shape mismatch: indexing arrays could not be broadcast together: extents {} and {} meet",
    ),
    MASK_SHAPE: (
        IndexError,
        "boolean index did not match indexed array along axis {}; size of axis is {} but size of "
        "corresponding boolean axis is {}",
    ),
    VALUE_SHAPE: (
        ValueError,
        "the value could not be broadcast to the selection: its axis {} has extent {}",
    ),
    SOURCE_COUNT: (ValueError, "gather, or else values, has {} entries, but segment_ids has {}"),
    WEIGHT_COUNT: (ValueError, "weights has {} entries, but segment_ids has {}"),
    WEIGHT_SHAPE: (ValueError, "axis {} of weights has extent {}, but that of the terms has {}"),
    BAD_OFFSET: (
        ValueError,
        "offsets[{}] is {}, but offsets must not decrease, and must lie within the {} edges",
    ),
    NO_MEMORY: (MemoryError, "unable to allocate scratch memory"),
}


def error_for(reason: int, *numbers: int) -> Exception:
    if reason in (BAD_INDEX, BAD_UNSIGNED_INDEX):
        value, axis, size = numbers
        return out_of_bounds(value if reason == BAD_INDEX else value % 2**64, axis, size)
    kind, message = _ERRORS[reason]
    return kind(message.format(*numbers))


@helper
def refuse(report_at: int, reason: int, a: int, b: int, c: int) -> int:
    report = words(report_at)
    report[0], report[1], report[2], report[3] = reason, a, b, c
    return reason
