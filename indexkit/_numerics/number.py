"""A number type, as kernels are specialised on it."""

from typing import Any, NamedTuple

import numpy as np

from .._arrays.dtypes import HALVES, name_of


class Number(NamedTuple):
    name: str
    swapped: bool = False

    def __repr__(self) -> str:
        return self.name + "_swapped" * self.swapped

    @classmethod
    def of(cls, dtype: np.dtype) -> "Number":
        return cls(name_of(dtype), not dtype.isnative)

    @property
    def kind(self) -> str:
        return "f" if self.name in HALVES else np.dtype(self.name).kind

    @property
    def itemsize(self) -> int:
        return 2 if self.name in HALVES else np.dtype(self.name).itemsize

    @property
    def parts(self) -> int:
        return 2 if self.kind == "c" else 1

    @property
    def part(self) -> "Number":
        """The type of each real part."""
        return Number(f"float{self.itemsize * 4}") if self.kind == "c" else self

    @property
    def bits(self) -> int:
        """In each part."""
        return self.itemsize * 8 // self.parts

    @property
    def working(self) -> "Number":
        """The type that `combine` takes for this one."""
        return FLOAT32 if self.name in HALVES else self

    @property
    def scalar(self) -> type[Any]:
        """The NumPy type in which scalar functions hold it."""
        return np.dtype(self.working.name).type


BOOL, INT64, FLOAT32, FLOAT64 = map(Number, ("bool", "int64", "float32", "float64"))
BYTE = Number("uint8")
