"""Straight-line device code, written once for the compiler and for the simulator.

Everything that a kernel holds is an int64 or a tuple of them; a float is its bits. An `inline`
function is ordinary Python over such values. The simulator calls it with ints. The compiler calls
it with `Value`s, whose operators emit instructions, so its own loops and branches run at compile
time: it may branch on constants and on the lengths of tuples, and uses `select` for the rest.

Python's ints do not wrap. Where a result may overflow, pass it through `intrinsics.keep_bits`.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from llvmlite import ir
from numba import cuda
from numba.cuda import types

SIMULATED = bool(cuda.config.ENABLE_CUDASIM)

I64 = ir.IntType(64)

# A Python int, or a `Value`.
Int = Any
Function = TypeVar("Function", bound=Callable[..., Any])

# Numba's compiler lock lets only one thread trace at a time.
_builders: list[ir.IRBuilder] = []


def builder() -> Any:
    """Where instructions are being emitted."""
    return _builders[-1]


def lift(value: Int) -> Any:
    return value.llvm if isinstance(value, Value) else I64(int(value))


def _arithmetic(instruction: str, reflected: bool = False) -> Callable[[Any, Int], "Value"]:
    def apply(a: Int, b: Int) -> "Value":
        a, b = (b, a) if reflected else (a, b)
        return Value(getattr(builder(), instruction)(lift(a), lift(b)))

    return apply


def _comparison(operator: str) -> Callable[[Any, Int], Any]:
    return lambda a, b: Value(builder().icmp_signed(operator, lift(a), lift(b)))


class Value:
    """An int64 in a kernel that is being compiled. A comparison gives 0 or 1."""

    __slots__ = ("llvm",)

    def __init__(self, llvm: Any) -> None:
        self.llvm = builder().zext(llvm, I64)

    def __bool__(self) -> bool:
        raise TypeError("an inline function cannot branch on a run-time value; use `select`")

    __add__ = __radd__ = _arithmetic("add")
    __mul__ = __rmul__ = _arithmetic("mul")
    __and__ = __rand__ = _arithmetic("and_")
    __or__ = __ror__ = _arithmetic("or_")
    __xor__ = __rxor__ = _arithmetic("xor")
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", reflected=True)
    __lshift__, __rlshift__ = _arithmetic("shl"), _arithmetic("shl", reflected=True)
    __rshift__ = _arithmetic("ashr")
    __lt__, __le__, __eq__ = _comparison("<"), _comparison("<="), _comparison("==")
    __gt__, __ge__, __ne__ = _comparison(">"), _comparison(">="), _comparison("!=")


def type_of(value: Any) -> Any:
    """The Numba type of an integer, a tuple of them, or `None`."""
    if isinstance(value, tuple | list):
        return types.BaseTuple.from_types([type_of(item) for item in value])
    return types.none if value is None else types.int64


def inline(function: Function) -> Function:
    """Let kernels call a function, with positional arguments. It stays plain Python."""
    if SIMULATED:
        return function
    from numba.cuda.extending import infer, lower_builtin
    from numba.cuda.typing.templates import AbstractTemplate, infer_global

    def trace(into: Any, kinds: Any, arguments: Any) -> Any:
        _builders.append(into)
        try:
            return function(*[_unpack(a, kind) for a, kind in zip(arguments, kinds, strict=True)])
        finally:
            _builders.pop()

    @infer
    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Any, keywords: Any) -> Any:
            # The shape of the result is learnt from a trace that is thrown away.
            kinds = [_widened(kind) for kind in arguments]
            draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "draft")
            result = trace(ir.IRBuilder(draft.append_basic_block()), kinds, [None] * len(kinds))
            return type_of(result)(*kinds)

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, into: Any, signature: Any, arguments: Any) -> Any:
        return _pack(context, into, trace(into, signature.args, arguments))

    infer_global(function, types.Function(Template))
    return function


def _widened(kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        return types.BaseTuple.from_types([_widened(item) for item in kind])
    if not isinstance(kind, types.Integer | types.Boolean):
        raise TypeError(f"inline functions take integers and tuples of them, not {kind}")
    return types.int64


def _unpack(llvm: Any, kind: Any) -> Any:
    if not isinstance(kind, types.BaseTuple):
        return Value(I64(0) if llvm is None else llvm)
    items = [None if llvm is None else builder().extract_value(llvm, k) for k in range(len(kind))]
    return tuple(map(_unpack, items, kind))


def _pack(context: Any, into: Any, value: Any) -> Any:
    if isinstance(value, tuple | list):
        return context.make_tuple(into, type_of(value), [_pack(context, into, v) for v in value])
    return context.get_dummy_value() if value is None else lift(value)
