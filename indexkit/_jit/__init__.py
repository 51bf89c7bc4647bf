"""The calls that work inside a user's own `@njit` function."""

import pkgutil
from importlib import import_module


def register() -> None:
    """Numba calls this before it first compiles, through the `numba_extensions` entry point."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f".{module.name}", __name__)
