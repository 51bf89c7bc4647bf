"""Machine-level operations for `inline` functions. Each has a twin of its name in `simulated`.

Addresses are integers, and `when` makes an access conditional. A number narrower than 64 bits is
held zero-extended. Number types have PTX's names: "f32", "s64", "u64". Those operations that are
marked `inline` may be called from a kernel's own body too.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from llvmlite import ir

from . import simulated
from .tracing import I64, SIMULATED, Function, Int, Value, builder, inline, lift

# Every kernel runs in blocks of this many threads. The simulator's are tiny, since each of its
# threads is a real one, and so that small tests cross the boundaries of warps and blocks.
WARP, BLOCK = (simulated.WARP, 8) if SIMULATED else (32, 256)
WARPS = BLOCK // WARP

Parts = tuple[Int, ...]

_GLOBAL, _SHARED = 1, 3  # address spaces
_REGISTERS = {16: "h", 32: "r", 64: "l"}


class Shared(NamedTuple):
    """An array in a block's shared memory. Arrays of one name are the same array."""

    name: str
    length: int
    size: int  # of each part
    parts: int = 1


def _twinned(function: Function) -> Function:
    return getattr(simulated, function.__name__) if SIMULATED else function


def _narrow(value: Int, bits: int) -> Any:
    return builder().trunc(lift(value), ir.IntType(bits))


def _is_true(value: Int) -> Any:
    return builder().icmp_signed("!=", lift(value), I64(0))


def _ptx(text: str, bits: int, *operands: tuple[Int, int], effect: bool = False) -> Int:
    """One instruction, on (value, bits) operands. Its result has `bits` bits, or none if 0."""
    constraints = ["=" + _REGISTERS[bits]] if bits else []
    constraints += [_REGISTERS[width] for _, width in operands] + ["~{memory}"] * effect
    values = [_narrow(*operand) for operand in operands]
    kind = ir.FunctionType(ir.IntType(bits) if bits else ir.VoidType(), [v.type for v in values])
    result = builder().asm(kind, text, ",".join(constraints), values, side_effect=effect)
    return Value(result) if bits else None


def _nvvm(name: str, result: Any, *arguments: Any, convergent: bool = False) -> Any:
    module, name = builder().module, f"llvm.nvvm.{name}"
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(result, [a.type for a in arguments]), name)
        if convergent:
            function.attributes.add("convergent")
    return builder().call(module.globals[name], arguments)


@contextlib.contextmanager
def _only(when: Int) -> Iterator[None]:
    with contextlib.nullcontext() if when is True else builder().if_then(_is_true(when)):
        yield


def _or_zeros(when: Int, emit: Callable[[], Parts]) -> Parts:
    if when is True:
        return emit()
    before = builder().block
    with _only(when):
        parts, inside = emit(), builder().block
    merged = [builder().phi(I64) for _ in parts]
    for phi, part in zip(merged, parts, strict=True):
        phi.add_incoming(I64(0), before)
        phi.add_incoming(part.llvm, inside)
    return tuple(map(Value, merged))


@inline
@_twinned
def thread_number() -> Int:
    """Within the block."""
    return Value(_nvvm("read.ptx.sreg.tid.x", ir.IntType(32)))


@inline
@_twinned
def block_number() -> Int:
    return Value(_nvvm("read.ptx.sreg.ctaid.x", ir.IntType(32)))


@inline
@_twinned
def block_count() -> Int:
    return Value(_nvvm("read.ptx.sreg.nctaid.x", ir.IntType(32)))


@inline
@_twinned
def sync_block() -> None:
    _nvvm("barrier0", ir.VoidType(), convergent=True)


@inline
@_twinned
def advance(position: Int, step: Int) -> Int:
    """Their sum, for a loop whose step is no constant. The compiler would divide, to unroll it."""
    return _ptx("add.s64 $0, $1, $2;", 64, (position, 64), (step, 64))


# Every thread of a warp must reach each of the next three together.
@_twinned
def sync_warp() -> None:
    _nvvm("bar.warp.sync", ir.VoidType(), ir.IntType(32)(-1), convergent=True)


@_twinned
def ballot(flag: Int) -> Int:
    """One bit for each lane of the warp, set if its flag is."""
    word = ir.IntType(32)
    result = ir.LiteralStructType([word, ir.IntType(1)])
    ballot_mode = word(3)
    vote = _nvvm("vote.sync", result, word(-1), ballot_mode, _is_true(flag), convergent=True)
    return Value(builder().extract_value(vote, 0))


