"""The types in public signatures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeVar


class HasShape(Protocol):
    @property
    def shape(self) -> Any: ...


# An array of any library. A result has the type of the array that it came from.
if TYPE_CHECKING:
    import numpy as np
    from typing_extensions import TypeVar as TypeVarWithDefault

    Array = TypeVarWithDefault("Array", bound=HasShape, default=np.ndarray)  # lists give NumPy's
else:
    Array = TypeVar("Array")
ShapeLike = SupportsIndex | Sequence[SupportsIndex]
