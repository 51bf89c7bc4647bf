"""The types in public signatures."""

from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, Protocol, SupportsIndex, TypeVar, cast, overload

from numpy import ndarray


class HasShape(Protocol):
    @property
    def shape(self) -> Any: ...


# An array of any library. A result has the type of the array that it came from.
Array = TypeVar("Array", bound=HasShape)
ShapeLike = SupportsIndex | Sequence[SupportsIndex]
Rest = ParamSpec("Rest")


class _TakesLists(Protocol[Rest]):
    @overload
    def __call__(self, x: ndarray | Sequence, /, *a: Rest.args, **k: Rest.kwargs) -> ndarray: ...
    @overload
    def __call__(self, x: Array, /, *a: Rest.args, **k: Rest.kwargs) -> Array: ...
    @overload
    def __call__(self, **by_name: Any) -> Any: ...


def takes_lists(function: Callable[Concatenate[Any, Rest], Any]) -> _TakesLists[Rest]:
    """Tell type checkers that a list as the first argument gives a NumPy array, of any dtype."""
    return cast(_TakesLists[Rest], function)
