"""`indexkit.aten`, against torch's operators of the same names."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import indexkit as ik
from indexkit import aten

from ..support import strategies as some
from ..support.arrays import counting, laid_out
from ..support.oracle import assert_same, hand_over

extents = st.sampled_from([2, 3, 1, 2, 3, 4, 0])
shapes = st.lists(extents, max_size=3).map(tuple)


def draw_numbers(data, shape):
    """Small integers as floats, so that no order of operations rounds."""
    values = data.draw(some.generators).integers(-4, 5, shape).astype("f8")
    return laid_out(values, data.draw(some.layouts))


def draw_dim(data, shape):
    """A dimension and its size. To torch, a 0-d array has one of size 1."""
    shape = shape or (1,)
    dim = data.draw(st.integers(-len(shape), len(shape) - 1))
    return dim, shape[dim]


def draw_positions(data, shape, size):
    assume(size or 0 in shape)
    positions = data.draw(some.generators).integers(0, max(size, 1), shape)
    return laid_out(positions, data.draw(some.layouts))


def draw_mask(data, shape):
    """It broadcasts against the shape, and now and then is the larger of the two."""
    own = data.draw(some.value_shapes(shape, faults=False))
    own = (2, *shape) if data.draw(some.rarely(6)) else own
    return laid_out(
        np.asarray(data.draw(some.generators).random(own) < 0.5), data.draw(some.layouts)
    )


def mapped(convert, item):
    if isinstance(item, list | tuple):
        return [mapped(convert, part) for part in item]
    return convert(item) if isinstance(item, np.ndarray) else item


def check_against_torch(library, name, x, *args, **options):
    """Where torch gives an answer we give the same, and change `x` only if it does."""
    torch = pytest.importorskip("torch")
    their_x, *theirs = mapped(lambda array: torch.from_numpy(array.copy()), [x, *args])
    try:
        want = getattr(torch.ops.aten, name)(their_x, *theirs, **options)
    except (RuntimeError, IndexError):
        assume(False)
    our_x, *ours = mapped(library.put, [x, *args])
    got = getattr(aten, name)(our_x, *ours, **options)
    # A product may be a zero of either sign.
    assert_same(library.get(got), want.numpy(), "max")
    assert_same(library.get(our_x), their_x.numpy(), "max")
    assert got is our_x if name.endswith("_") else not np.shares_memory(library.get(got), x)


def draw_name(data, *names):
    """One of these, in place or not if it writes."""
    name = data.draw(st.sampled_from(names))
    reads = name in ("index", "gather") or name.endswith("select")
    return name if reads else name + data.draw(st.sampled_from(["", "_"]))


@given(data=st.data())
def test_index_and_index_put(library, data):
    name, shape = draw_name(data, "index", "index_put"), data.draw(shapes.filter(len))
    x, block = draw_numbers(data, shape), data.draw(st.lists(extents, max_size=2).map(tuple))
    indices = []
    for size in shape[: data.draw(st.integers(1, len(shape)))]:
        own = data.draw(some.value_shapes(block, faults=False))
        whole = data.draw(some.rarely(3))
        indices.append(None if whole else np.asarray(draw_positions(data, own, size) - size // 2))
    if data.draw(some.rarely(4)):
        indices = [*[None] * (len(shape) - 1), draw_numbers(data, shape[-1:]) > 0]
    assume(any(item is not None for item in indices))
    if name == "index":
        check_against_torch(library, name, x, indices)
        return
    selected = x[tuple(slice(None) if item is None else item for item in indices)]
    values = draw_numbers(data, data.draw(some.value_shapes(selected.shape, faults=False)))
    check_against_torch(library, name, x, indices, values, data.draw(st.booleans()))


@given(data=st.data())
def test_slices_along_a_dimension(library, data):
    name = draw_name(data, "index_select", "index_add", "index_copy", "index_fill")
    x = draw_numbers(data, data.draw(shapes))
    dim, size = draw_dim(data, x.shape)
    index = draw_positions(data, data.draw(st.lists(extents, max_size=x.ndim and 1)), size)
    rest, options = [], {}
    if name.startswith("index_fill"):
        rest = [data.draw(st.sampled_from([7, np.array(-1.5)]))]
    elif name != "index_select":
        rest = [draw_numbers(data, x.take(index.reshape(-1), dim).shape if x.ndim else ())]
    if name.startswith("index_add"):
        options = data.draw(st.sampled_from([{}, {"alpha": -2}, {"alpha": 0.5}]))
    check_against_torch(library, name, x, dim, index, *rest, **options)


@given(data=st.data())
def test_gather_and_scatter(library, data):
    name = draw_name(data, "gather", "scatter", "scatter", "scatter_add")
    x = draw_numbers(data, data.draw(shapes))
    dim, size = draw_dim(data, x.shape)
    own = [data.draw(st.sampled_from([n, n, max(n - 1, 0)])) for n in x.shape or (1,)]
    own[dim] = data.draw(extents)
    index = draw_positions(data, () if x.ndim < 2 and data.draw(some.rarely(4)) else own, size)
    rest, options = [], {}
    if name != "gather":
        rest = [draw_numbers(data, [n + data.draw(st.integers(0, 1)) for n in index.shape])]
    if name in ("scatter", "scatter_"):
        options = data.draw(st.sampled_from([{}, {"reduce": "add"}, {"reduce": "multiply"}]))
        # Torch warns that it means to drop `reduce` with an array.
        rest = [3] if options or data.draw(some.rarely(4)) else rest
    check_against_torch(library, name, x, dim, index, *rest, **options)


@pytest.mark.filterwarnings("ignore:index_reduce")
@given(data=st.data())
def test_reductions(library, data):
    name = draw_name(data, "scatter_reduce", "index_reduce")
    x = draw_numbers(data, data.draw(shapes.filter(len)))
    dim, size = draw_dim(data, x.shape)
    own = list(x.shape)
    own[dim] = data.draw(extents)
    index = draw_positions(data, own if name.startswith("scatter") else [own[dim]], size)
    reduce = data.draw(st.sampled_from(["sum", "prod", "mean", "amax", "amin"]))
    rest = dim, index, draw_numbers(data, own), reduce
    check_against_torch(library, name, x, *rest, include_self=data.draw(st.booleans()))


@given(data=st.data())
def test_flat_positions(library, data):
    x = draw_numbers(data, data.draw(shapes))
    index = draw_positions(data, data.draw(shapes), x.size)
    check_against_torch(library, "take", x, index)
    check_against_torch(library, "take_along_dim", x, index)
    source = draw_numbers(data, index.shape[::-1])
    check_against_torch(library, draw_name(data, "put"), x, index, source, True)


# The arguments that follow x, from x and ids for its rows.
WITH_IDS = {
    "index": lambda x, i: ([i],),
    "index_put": lambda x, i: ([i], x[i] + 1, True),
    "index_select": lambda x, i: (0, i),
    "index_add": lambda x, i: (0, i, x[i]),
    "index_copy": lambda x, i: (0, i, x[i] + 1),
    "index_fill": lambda x, i: (0, i, 7),
    "index_reduce": lambda x, i: (0, i, x[i], "prod"),
    "gather": lambda x, i: (0, spread(i, x)),
    "scatter": lambda x, i: (0, spread(i, x), x[i] + 1),
    "scatter, value": lambda x, i: (0, spread(i, x), 7),
    "scatter_add": lambda x, i: (0, spread(i, x), x[i]),
    "scatter_reduce": lambda x, i: (0, spread(i, x), x[i], "mean"),
    "take": lambda x, i: (i,),
    "put": lambda x, i: (i, x.take(i) + 1),
    "take_along_dim, flat": lambda x, i: (i,),
    "take_along_dim": lambda x, i: (spread(i, x), 0),
}


def spread(ids, x):
    return np.broadcast_to(ids, (*x.shape[1:], len(ids))).T.copy()


def test_each_call_that_takes_integers_is_tried_on_a_negative_one():
    assert {name for name in aten.__all__ if not name.endswith("_")} - set(WITH_IDS) == {
        name for name in aten.__all__ if name.startswith("masked") and not name.endswith("_")
    }


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("shape", [(3,), (3, 2)])
@pytest.mark.parametrize("case", WITH_IDS)
def test_a_negative_index_is_refused_where_torch_refuses_it(library, route, case, shape):
    torch = pytest.importorskip("torch")
    x, name = counting(*shape).astype("f8"), case.split(",")[0]
    args = [x, *WITH_IDS[case](x, np.array([0, -1]))]
    tensors = mapped(torch.tensor, args)
    if case == "take_along_dim":  # torch wraps here, as NumPy does, but its older releases refuse
        tensors[1] %= len(x)
    try:
        want = getattr(torch.ops.aten, name)(*tensors).numpy()
    except (IndexError, RuntimeError):
        want = None
    for spelling in {name, name + "_"} & set(aten.__all__):
        own = mapped(lambda array: library.put(array.copy()), args)
        if want is not None:
            assert_same(library.get(getattr(aten, spelling)(*own)), want)
            continue
        with pytest.raises(IndexError, match="index -1 is"):
            getattr(aten, spelling)(*own)
        assert_same(library.get(own[0]), x)


def test_a_negative_index_is_refused_in_a_list_in_a_selection_and_on_a_0d_array(route):
    last = ik.prepare((3,), [-1])
    with pytest.raises(IndexError, match="negative entry"):
        aten.gather(np.ones(3), 0, last)
    assert aten.index_fill(np.ones(3), 0, last, 7).tolist() == [1, 1, 7]
    with pytest.raises(IndexError, match="index -1 is"):
        aten.index_select(np.ones(3), 0, [0, -1])
    with pytest.raises(IndexError, match="index -1 is"):
        aten.gather(np.ones(()), 0, -1)
    assert aten.index_fill(np.ones(()), 0, [-1], 7) == 7
    assert ik.index_select(np.arange(3), [0, -1]).tolist() == [0, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, axis: aten.index_select(x, axis, [0]),
        lambda x, axis: aten.scatter_(x, axis, [[0]], 1),
        lambda x, axis: ik.take(x, [0], axis),
        lambda x, axis: ik.index_select(x, [0], axis),
        lambda x, axis: ik.index_select_grad(x, [0], x.shape, axis),
        lambda x, axis: ik.take_along_axis(x, np.array([[0]]), axis),
        lambda x, axis: ik.put_along_axis(x, np.array([[0]]), 1, axis),
    ],
)
def test_several_axes_are_refused_with_the_way_out(library, route, call):
    with pytest.raises(TypeError, match=r"one axis.*\(0, 1\).*reshape"):
        call(library.put(counting(2, 3)), (0, 1))


HALF_SUMS = {
    "index_add": lambda x, i, v: aten.index_add(x, 0, i, v),
    "alpha": lambda x, i, v: aten.index_add(x, 0, i, v / 4, alpha=4),
    "scatter_add": lambda x, i, v: aten.scatter_add(x, 0, i, v),
    "scatter": lambda x, i, v: aten.scatter(x, 0, i, 1, reduce="add"),
    "scatter_reduce": lambda x, i, v: aten.scatter_reduce(x, 0, i, v, "sum", include_self=False),
    "mean": lambda x, i, v: aten.index_reduce(x, 0, i, v, "mean", include_self=False) * 4096,
    "put": lambda x, i, v: aten.put(x, i, v, accumulate=True),
}


@pytest.mark.parametrize("name", HALF_SUMS)
def test_half_sums_round_once(name, route):
    index, ones = np.zeros(4096, int), np.ones(4096, "f2")
    assert_same(HALF_SUMS[name](np.zeros(1, "f2"), index, ones), np.full(1, 4096, "f2"))
    torch = pytest.importorskip("torch")
    x, ones = torch.zeros(1).bfloat16(), torch.ones(4096).bfloat16()
    assert HALF_SUMS[name](x, torch.from_numpy(index), ones).tolist() == [4096]
    assert aten.index_put(x, [index], ones, accumulate=True).tolist() == [256]  # as torch's


@pytest.mark.parametrize(
    ("dtype", "x", "source", "want"),
    [
        (">u8", [2**63 + 1, 2**62 + 1], [2**62 + 5], [2**63 + 1, 2**62 + 3]),
        ("?", [True, True], [True], [True, True]),
        ("?", [False, True], [False], [False, False]),
    ],
)
def test_a_whole_mean_is_exact_and_rounds_down(dtype, x, source, want):
    found = aten.index_reduce(np.array(x, dtype), 0, [1], np.array(source, dtype), "mean")
    assert found.tolist() == want


@pytest.mark.parametrize(
    "call",
    [
        lambda x, source: aten.put_(x, [0, 1], source),
        lambda x, source: aten.masked_scatter_(x, [True, True], source),
        lambda x, source: aten.scatter_(x, 0, [0, 1], [*source, 0]),
    ],
    ids=["put", "masked_scatter", "a longer src"],
)
def test_an_assigned_list_is_converted_as_setitem_converts_it(call):
    assert call(np.zeros(2, "u8"), [2**63 + 1, 1]).tolist() == [2**63 + 1, 1]
    assert call(np.zeros(2, "i8"), [2**60 + 1, 1.0]).tolist() == [2**60 + 1, 1]
    with pytest.raises(OverflowError):
        call(np.zeros(2, "u1"), [300, 1])


def test_a_negative_src_wraps_into_unsigned_integers(library, route):
    x, index = hand_over(library, (np.array([5, 5], "u1"), np.array([1])))
    assert library.get(aten.scatter(x, 0, index, -1)).tolist() == [5, 255]
    assert library.get(aten.scatter(x, 0, index, -1, reduce="add")).tolist() == [5, 4]


def test_a_negative_alpha_wraps_into_unsigned_integers(library):
    x, source = hand_over(library, (np.array([5, 5], "u1"), np.array([2], "u1")))
    assert library.get(aten.index_add(x, 0, [1], source, alpha=-1)).tolist() == [5, 3]


@given(data=st.data())
def test_masks(library, data):
    name = draw_name(data, "masked_select", "masked_fill", "masked_scatter")
    x = draw_numbers(data, data.draw(shapes))
    mask, rest = draw_mask(data, x.shape), []
    if name.startswith("masked_fill"):
        rest = [data.draw(st.sampled_from([-np.inf, np.array(1.5)]))]
    elif name != "masked_select":
        rest = [draw_numbers(data, data.draw(st.sampled_from([(2, *x.shape), x.shape[::-1]])))]
    check_against_torch(library, name, x, mask, *rest)


def test_keywords_have_torchs_names(library):
    x, index = hand_over(library, (np.ones((1, 3)), np.array([[2, 2]])))
    for options, want in [
        ({"value": 5}, 5),
        ({"src": [[3.0, 4.0, 9.0]]}, 4),
        ({"src": [[3.0, 4.0]], "reduce": "multiply"}, 12),
    ]:
        assert library.get(aten.scatter(x, dim=1, index=index, **options)).tolist() == [
            [1, 1, want]
        ]
    added = aten.index_add(x, dim=1, index=[0], source=[[3]], alpha=0.5)
    assert library.get(added).tolist() == [[2.5, 1, 1]]


def test_a_scalar_is_cast_before_it_is_combined(library):
    # Added in float64, this would round up.
    x = library.put(np.ones(1, "f4"))
    assert library.get(aten.scatter(x, 0, [0], 2.0**-24 + 2.0**-50, reduce="add")) == 1


def test_slicing_a_transposed_array_keeps_its_strides():
    x = counting(4, 6).T
    part = ik.getitem(x, np.s_[1:5, 1:3])
    assert part.strides == x.strides and np.shares_memory(part, x)


@pytest.mark.parametrize("indices", [[], [None], [None, None]])
def test_no_index_arrays_select_everything(library, indices):
    x = library.put(counting(2, 3))
    assert_same(library.get(aten.index(x, indices)), counting(2, 3))
    assert_same(library.get(aten.index_put(x, indices, 1, True)), counting(2, 3) + 1)


def test_none_is_a_whole_axis(library):
    x, columns = hand_over(library, (counting(2, 3), np.array([2, 0])))
    assert library.get(aten.index(x, [None, columns])).tolist() == [[12, 10], [15, 13]]


@pytest.mark.parametrize("values", [5, np.array(5), np.array([5, 5, 5])], ids=repr)
def test_index_put(library, values):
    x = library.put(np.ones(4, int))
    alias, index, values = (
        ik.getitem(x, ...),
        [library.put(np.array([3, 0, 3]))],
        hand_over(library, values),
    )
    assert library.get(aten.index_put(x, index, values)).tolist() == [5, 1, 1, 5]
    assert library.get(alias).tolist() == [1, 1, 1, 1]
    assert aten.index_put_(x, index, values, accumulate=True) is x
    assert library.get(alias).tolist() == [6, 1, 1, 11]


ROWS, COLUMNS = np.array([2, 0]), np.array([1, 3])


@pytest.mark.parametrize(
    ("shape", "index", "selected"),
    [
        ((3, 4), np.s_[ROWS, None, :], (2, 1, 4)),
        ((3, 4), None, (1, 3, 4)),
        ((3, 4), np.s_[0:2, COLUMNS], (2, 2)),
        ((3, 5, 4), np.s_[ROWS, :, COLUMNS], (2, 5)),
        ((3, 4), np.array(1), (4,)),
    ],
)
def test_new_axes_slices_and_0d_indices_mix_with_arrays(library, shape, index, selected):
    want = counting(*shape)
    x, own = hand_over(library, (want.copy(), index))
    assert library.get(ik.getitem(x, own)).shape == selected
    assert_same(library.get(ik.getitem(x, own)), want[index])
    for value in (-counting(*selected), np.array(7)):
        want[index] = value
        assert_same(library.get(ik.setitem(x, own, library.put(value))), want)


def test_a_selection_stands_for_its_index(library):
    x = library.put(counting(3))
    rows = ik.prepare((3,), library.put(np.array([2, 2])))
    assert library.get(aten.index(x, rows)).tolist() == [12, 12]
    assert library.get(aten.gather(x, 0, rows)).tolist() == [12, 12]
    assert library.get(aten.index_add(x, 0, rows, [1, 2])).tolist() == [10, 11, 15]
    mask = ik.prepare((3,), library.put(np.array([True, False, True])))
    assert library.get(aten.masked_scatter(x, mask, [1, 2])).tolist() == [1, 11, 2]
    with pytest.raises(ValueError, match="not one mask"):
        aten.masked_select(x, rows)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: aten.index(x, np.array([0])), TypeError, "must be a list"),
        (lambda x: aten.index(x, [None] * 3), IndexError, "too many indices"),
        (lambda x: aten.index_put_(x, [[0, 2]], 1), IndexError, "index 2 is out of bounds"),
        (lambda x: aten.index_select(x, 2, [0]), IndexError, "axis 2 is out of bounds"),
        (lambda x: aten.index_select(x, 0, [[0]]), ValueError, "0-d or 1-d"),
        (lambda x: aten.index_select(np.ones(()), 0, [0, 0]), ValueError, "index of one entry"),
        (lambda x: aten.index_add_(x, 0, [0, 1], [[1, 2, 3]]), ValueError, "source has shape"),
        (lambda x: aten.index_add_(x, 0, [0], 1, alpha=[2]), ValueError, "alpha must be a scalar"),
        (lambda x: aten.index_copy_(x, 1, [0], [1, 2]), ValueError, "source has shape"),
        (lambda x: aten.index_fill_(x, 1, [0], [1]), ValueError, "value must be a scalar"),
        (lambda x: aten.gather(x, 0, [0]), ValueError, "same number of dimensions"),
        (lambda x: aten.gather(x, 1, [[0]] * 3), ValueError, "longer on axis 0"),
        (lambda x: aten.gather(x, 1, [[True]]), IndexError, "integers, not of bool"),
        (lambda x: aten.scatter_(x, 1, [[0]]), TypeError, "exactly one of src and value"),
        (lambda x: aten.scatter_(x, 1, [[0]], 1, value=1), TypeError, "exactly one"),
        (lambda x: aten.scatter_(x, 1, [[0]], 1, reduce="max"), ValueError, "reduce must be"),
        (lambda x: aten.scatter_add_(x, 1, [[0, 1]], [[1]]), ValueError, "does not cover"),
        (lambda x: aten.scatter_add_(x, 1, [[0, 3]], 1), IndexError, "index 3 is out of bounds"),
        (lambda x: aten.scatter_reduce_(x, 1, [[0]], 1, "max"), ValueError, "reduce must be"),
        (
            lambda x: aten.index_reduce_(x, 1, [0, 3], 1, "amax", include_self=False),
            IndexError,
            "index 3",
        ),
        (lambda x: aten.put_(x, [0, 1], [1]), ValueError, "source has 1 elements"),
        (lambda x: aten.masked_select(x, [1, 0, 1]), TypeError, "must be boolean"),
        (lambda x: aten.masked_fill_(x, [True, False], 0), ValueError, "broadcast"),
        (lambda x: aten.masked_fill_(x, [[[True]]] * 2, 0), ValueError, "does not broadcast"),
        (lambda x: aten.masked_scatter_(x, True, [1]), ValueError, "selects 6 elements"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(library, call, error, message):
    x = library.put(counting(2, 3))
    with pytest.raises(error, match=message):
        call(x)
    assert_same(library.get(x), counting(2, 3))


@pytest.mark.parametrize("shape", [(0,), (2, 0, 1)])
def test_an_empty_index_may_have_any_rank(shape):
    x, index = np.ones((2, 3)), np.zeros(shape, int)
    assert aten.gather(x, 1, index).shape == shape
    assert_same(aten.scatter(x, 1, index, np.zeros((2, 2))), x)
    assert aten.scatter_add_(x, 0, index, np.zeros(shape)) is x
