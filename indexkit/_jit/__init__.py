"""The calls that work inside a user's own `@njit` function."""


def register() -> None:
    """Numba calls this before it first compiles, through the `numba_extensions` entry point."""
    from . import core  # noqa: F401
    from .segment import overload  # noqa: F401
