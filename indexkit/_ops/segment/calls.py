"""The segment calls on users' own arrays: check the arguments, run, and explain a bad id."""

from typing import Any

from ..._arrays.buffer import AnyArray, ArrayLike, Ints
from ..._arrays.libraries import describe_operand
from ..._frontend.segments import Options, checked_axis
from .arguments import Arguments, parse_call
from .grad import segment_gradients
from .reduce import reduce_segments
from .softmax import OPTIONS, segment_softmax


def reduce(
    options: Options, arguments: Arguments, fill_value: ArrayLike = None, out: AnyArray = None
) -> Any:
    try:
        return reduce_segments(parse_call(options, arguments), fill_value, out)
    except IndexError as error:
        explain(error, arguments)
        raise


def gradients(
    options: Options,
    arguments: Arguments,
    grad: ArrayLike,
    for_values: bool = True,
    for_weights: bool = True,
) -> tuple[AnyArray | None, AnyArray | None]:
    if not hasattr(grad, "shape"):
        grad = describe_operand(grad, "grad").owner
    if not hasattr(values := arguments.values, "shape"):
        values = describe_operand(values, "values").owner
    arguments = sized_by(grad.shape, options, arguments, len(values.shape))
    try:
        return segment_gradients(
            parse_call(options, arguments), describe_operand(grad, "grad"), for_values, for_weights
        )
    except IndexError as error:
        explain(error, arguments)
        raise


def sized_by(grad: Ints, options: Options, arguments: Arguments, rank: int) -> Arguments:
    """With the number of segments of a gradient of this shape. `rank` is that of the values."""
    axis = checked_axis(arguments.axis, rank) + len(options.leading(options.rows[0]))
    is_told = axis < len(grad) and arguments.offsets is None
    return arguments._replace(num_segments=grad[axis] if is_told else None)


def softmax(arguments: Arguments) -> AnyArray:
    try:
        return segment_softmax(parse_call(OPTIONS, arguments))
    except IndexError as error:
        explain(error, arguments)
        raise


def explain(error: IndexError, arguments: Arguments) -> None:
    """That -1 is out of bounds would otherwise look like a mistake."""
    if str(error).startswith("index -") and arguments.mode != "drop":
        way = 'mode="drop" skips a negative id, such as that of a missing key'
        if arguments.num_segments is not None or arguments.gather is not None:
            way += ", and wrap_negative_indices=True counts it from the end"
        error.args = (f"{error}; {way}",)
