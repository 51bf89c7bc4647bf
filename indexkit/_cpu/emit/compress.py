"""Move the chosen lanes of a vector to its start."""

from llvmlite import ir
from numba.core import cgutils

from .scalars import Word
from .vectors import I8, I32, I64, VECTOR_BYTES, Builder, Vector

AVX2_BYTES = 32


def compressed(found: Vector, bits: Word) -> Vector:
    """A whole cache line needs AVX-512. Less needs AVX2, and has eight lanes at most."""
    builder, lanes = found.builder, found.lanes
    if lanes == 1:
        return found
    if lanes * found.element.width == 8 * VECTOR_BYTES:
        chosen = Vector.from_bits(builder, bits.value, lanes)
        return found.llvm("llvm.x86.avx512.mask.compress.{}", found, chosen)
    part = I32 if found.element.width >= I32.width else I8
    width = lanes * found.element.width // part.width
    row = _permutations(builder, lanes, width // lanes) + bits * width
    order = Vector.load(builder, row.value, I8, width).cast("zext", part)
    parts = Vector(builder, builder.bitcast(found.value, order.value.type))
    if part is I32:
        return parts.llvm("llvm.x86.avx2.permd", order)
    whole = [k % width for k in range(16)]
    shuffled = parts.pick(whole).llvm("llvm.x86.ssse3.pshuf.b.128", order.pick(whole))
    return shuffled.pick(list(range(width)))


def _permutations(builder: Builder, lanes: int, parts: int) -> Word:
    """The address of a table. For each pattern of bits, a row lists the parts of its set lanes."""
    name = f"order_{lanes}_{parts}"
    if name not in builder.module.globals:
        table = bytearray()
        for bits in range(1 << lanes):
            order = sorted(range(lanes), key=lambda lane: not bits >> lane & 1)
            table += bytes([lane * parts + part for lane in order for part in range(parts)])
        cgutils.global_constant(builder, name, ir.Constant(ir.ArrayType(I8, len(table)), table))
    return Word(builder, builder.ptrtoint(builder.module.globals[name], I64))
