"""What every overload needs."""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

from .._cpu.jit import Kernel
from .._cpu.vectors import I64
from .._frontend.resolve import out_of_bounds


class OutOfBounds(IndexError):
    """Compiled code raises this with three numbers. Formatting there takes seconds to compile."""

    def __str__(self) -> str:
        return str(out_of_bounds(*self.args))


@intrinsic
def keep_alive(typingctx: Any, arrays: Any) -> Any:
    """Numba frees an array after its last use, and an address is no use of it."""
    return types.void(arrays), lambda context, *_: context.get_dummy_value()


def linked(kernels: Sequence[Kernel | None]) -> Any:
    """An intrinsic that links kernels into its caller and gives their addresses, 0 for `None`.

    Unlike `Kernel.address` these hold in any process, so the caller can be cached. Call it as far
    out as possible: each function above it has LLVM optimise the kernels once more.
    """

    def address_of(context: Any, builder: Any, kernel: Kernel | None) -> Any:
        if kernel is None:
            return I64(0)
        (compiled,) = kernel.dispatcher.overloads.values()
        context.add_linking_libs([compiled.library])
        return builder.ptrtoint(context.declare_function(builder.module, compiled.fndesc), I64)

    @intrinsic
    def addresses(typingctx: Any) -> Any:
        def codegen(context: Any, builder: Any, *_: Any) -> Any:
            return cgutils.pack_array(builder, [address_of(context, builder, k) for k in kernels])

        return types.UniTuple(types.int64, len(kernels))(), codegen

    return addresses


def constant_choice(argument: Any, name: str, choices: tuple[str, ...]) -> str:
    """The value of a string argument, which must be known when the caller is compiled."""
    value = getattr(argument, "literal_value", getattr(argument, "value", argument))
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise TypingError(f"inside @njit, {name} must be one of the constant strings {listed}")
    return value


def is_absent(argument: Any) -> bool:
    return argument is None or argument in (types.none, types.Omitted(None))
