"""An index, and other arguments that need not be tensors, in the terms of an operator's schema."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays import torch as tensors
from .._arrays.buffer import HOST, ArrayLike, Buffer, IndexLike, Ints
from .._arrays.libraries import describe
from .._arrays.watched import is_watched
from .._frontend.parse import parse
from .._frontend.subscripts import Along
from .._lowering.bounds import as_bounds
from .._lowering.values import assigned_value, operand_value
from .._ops.index import PREPARED, Index, Selection, as_index
from .._ops.move import copy_of
from .extents import is_met
from .shapes import structure

KEY_SCHEMA = "str pattern, Tensor?[] arrays, SymInt[] integers, str bounds, bool wrap"

_LITERALS = {"...": ..., "None": None, "True": True, "False": False}
_NUMBERS = frozenset([bool, int, float, complex])
_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Key(NamedTuple):
    """An index. `pattern` has its items between commas, such as ``"a,n::,...,None"``.

    ``a`` is the next of the arrays, and ``n`` the next of the integers, in a slice too. ``r`` takes
    two integers: it is ``arange`` of the first, followed by so many axes of length one.
    """

    pattern: str
    arrays: list[torch.Tensor]
    integers: list[int]
    mode: str
    wrap: bool

    def items(self) -> tuple[Any, ...]:
        """The index as it stands between brackets."""
        arrays, integers = iter(self.arrays), iter(self.integers)
        items: list[Any] = []
        for word in self.pattern.split(",") if self.pattern else ():
            if word == "a":
                items.append(next(arrays))
            elif word == "n":
                items.append(next(integers))
            elif word == "r":
                items.append(Along(next(integers), int(next(integers))))
            elif ":" in word:
                items.append(slice(*[next(integers) if n else None for n in word.split(":")]))
            else:
                items.append(_LITERALS[word])
        return tuple(items)

    def parsed(self, shape: Ints) -> Index:
        """For an array of this shape. A prepared index is found again, with what it has kept."""
        index = as_index(self.items(), shape, None, self.mode, self.wrap)
        known = prepared_index(self.arrays[0]) if self.arrays else None
        if known and known._shape == shape and _same(known._index, index):
            return known._index
        return index

    def trusted(self) -> "Key":
        """Once it has passed its check: the same entries, with no check and no wait."""
        mode = "clip" if self.mode == "raise" else self.mode
        return Key(self.pattern, self.arrays, self.integers, mode, self.wrap)

    def with_last_axis_whole(self, rank: int) -> "Key":
        """The same index for an array that has one more axis, after its own `rank`."""
        structure(rank, self.items())  # refuses too many subscripts, which would reach that axis
        return self._replace(pattern=self.pattern + ",::") if "..." in self.pattern else self


def prepared_index(tensor: torch.Tensor) -> Selection | None:
    """The live Selection whose first array lies where this tensor does, if there is one."""
    return None if not PREPARED or is_watched(tensor) else PREPARED.get(tensor.data_ptr())


def _same(a: Index, b: Index) -> bool:
    return (a.subscripts, a.integers, identity(a)) == (b.subscripts, b.integers, identity(b))


def identity(index: Index) -> Any:
    """Which arrays an index reads, and under what bounds."""
    return index.bounds, [(a.address, a.shape, a.compact().shape, a.dtype) for a in index.arrays]


def key_of(index: IndexLike, shape: Sequence[int], mode: str = "raise", wrap: bool = True) -> Key:
    """A user's index. Arrays with no version counter are copied, so that none changes unnoticed."""
    if type(index) is Selection:
        own = as_index(index, tuple(shape), None, mode, wrap)
        arrays = [tensor_of(array, share=own.memo is not None) for array in own.arrays]
        return key_of_items(own.items(arrays), *own.bounds)
    bounds = as_bounds(mode, wrap)
    items = index if isinstance(index, tuple) else (index,)
    return key_of_items([_normalized(item) for item in items], *bounds)


def _normalized(item: Any) -> Any:
    if isinstance(item, torch.Tensor):
        # Detached, it keeps its memory if `data` is assigned, and shares its version counter.
        return item if is_watched(item) else item.detach()
    if isinstance(item, torch.SymInt):
        return item
    if isinstance(item, slice):
        parts = item.start, item.stop, item.step
        return slice(*[n if isinstance(n, torch.SymInt) else _bound(n) for n in parts])
    if isinstance(item, list | tuple) and any(
        isinstance(part, _SYMBOLS) or is_watched(part) for part in torch_values(item)
    ):
        return _stacked(item, _exact)
    index = Index(*parse((item,), describe), as_bounds("raise", True))
    return index.items(map(tensor_of, index.arrays))[0]