@_twinned
def shuffle_up(value: Int, distance: int) -> Int:
    """The value of the lane `distance` below this one, or its own if there is none."""
    word = ir.IntType(32)
    result = ir.LiteralStructType([word, ir.IntType(1)])
    up_mode = word(1)

    def half(part: Int) -> Value:
        arguments = word(-1), up_mode, _narrow(part, 32), word(distance), word(0)
        moved = _nvvm("shfl.sync.i32", result, *arguments, convergent=True)
        return Value(builder().extract_value(moved, 0))

    return half(value) | (half(value >> 32) << 32)


@_twinned
def select(condition: Int, chosen: Int, otherwise: Int) -> Int:
    return Value(builder().select(_is_true(condition), lift(chosen), lift(otherwise)))


@_twinned
def below(a: Int, b: Int) -> Int:
    """`a < b` as unsigned numbers, which for a positive `b` is `0 <= a < b`."""
    return Value(builder().icmp_unsigned("<", lift(a), lift(b)))


@_twinned
def keep_bits(value: Int, bits: int, signed: bool = False) -> Int:
    """The low bits, extended. All 64 bits always read as a signed number."""
    return Value((builder().sext if signed else builder().zext)(_narrow(value, bits), I64))


@_twinned
def popcount(word: Int) -> Int:
    """Of the low 32 bits."""
    return _ptx("popc.b32 $0, $1;", 32, (word, 32))


@_twinned
def multiply_high(a: Int, b: Int) -> Int:
    """The upper half of an unsigned 128-bit product."""
    return _ptx("mul.hi.u64 $0, $1, $2;", 64, (a, 64), (b, 64))


@_twinned
def modulo(value: Int, size: Int, signed: bool, when: Int) -> Int:
    """Python's `value % size`, or 0 unless `when`: it costs more than the rest of a gather."""
    divide = builder().srem if signed else builder().urem
    (rest,) = _or_zeros(when, lambda: (Value(divide(lift(value), lift(size))),))
    return select(rest < 0, rest + size, rest)


@_twinned
def float_arithmetic(op: str, kind: str, a: Int, b: Int) -> Int:
    """ "add", "sub", "mul" or "div". Naming the rounding stops the assembler from fusing two."""
    bits = int(kind[1:])
    return _ptx(f"{op}.rn.{kind} $0, $1, $2;", bits, (a, bits), (b, bits))


@_twinned
def float_compare(operator: str, kind: str, a: Int, b: Int) -> Int:
    """ "<" or "==", and false for a NaN."""
    real = ir.FloatType() if kind == "f32" else ir.DoubleType()
    operands = [builder().bitcast(_narrow(value, int(kind[1:])), real) for value in (a, b)]
    return Value(builder().fcmp_ordered(operator, *operands))


@_twinned
def cast(value: Int, source: str, target: str) -> Int:
    """Convert to a float, rounding to nearest, or from one to an "s64" that holds it."""
    source_bits, target_bits = int(source[1:]), int(target[1:])
    exact = source[0] == "f" and source_bits < target_bits
    rounding = ".rzi" if target[0] != "f" else "" if exact else ".rn"
    return _ptx(f"cvt{rounding}.{target}.{source} $0, $1;", target_bits, (value, source_bits))


def _chunks(size: int, parts: int) -> tuple[int, int]:
    """A word as (bits, count) of chunks. Vectors of narrow parts would take several accesses."""
    chunk = max(size, min(4, size * parts))
    return chunk * 8, size * parts // chunk


def _word_type(size: int, parts: int) -> Any:
    bits, count = _chunks(size, parts)
    return ir.IntType(bits) if count == 1 else ir.VectorType(ir.IntType(bits), count)


def _read(pointer: Any, size: int, parts: int, align: int) -> Parts:
    bits, count = _chunks(size, parts)
    word = builder().load(pointer, align=align)
    chunks = [builder().extract_element(word, I64(k)) if count > 1 else word for k in range(count)]
    shifts = range(0, bits, size * 8)
    return tuple([keep_bits(Value(c) >> shift, size * 8) for c in chunks for shift in shifts])


def _write(pointer: Any, size: int, parts: Parts, align: int) -> None:
    bits, count = _chunks(size, len(parts))
    word, pending = _word_type(size, len(parts))(ir.Undefined), iter(parts)
    for k in range(count):
        chunk = 0
        for shift in range(0, bits, size * 8):
            chunk |= keep_bits(next(pending), size * 8) << shift
        packed = _narrow(chunk, bits)
        word = builder().insert_element(word, packed, I64(k)) if count > 1 else packed
    builder().store(word, pointer, align=align)


