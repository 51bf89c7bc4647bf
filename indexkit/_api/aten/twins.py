"""The twin of each write that leaves `x` alone."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec

from ..._arrays.buffer import AnyArray
from ..._ops.hooks import as_result
from ..._torch.tracking import traceable
from ..copies import working_copy
from ..typing import Array

Others = ParamSpec("Others")


def copy_for(x: AnyArray, *args: Any, **kwargs: Any) -> Any:
    """A copy of `x` that can take a write with these arguments."""
    return working_copy(x, *args, *kwargs.values())


def copying(
    write: Callable[Concatenate[Array, Others], Array],
    start: Callable[..., Any] = copy_for,
    note: str = "",
) -> Callable[Concatenate[Array, Others], Array]:
    """`write` on a new array, which `start` makes from the arguments. It drops the underscore."""
    in_place, name = write.__name__, write.__name__.removesuffix("_")

    @wraps(write)
    def twin(x: Array, *args: Others.args, **kwargs: Others.kwargs) -> Array:
        return as_result(write(start(x, *args, **kwargs), *args, **kwargs))

    examples = (write.__doc__ or "").partition("Examples")[2].replace(in_place, name)
    twin.__name__ = twin.__qualname__ = name
    twin.__doc__ = f"`{in_place}` on a copy of `x`.{note}\n\n    Examples{examples}"
    return traceable(twin)
