"""Scalar arithmetic, written once for both engines.

A *scalar function* is plain Python over numbers. The CPU runs it on vectors that emit code, and
CUDA compiles it as a device function. So it may use operators, `abs`, `.real`, `.imag`, `.view`,
the functions of `primitives` and other scalar functions, but it may not branch on its arguments.

Numba widens where the CPU does not. So give each float constant its NumPy type, and `cast` an
integer before its width matters. A half is held as a float32. No multiply is fused with an add.
"""