def torch_values(argument: Any, kinds: Any = (torch.Tensor, *_SYMBOLS)) -> list[Any]:
    """The tensors and symbols in an argument, at any depth."""
    if isinstance(argument, Selection):
        argument = [array.owner for array in argument._index.arrays]
    if isinstance(argument, list | tuple) and not _NUMBERS.issuperset(map(type, argument)):
        return [found for part in argument for found in torch_values(part, kinds)]
    return [argument] if isinstance(argument, kinds) else []


def _stacked(nested: Any, convert: Callable[[Any], torch.Tensor]) -> torch.Tensor:
    """A list that holds tensors or symbols. NumPy would read their values behind torch's back."""
    if isinstance(nested, torch.Tensor):
        return nested
    if isinstance(nested, _SYMBOLS) or not (held := torch_values(nested)):
        return convert(nested)
    device = next((part.device for part in held if isinstance(part, torch.Tensor)), "cpu")
    return torch.stack([_stacked(part, convert).to(device) for part in nested])


def _exact(numbers: Any) -> torch.Tensor:
    """`as_tensor` would make a constant of a symbol."""
    if not isinstance(numbers, _SYMBOLS):
        return torch.as_tensor(numbers, device="cpu")
    wide = torch.float64 if isinstance(numbers, torch.SymFloat) else torch.int64
    return torch.scalar_tensor(numbers, dtype=wide, device="cpu")


def _bound(part: Any) -> int | None:
    """Part of a slice, within what a schema's integers hold. No axis is long enough to tell."""
    subscript: Any = parse(slice(part), describe)[0][0]
    return None if part is None else max(-(2**62), min(subscript.stop, 2**62))


def key_of_items(items: Sequence[Any], mode: str = "raise", wrap: bool = True) -> Key:
    words, arrays, integers = [], [], []
    for item in items:
        if isinstance(item, torch.Tensor):
            words.append("a")
            arrays.append(item)
        elif isinstance(item, slice):
            parts = [item.start, item.stop, item.step]
            words.append(":".join(["" if n is None else "n" for n in parts]))
            integers += [n for n in parts if n is not None]
        elif isinstance(item, Along):
            words.append("r")
            integers += [item.extent, item.trailing]
        elif item is ...:
            words.append("...")
        elif item is None or isinstance(item, bool):
            words.append(str(item))
        else:
            words.append("n")
            integers.append(item)
    return Key(",".join(words), arrays, integers, mode, wrap)


def along(axis: int, positions: torch.Tensor, mode: str = "raise", wrap: bool = True) -> Key:
    """``x[:, ..., :, positions]``."""
    return Key("::," * axis + "a", [positions], [], mode, wrap)


@cache
def axis_of(pattern: str) -> int | None:
    """The axis of a key that `along` could have made."""
    axis = pattern.count(",")
    return axis if pattern == "::," * axis + "a" else None


def tensor_of(array: Buffer, share: bool = False) -> torch.Tensor:
    """A buffer's elements. Another library's are copied, unless we may `share` them."""
    owner = array.owner
    if isinstance(owner, torch.Tensor):
        if isinstance(array, tensors.Unseen):
            return owner
        found = tensors.view_of(array.compact())
    elif share:
        found = torch.as_tensor(owner, device=array.device)
    elif like := _beside(array):
        found = copy_of(array.compact(), array.dtype.newbyteorder("="), like).owner
    else:
        found = tensors.from_host(array.library.download(array.compact()))
    return found.expand(array.shape)


def _beside(array: Buffer) -> Buffer | None:
    """A tensor on the array's card, unless a tracer would miss a kernel that copied it there.

    A managed array has none, since it may also serve a tensor on the host.
    """
    if array.device == HOST or isinstance(array.owner, np.ndarray):
        return None
    like = tensors.empty((0,), np.dtype(np.uint8), array)
    return None if isinstance(like, tensors.Unseen) else like


def value_tensor(value: ArrayLike, dtype: torch.dtype, assigned: bool) -> torch.Tensor:
    """A value for an array of this dtype, converted as an assignment or as `ufunc.at` would."""
    if isinstance(value, torch.Tensor):
        return value
    conversion = assigned_value if assigned else operand_value

    def convert(part: Any) -> torch.Tensor:
        if not isinstance(part, _SYMBOLS):
            return tensor_of(conversion(part, tensors.numpy_dtype(dtype)))
        if assigned and isinstance(part, torch.SymInt):
            _check_fits(part, dtype)
        return _exact(part)

    return _stacked(value, convert)


def _check_fits(integer: Any, dtype: torch.dtype) -> None:
    """An assigned Python integer must, where a tensor's would wrap around."""
    if dtype.is_floating_point or dtype.is_complex or dtype in (torch.bool, torch.int64):
        return
    limits = torch.iinfo(dtype)
    if not (is_met(integer >= limits.min) and is_met(integer <= min(limits.max, 2**63 - 1))):
        raise OverflowError(f"Python integer {int(integer)} out of bounds for {dtype}")
