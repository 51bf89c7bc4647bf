"""Every kind of call gives eager mode's values and derivatives under torch's transforms."""

import functools

import numpy as np
import pytest

import indexkit as ik

torch = pytest.importorskip("torch")

from torch import func  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils import checkpoint  # noqa: E402

from .calls import CALLS, arguments, flat, masks  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is")  # by forward mode itself
each_call = pytest.mark.parametrize("call", CALLS, ids=lambda call: call.__name__)


def with_gradients(function, *args):
    result = function(*args)
    return result, torch.autograd.grad(result.sum(), args[:2])


@functools.cache
def jacobians(call):
    x, v, i = arguments()
    return torch.autograd.functional.jacobian(lambda x, v: flat(call)(x, v, i), (x, v))


@each_call
def test_jacobians(call):
    x, v, i = arguments()
    for transform in func.jacrev, func.jacfwd:
        assert_close(transform(flat(call), (0, 1))(x, v, i), jacobians(call))
    for strategy in "reverse-mode", "forward-mode":
        found = torch.autograd.functional.jacobian(
            lambda x, v: flat(call)(x, v, i), (x, v), vectorize=True, strategy=strategy
        )
        assert_close(found, jacobians(call))


@pytest.mark.slow
@each_call
def test_each_order_of_two_modes_gives_the_hessian(call):
    x, v, i = arguments()

    def total(both):
        return flat(call)(both[: len(x)], both[len(x) :], i).sum()

    both = torch.cat([x, v])
    want = torch.autograd.functional.hessian(total, both)
    for outer in func.jacrev, func.jacfwd:
        for inner in func.grad, func.jacfwd:
            assert_close(outer(inner(total))(both), want)


@each_call
@pytest.mark.parametrize("axes", [(0, None, None), (None, 1, None), (2, 0, 0), (None, None, 0)])
def test_vmap(call, axes):
    if call is masks and axes[2] is not None:
        pytest.skip("each member would select its own number of elements")
    first, second = arguments(), arguments(seed=1)
    second = [a if axis is None else b for a, b, axis in zip(first, second, axes, strict=True)]
    batch = [
        a if axis is None else torch.stack([a, b], axis)
        for a, b, axis in zip(first, second, axes, strict=True)
    ]
    want = torch.stack([flat(call)(*first), flat(call)(*second)])
    assert_close(func.vmap(flat(call), axes)(*batch), want)


def test_vmap_over_no_members():
    ids = torch.zeros(0, 2, dtype=torch.int64)
    assert func.vmap(lambda i: ik.getitem(torch.ones(3, 4), i))(ids).shape == (0, 2, 4)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ik.getitem(x, ([0], [1])),
        lambda x: ik.getitem(x, torch.ones(3, 2, dtype=torch.bool)),
        lambda x: ik.at(x)[[0, 1], [1, 0]].set(7.0),
        lambda x: ik.getitem_grad(x[0], ([0, 1], [1, 0]), (3,)),
    ],
)
def test_a_subscript_too_many_does_not_reach_the_batch(call):
    with pytest.raises(IndexError, match="1-dimensional, but 2 were indexed"):
        func.vmap(call)(torch.ones(2, 3))


def test_a_fill_with_axes_does_not_broadcast_along_the_batch():
    def read(x, ids):
        return ik.getitem(x, ids, mode="drop", fill_value=torch.tensor([-1.0, -2.0]))

    x, ids = torch.tensor([[3.0], [4.0]]), torch.tensor([[0, 9], [9, 9]])
    assert func.vmap(read, (0, None))(x, ids[1]).tolist() == [[-1, -2], [-1, -2]]
    assert func.vmap(read, (None, 1))(x[0], ids.T).tolist() == [[3, -2], [-1, -2]]


def test_gradients_for_each_sample():
    table, ids = torch.arange(4.0), torch.tensor([[0, 0], [1, 3]])
    loss = func.grad(lambda table, i: ik.getitem(table, i).square().sum())
    assert func.vmap(loss, (None, 0))(table, ids).tolist() == [[0, 0, 0, 0], [0, 2, 0, 6]]


@each_call
def test_functionalize(call):
    assert_close(func.functionalize(flat(call))(*arguments()), flat(call)(*arguments()))


@each_call
def test_meta_and_fake_tensors(call):
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def layouts(results):
        return [(part.shape, part.dtype) for part in results]

    want = layouts(call(*arguments()))
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
    fakes = [mode.from_tensor(tensor) for tensor in arguments()]
    with mode:
        assert layouts(call(*fakes)) == want
    meta = [tensor.to("meta") for tensor in arguments()]
    if call is masks:
        with pytest.raises(NotImplementedError, match="meta tensors have no values"):
            call(*meta)
    else:
        assert layouts(call(*meta)) == want


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize(
    "call",
    [
        lambda x, v, i: ik.accumulate(x, i, v),
        lambda x, v, i: ik.getitem(x, i + 9, mode="drop", fill_value=v[0, 0]),
        lambda x, v, i: ik.segment_reduce(x[:4], i, 5, weights=v),
    ],
)
def test_a_meta_operand_of_a_real_tensor_is_refused(call, place):
    x, *operands = arguments()
    operands[place] = operands[place].to("meta")
    with pytest.raises(ValueError, match="on meta"):
        call(x, *operands)
    assert torch.equal(x, arguments()[0])