def _global_pointer(address: Int, size: int, parts: int = 1) -> Any:
    return builder().inttoptr(lift(address), _word_type(size, parts).as_pointer(_GLOBAL))


def _shared_pointer(array: Shared, position: Int) -> Any:
    module, name = builder().module, f"shared_{array.name}"
    if name not in module.globals:
        kind = ir.ArrayType(_word_type(array.size, array.parts), array.length)
        memory = ir.GlobalVariable(module, kind, name, _SHARED)
        memory.initializer = kind(ir.Undefined)
        memory.align = array.size * array.parts
    return builder().gep(module.globals[name], [ir.IntType(32)(0), _narrow(position, 32)])


@_twinned
def load(address: Int, size: int, parts: int, align: int, when: Int = True) -> Parts:
    """Adjacent parts of `size` bytes each, from a multiple of `align`. Zeros unless `when`."""
    return _or_zeros(when, lambda: _read(_global_pointer(address, size, parts), size, parts, align))


@_twinned
def store(address: Int, size: int, parts: Parts, align: int, when: Int = True) -> None:
    with _only(when):
        _write(_global_pointer(address, size, len(parts)), size, parts, align)


@_twinned
def load_shared(array: Shared, position: Int, when: Int = True) -> Parts:
    _, _, size, parts = array
    return _or_zeros(
        when, lambda: _read(_shared_pointer(array, position), size, parts, size * parts)
    )


@_twinned
def store_shared(array: Shared, position: Int, parts: Parts, when: Int = True) -> None:
    with _only(when):
        _write(_shared_pointer(array, position), array.size, parts, array.size * array.parts)


@_twinned
def increment_shared(array: Shared, position: Int, when: Int = True) -> None:
    """Atomically."""
    with _only(when):
        one = _narrow(1, array.size * 8)
        builder().atomic_rmw("add", _shared_pointer(array, position), one, "monotonic")


@_twinned
def take_ticket(address: Int, when: Int = True) -> Int:
    """Add one to an int64 atomically, and give what it was."""
    text = "atom.global.add.u64 $0, [$1], 1;"
    return _or_zeros(when, lambda: (_ptx(text, 64, (address, 64), effect=True),))[0]


@_twinned
def atomic_add(address: Int, kind: str, parts: Parts, when: Int = True) -> None:
    """Several parts need sm_90, and are "f32". That type flushes subnormals to zero."""
    bits = int(kind[1:])
    operands = ", ".join([f"${k + 1}" for k in range(len(parts))])
    if len(parts) > 1:
        kind, operands = f"v{len(parts)}.{kind}", "{" + operands + "}"
    text = f"red.global.add{'.noftz' * kind.startswith('f16')}.{kind} [$0], {operands};"
    with _only(when):
        _ptx(text, 0, (address, 64), *[(part, bits) for part in parts], effect=True)


@_twinned
def atomic_update(address: Int, size: int, change: Callable[[Int], Int], when: Int = True) -> None:
    """Replace 4 or 8 bytes by `change` of them. Nothing is written if they would not change."""
    bits = size * 8
    with _only(when):
        first = _ptx(f"ld.volatile.global.b{bits} $0, [$1];", bits, (address, 64), effect=True)
        entry = builder().block
        attempt, swap, done = [builder().append_basic_block() for _ in range(3)]
        builder().branch(attempt)

        builder().position_at_end(attempt)
        expected = builder().phi(I64)
        old = Value(expected)
        new = change(old)
        builder().cbranch(_is_true(new == old), done, swap)

        builder().position_at_end(swap)
        text = f"atom.global.cas.b{bits} $0, [$1], $2, $3;"
        found = _ptx(text, bits, (address, 64), (old, bits), (new, bits), effect=True)
        builder().cbranch(_is_true(found == old), done, attempt)
        expected.add_incoming(first.llvm, entry)
        expected.add_incoming(found.llvm, swap)
        builder().position_at_end(done)


def minimum(a: Int, b: Int) -> Int:
    return select(a < b, a, b)


def load_integer(array: Int, position: Int, size: int = 8, when: Int = True) -> Int:
    """An element of a contiguous array of signed integers."""
    return keep_bits(load(array + position * size, size, 1, size, when)[0], size * 8, signed=True)


def store_integer(array: Int, position: Int, value: Int, size: int = 8, when: Int = True) -> None:
    store(array + position * size, size, (value,), size, when)
