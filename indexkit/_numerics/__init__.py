"""Scalar arithmetic, written once for both engines.

A *scalar function* is plain Python over numbers. The CPU runs it on vectors that emit code, CUDA
makes a device function of it, and NumPy can run it on arrays. So it may use operators, `abs`,
`.real`, `.imag`, `.view`, the functions of `primitives` and other scalar functions, but it may not
branch on its arguments. Both operands have one type, unless the second is a constant.

Numba widens where the CPU does not. So in the functions of writes, give each float constant its
NumPy type, and `cast` an integer before its width matters. A half is held as a float32. No multiply
is fused with an add.
"""
