"""Let Python run its signal handlers from inside a kernel, and pass on what they raise."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .intrinsics import Context, Intrinsic, Signature, emit_on_stack
from .scalars import Word
from .vectors import I32, I64, Builder, Value, call_llvm

# C11's clock. Python's own needs the GIL, or is private.
_CLOCK = "_timespec64_get" if os.name == "nt" else "timespec_get"
_TIME_UTC = 1


def nanoseconds(builder: Builder) -> Word:
    time = builder.inttoptr(emit_on_stack(builder, [I64(0), I64(0)]), I64.as_pointer())
    call_llvm(builder, _CLOCK, I32, time, I32(_TIME_UTC))
    seconds, rest = builder.load(time), builder.load(builder.gep(time, [I32(1)]))
    return Word(builder, seconds) * 10**9 + Word(builder, rest)


def a_handler_raises(builder: Builder) -> Word:
    """Run the handlers of any pending signals. An exception stays set, for `reraise`."""
    gil = call_llvm(builder, "PyGILState_Ensure", I32)
    status = call_llvm(builder, "PyErr_CheckSignals", I32)
    call_llvm(builder, "PyGILState_Release", ir.VoidType(), gil)
    return Word(builder, builder.sext(status, I64))


@intrinsic
def reraise(typingctx: Context, condition: Any) -> Intrinsic:
    """If the condition holds, return to Python with the exception that is set."""

    def codegen(context: Context, builder: Builder, signature: Signature, args: Any) -> Value:
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, args[0])):
            context.call_conv.return_exc(builder)
        return context.get_dummy_value()

    return types.void(types.int64), codegen
