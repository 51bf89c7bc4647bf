"""Every kind of call is captured whole by torch's tracers, and replays on other data."""

import logging
import re
import runpy
import sys

import numpy as np
import pytest

import indexkit as ik

from ..support.processes import ROOT

torch = pytest.importorskip("torch")

from torch.autograd import forward_ad  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402
from torch.testing import assert_close  # noqa: E402

from indexkit import aten, nn  # noqa: E402

from .calls import arguments, embeddings, flat, masks, prepared, reads, statistics, writes  # noqa: E402
from .test_transforms import each_call, with_gradients  # noqa: E402


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def other_arguments(call, requires_grad=False):
    sizes = {} if call is prepared else {"rows": 9, "entries": 7}
    return arguments(**sizes, seed=1, requires_grad=requires_grad)


class Model(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.call = flat(call)

    def forward(self, x, v, i):
        return self.call(x, v, i)


@each_call
@pytest.mark.parametrize("pre_dispatch", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_make_fx(call, pre_dispatch):
    graph = make_fx(flat(call), pre_dispatch=pre_dispatch)(*arguments())
    assert torch.equal(graph(*arguments(seed=1)), flat(call)(*arguments(seed=1)))


def test_a_traced_write_is_not_lost():
    given = torch.ones(2), torch.tensor([0, 2])
    graph = make_fx(lambda v, i: ik.accumulate(torch.zeros(3), i, v))(*given)
    assert graph(*given).tolist() == [1, 0, 1]


def test_a_compiled_function_is_one_graph():
    compiled = torch.compile(flat(reads), fullgraph=True, backend="aot_eager")
    args = arguments(requires_grad=True)
    assert_close(with_gradients(compiled, *args), with_gradients(flat(reads), *args))


@pytest.mark.slow
@each_call
def test_one_compiled_graph_serves_every_size(call):
    compiled = torch.compile(flat(call), fullgraph=True, dynamic=True, backend="aot_eager")
    compiled(*arguments(requires_grad=True))
    args = other_arguments(call, requires_grad=True)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(with_gradients(compiled, *args), with_gradients(flat(call), *args))


@pytest.mark.slow
@each_call
def test_compiled_with_no_gradient(call):
    compiled = torch.compile(flat(call), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(*arguments()), flat(call)(*arguments()))


@pytest.mark.slow
@each_call
def test_compiled_autograd(call):
    want = with_gradients(flat(call), *arguments(requires_grad=True))[1]
    x, v, i = arguments(requires_grad=True)
    loss = flat(call)(x, v, i).sum()
    compiler = torch.compile(backend="aot_eager", fullgraph=True)
    with torch._dynamo.compiled_autograd._enable(compiler):
        loss.backward()
    assert_close((x.grad, v.grad), want)


@pytest.mark.slow
@each_call
def test_aot_function(call):
    from functorch.compile import aot_function, nop

    args = arguments(requires_grad=True)
    traced = aot_function(flat(call), nop, dynamic=call is masks)
    assert_close(with_gradients(traced, *args), with_gradients(flat(call), *args))


@pytest.mark.slow
@each_call
@pytest.mark.parametrize("strict", [False, True])
def test_export(call, strict):
    rows, entries = [torch.export.Dim(name, min=4, max=999) for name in ("rows", "entries")]
    dynamic = None if call is prepared else ({0: rows}, {0: entries}, {0: entries})
    program = torch.export.export(Model(call), arguments(), dynamic_shapes=dynamic, strict=strict)
    args = other_arguments(call, requires_grad=True)
    assert_close(with_gradients(program.module(), *args), with_gradients(flat(call), *args))


@pytest.mark.slow
def test_numpy_calls_in_a_compiled_function_run_eagerly(caplog):
    tables = [np.arange(size) for size in range(3, 15)]

    def model(x, table):
        ik.accumulate(table, [0, 0], 1)
        return x + torch.from_numpy(ik.take(ik.getitem(table, [2, 0]), [1]).astype("f4"))

    logger = logging.getLogger("torch._dynamo")
    logger.addHandler(caplog.handler)
    try:
        for table in tables:
            assert torch.compile(model, backend="eager")(torch.ones(1), table).tolist() == [3]
    finally:
        logger.removeHandler(caplog.handler)
    assert not [text for text in caplog.messages if ik.__path__[0] in text]


@pytest.mark.slow
@pytest.mark.parametrize("call", [reads, embeddings], ids=lambda call: call.__name__)
def test_inductor(call):
    compiled = torch.compile(flat(call), fullgraph=True, dynamic=True)
    args = arguments(requires_grad=True)
    assert_close(with_gradients(compiled, *args), with_gradients(flat(call), *args))


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_aten_refuses_an_ignore_label(backend):
    scores, labels = torch.arange(200.0, requires_grad=True)[None], torch.tensor([[-100]])
    for call in aten.gather, lambda *args: aten.scatter_add(*args, 1.0):
        with pytest.raises(IndexError, match="index -100"):
            torch.compile(call, fullgraph=True, backend=backend)(scores, 1, labels)


@pytest.mark.slow
def test_a_compiled_call_shares_what_a_selection_keeps(monkeypatch):
    monkeypatch.setattr("indexkit._ops.segment.replay.ONE_BLOCK", 0)  # as for a large call
    segments = ik.prepare((3,), [2, 0, 2])
    reduce = torch.compile(ik.segment_reduce, fullgraph=True, backend="aot_eager")
    values = torch.ones(3, 64, requires_grad=True)
    reduce(values, segments, op="max", gather=segments).sum().backward()
    assert values.grad[:, 0].tolist() == [1, 0, 1]
    assert segments._index.memo


@pytest.mark.slow
@pytest.mark.parametrize("call", [masks, statistics], ids=lambda call: call.__name__)
def test_the_compiler_by_default_allows_no_shape_that_depends_on_values(call):
    compiled = torch.compile(flat(call), backend="aot_eager")
    args = arguments(requires_grad=True)
    assert_close(with_gradients(compiled, *args), with_gradients(flat(call), *args))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_forward_mode_inside_a_compiled_function(backend):
    x, v, i = arguments()
    traced = make_fx(flat(writes))(x, v, i)

    def tangents(x, v):
        found = [torch.func.jvp(lambda v, f=f: f(x, v, i), (v,), (v,))[1] for f in functions]
        with forward_ad.dual_level():
            result = flat(writes)(x, forward_ad.make_dual(v, v), i)
            return *found, forward_ad.unpack_dual(result).tangent

    functions = flat(writes), traced
    assert_close(torch.compile(tangents, fullgraph=True, backend=backend)(x, v), tangents(x, v))


@pytest.mark.slow
def test_selections_under_a_compiler_in_inference_mode():
    read = torch.compile(ik.getitem, fullgraph=True, backend="aot_eager")
    with torch.inference_mode():
        for ids in [2, 0], [1, 1]:
            assert read(torch.arange(3), ik.prepare((3,), ids)).tolist() == ids


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_a_compiled_sparse_gradient(kind, backend):
    layer, ids = kind(9, 4, padding_idx=2, sparse=True), torch.tensor([[5, 2, 5], [0, 5, 7]])
    want, got = [
        torch.autograd.grad(function(ids).sum(), layer.weight)[0]
        for function in (layer, torch.compile(layer, backend=backend))
    ]
    assert got.indices().tolist() == [[0, 5, 7]] and torch.equal(got.values(), want.values())


@pytest.mark.slow
def test_compiled_jagged_ids():
    layer = nn.Embedding(9, 4)
    ids = torch.nested.nested_tensor([torch.arange(2), torch.arange(3)], layout=torch.jagged)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(ids).unbind(), layer(ids).unbind())


@pytest.mark.slow
def test_extents_that_depend_on_values():
    def model(x, v, i):
        v, i = v[i > 1], i[i > 1]  # two extents that are equal, which no tracer can know
        places = i[:, None].expand(-1, 2)
        return (
            aten.gather(x, 0, places),
            aten.scatter_add(x, 0, places, v),
            aten.index_add(x, 0, i, v),
            aten.put(x, i, v[:, 0]),
            aten.masked_fill(v, v > 0, 1.0),
            aten.masked_fill(v, v[:, :1] > 0, 1.0),
            ik.at(x)[1 : i.shape[0]].add(1.0),
            nn.embedding_bag(i, x, i.new_zeros(1), mode="sum", per_sample_weights=v[:, 0]),
        )

    compiled = torch.compile(model, fullgraph=True, backend="eager")
    x, v, i = arguments()
    for ids in i, 0 * i:
        assert_close(compiled(x, v, ids), model(x, v, ids))


@pytest.mark.slow
@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_tensor_serves_as_a_count(fullgraph):
    def model(v, i):
        size = i.max() + 2
        sums = ik.segment_reduce(ik.segment_softmax(v, i, size), i, num_segments=size)
        return sums + ik.getitem_grad(v, i, (size, 3))

    compiled = torch.compile(model, fullgraph=fullgraph, backend="aot_eager")
    _, v, i = arguments(requires_grad=True)
    for ids in i, 0 * i:
        assert_close(compiled(v, ids), model(v, ids))


def test_symbolic_sizes_serve_as_numbers():
    def model(x, v):
        return ik.at(x)[[0, v.shape[0]]].set([100 * v.shape[0], 1])

    x = torch.zeros(9, dtype=torch.uint8)
    trace = make_fx(model, tracing_mode="symbolic")
    assert trace(x.long(), torch.ones(2))(x.long(), torch.ones(4))[::4].tolist() == [400, 1, 0]
    with pytest.raises(OverflowError, match="300 out of bounds"):
        trace(x, torch.ones(3))


@pytest.mark.slow
def test_a_negative_symbol_wraps_into_an_unsigned_tensor_as_in_torch():
    def fill(library, x, value):
        x = library.scatter(x, 0, torch.tensor([0]), value)
        return library.masked_fill(x, x == 0, value - 1)

    compiled = torch.compile(fill, fullgraph=True, backend="aot_eager")
    x = torch.zeros(2, dtype=torch.uint8)
    for value in 3, 4, -3, -5, 7:
        assert_close(compiled(aten, x, value), fill(torch, x, value))


@pytest.mark.slow
def test_a_sparse_softmax_wraps_uint64_ids_by_a_symbolic_size():
    def shares(scores, ids, size):
        return ik.segment_softmax(scores, ids, size, mode="wrap")

    compiled = torch.compile(shares, fullgraph=True, dynamic=True)
    for size in 10**12, 10**12 + 7:
        ids = torch.tensor(np.array([0, 2**64 - 1, 0, (2**64 - 1) % size], "u8"))
        scores = torch.zeros(4, requires_grad=True)
        compiled(scores, ids, size).backward(torch.tensor([4.0, 8, 0, 0]))
        assert scores.grad.tolist() == [1, 2, -1, -2]


@pytest.mark.slow
def test_the_attention_example_learns_as_plain_torch_does(monkeypatch, capsys):
    options = ["--nodes=200", "--edges=2000", "--steps=15", "--backend=aot_eager"]
    monkeypatch.setattr(sys, "argv", ["example", *options])
    runpy.run_path(str(ROOT / "examples" / "graph_attention.py"), run_name="__main__")
    found = re.findall(r"loss (\S+) -> (\S+) .* (\S+) MB", capsys.readouterr().out)
    ours, theirs = np.array(found, float)
    assert ours[1] < ours[0] / 2
    assert ours[:2] == pytest.approx(theirs[:2], abs=0.01)
    assert 0 < ours[2] < theirs[2]  # with no compiler to fuse them, torch holds every message
