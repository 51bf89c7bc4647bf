"""The engine for each device, imported on first use."""

from functools import cache
from importlib import import_module
from typing import cast

from .._arrays.buffer import HOST
from .._loading import importing
from .._lowering.problem import Engine


@cache
def engine_for(device: str) -> Engine:
    package = "_cpu" if device == HOST else "_cuda"
    with importing():
        return cast(Engine, import_module(f"...{package}.engine", __name__))