def test_real_operands_may_serve_a_meta_tensor():
    values = torch.ones(2, device="meta")
    assert ik.segment_reduce_grad([1.0], values, [0, 0])[0].is_meta
    assert ik.accumulate(values, [0], torch.ones(1)).is_meta


def test_transforms_ignore_the_default_device():
    v, i = torch.ones(2), torch.zeros(2, dtype=torch.int64)
    with torch.device("meta"):
        _, tangent = func.jvp(lambda v: ik.segment_reduce(v, i, 2, "mean"), (v,), (v,))
        rows = func.vmap(lambda i: ik.getitem(v, [i, 1]))(i)
    assert tangent.tolist() == [1, 0] and rows.tolist() == [[1, 1], [1, 1]]


class Marked(torch.Tensor):
    pass


@each_call
def test_subclasses(call):
    from torch.testing._internal.two_tensor import TwoTensor

    x, v, i = arguments()
    got = flat(call)(x.as_subclass(Marked), v.as_subclass(Marked), i)
    assert type(got) is Marked and torch.equal(got, flat(call)(x, v, i))
    both = flat(call)(TwoTensor(x, 2 * x), TwoTensor(v, v.clone()), i)
    assert_close((both.a, both.b), (flat(call)(x, v, i), flat(call)(2 * x, v, i)))


@pytest.mark.parametrize(
    "write",
    [
        lambda x, v, i: ik.aten.index_add(x, 0, i, v, alpha=2),
        lambda x, v, i: ik.aten.index_reduce(x, 0, i, source=v, reduce="mean"),
        lambda x, v, i: ik.aten.masked_fill(x, x > 0, v[0, 0]),
        lambda x, v, i: ik.at(x)[i].add(v),
    ],
)
def test_a_copy_of_a_plain_tensor_takes_the_subclass_of_the_value(write):
    from torch.testing._internal.two_tensor import TwoTensor

    x, v, i = arguments()
    assert type(write(x, v.as_subclass(Marked), i)) is Marked
    both = write(x, TwoTensor(v, 2 * v), i)
    assert_close((both.a, both.b), (write(x, v, i), write(x, 2 * v, i)))


class Wrapper(torch.Tensor):
    """As PyG's `EdgeIndex`: it has no memory, and gives its tensor to the operators."""

    @staticmethod
    def __new__(cls, inner):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        wrapper.inner = inner
        return wrapper

    def __tensor_flatten__(self):
        return ["inner"], None

    @classmethod
    def __torch_dispatch__(cls, operator, types, args, kwargs=None):
        args = torch.utils._pytree.tree_map_only(cls, lambda wrapper: wrapper.inner, args)
        return operator(*args, **(kwargs or {}))


def test_a_wrapper_serves_as_an_index():
    x, ids = torch.arange(3.0), Wrapper(torch.tensor([2, 0, 2]))
    for index in ids, ik.prepare((3,), ids):
        assert ik.getitem(x, index).tolist() == [2, 0, 2]
        assert ik.coalesce(index, x, 3)[1].tolist() == [1, 2]


def test_the_tangents_in_a_list_are_not_lost():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor(1.0), torch.tensor(5.0))
        result = ik.at(torch.zeros(2))[[0, 1]].add([2.0, dual])
        assert forward_ad.unpack_dual(result).tangent.tolist() == [0, 5]


def test_a_subclass_is_written_in_place_with_no_copy():
    table = torch.zeros(1).expand(2**40).as_subclass(Marked)
    assert ik.setitem(table, [5], 2.0) is table and table[5] == 2


def checkpointed(**options):
    return lambda function: functools.partial(checkpoint.checkpoint, function, **options)


def saving_our_operators():
    def policy(context, operator, *args, **kwargs):
        return operator is torch.ops.indexkit.getitem.default

    return checkpoint.create_selective_checkpoint_contexts(policy)


def on_a_default_device(function):
    def call(*args):
        with torch.device("meta"):
            return function(*args)

    return call


WRAPPERS = {
    "reentrant": checkpointed(use_reentrant=True),
    "not reentrant": checkpointed(use_reentrant=False),
    "selective": checkpointed(use_reentrant=False, context_fn=saving_our_operators),
    "autocast": torch.autocast("cpu"),
    "default device": on_a_default_device,
}


@each_call
@pytest.mark.parametrize("name", WRAPPERS)
def test_contexts(call, name):
    want = with_gradients(flat(call), *arguments(requires_grad=True))
    x, v, i = arguments(requires_grad=True)
    result = WRAPPERS[name](flat(call))(x, v, i)
    result.sum().backward()
    assert_close((result, (x.grad, v.grad)), want)


@pytest.mark.slow
@each_call
def test_autocast_changes_no_dtype(call):
    x, v, i = arguments()
    args = x.float(), v.float(), i  # autocast leaves double precision alone
    assert_close(torch.autocast("cpu")(call)(*args), call(*args), rtol=0, atol=0)


def test_what_has_no_operator_is_refused():
    table = np.zeros(3)
    with pytest.raises(TypeError, match="not supported under torch's tracers"):
        func.vmap(lambda i: torch.from_numpy(ik.getitem(table, i)))(torch.zeros(2, 1).long())
    with pytest.raises(RuntimeError, match="fill_value gets no gradient"):
        func.grad(lambda v: ik.getitem(torch.ones(2), 0, fill_value=v))(torch.ones(()))
