"""A thread's floating-point mode: how it rounds, and whether it flushes tiny numbers to zero."""

from .intrinsics import emits
from .vectors import I8, I32, Builder, Value, call_llvm

# Room for C's `fenv_t`, which takes 32 bytes with glibc on x86, and less on ARM, macOS and Windows.
FLOAT_MODE_WORDS = 8


@emits()
def save_float_mode(builder: Builder, address: Value) -> Value:
    return _call_c(builder, "fegetenv", address)


@emits()
def adopt_float_mode(builder: Builder, address: Value) -> Value:
    return _call_c(builder, "fesetenv", address)


def _call_c(builder: Builder, name: str, address: Value) -> Value:
    status = call_llvm(builder, name, I32, builder.inttoptr(address, I8.as_pointer()))
    return builder.sext(status, address.type)
