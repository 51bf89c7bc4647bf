"""Arrays that hold more than numbers, each made from a list."""

import numpy as np
from pytest import importorskip


class Tagged(np.ndarray):
    """The least that marks a class as having a meaning of its own."""

    def __array_function__(self, *arguments):
        return super().__array_function__(*arguments)


def _quantity(numbers):
    units = importorskip("astropy.units")
    return units.Quantity(numbers, units.km, dtype=None if type(numbers[0]) is int else float)


CARRIERS = {
    "tagged": lambda numbers: np.array(numbers).view(Tagged),
    "masked": lambda numbers: np.ma.array(numbers, mask=[True, False]),
    "Quantity": _quantity,
    "Masked": lambda numbers: importorskip("astropy.utils.masked").Masked(numbers, [True, False]),
}
NULLABLE = {
    "Series": lambda items: importorskip("pandas").Series(items, dtype="Int64"),
    "array": lambda items: importorskip("pandas").array(items, "Int64"),
    "Categorical": lambda items: importorskip("pandas").Categorical(NULLABLE["array"](items)),
    "Polars": lambda items: importorskip("polars").Series(items),
    "Arrow": lambda items: importorskip("pyarrow").array(items),
    "chunked Arrow": lambda items: importorskip("pyarrow").chunked_array([items]),
    "encoded Arrow": lambda items: NULLABLE["chunked Arrow"](items).dictionary_encode(),
}
