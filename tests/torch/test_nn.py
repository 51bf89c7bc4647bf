"""`indexkit.nn`, against torch's functions and modules of the same names."""

import pickle

import pytest

from ..support.routes import ROUTES, taking

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from indexkit import aten, nn  # noqa: E402

IDS = torch.tensor([[5, 2, 5], [2, 2, 2], [0, 5, 7]])


def results(function, ids, *args, factors=False, **options):
    """The result, the table afterwards, and the gradients."""
    torch.manual_seed(0)
    leaves = [torch.randn(9, 4, dtype=torch.float64, requires_grad=True)]
    if factors:
        leaves.append(torch.randn(ids.shape, dtype=torch.float64, requires_grad=True))
        options["per_sample_weights"] = leaves[1]
    result = function(ids, leaves[0], *args, **options)
    return result, leaves[0], *torch.autograd.grad(result, leaves, torch.randn_like(result))


def check(name, *args, **options):
    want = results(getattr(functional, name), *args, **options)
    assert_close(results(getattr(nn, name), *args, **options), want)
    if options.get("mode") != "max":
        result, table, sparse, *others = results(getattr(nn, name), *args, sparse=True, **options)
        rows = sparse.indices()[0].tolist()  # which needs it to be marked as coalesced
        assert rows == sorted(set(rows))
        assert_close((result, table, sparse.to_dense(), *others), want)


OPTIONS = [{}, {"padding_idx": 2}, {"padding_idx": -4, "max_norm": 0.5, "norm_type": 1}]


@pytest.mark.parametrize("options", [*OPTIONS, {"scale_grad_by_freq": True}], ids=str)
@pytest.mark.parametrize("ids", [IDS, IDS.int().T, IDS[0, 0], IDS[:0]], ids=lambda i: str(i.shape))
def test_embedding(ids, options):
    check("embedding", ids, **options)


@pytest.mark.parametrize("padding_idx", [None, 2])
def test_a_small_embedding_has_the_same_bits_on_both_routes(padding_idx):
    ids = torch.randint(9, (20, 10), generator=torch.Generator().manual_seed(0)).T
    found = []
    for route in ROUTES:
        with taking(route):
            found.append(results(nn.embedding, ids, padding_idx))
    assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("mode", ["sum", "mean", "max", "weighted"])
def test_embedding_bag(mode, options):
    options = options | ({"mode": "sum", "factors": True} if mode == "weighted" else {"mode": mode})
    check("embedding_bag", IDS, **options)
    check("embedding_bag", IDS.flatten(), torch.tensor([0, 0, 4, 6]), **options)
    ends = torch.tensor([0, 3, 9]).int()
    check("embedding_bag", IDS.flatten().int(), ends, include_last_offset=True, **options)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_bag_scales_by_frequency(sparse):
    plain = results(nn.embedding_bag, IDS)[2]
    scaled = results(nn.embedding_bag, IDS, scale_grad_by_freq=True, sparse=sparse)[2]
    counts = IDS.flatten().bincount(minlength=9).clamp(min=1)
    assert_close(scaled.to_dense(), plain / counts[:, None])


def test_the_first_maximum_gets_the_gradient():
    table = torch.zeros(3, 1, requires_grad=True)
    nn.embedding_bag(torch.tensor([[2, 0, 1]]), table, mode="max").backward()
    assert table.grad.tolist() == [[0], [0], [1]]


def test_jagged_ids():
    bags = torch.nested.nested_tensor([IDS[0], IDS[2, :2]], layout=torch.jagged)
    assert_close(results(nn.embedding_bag, bags), results(functional.embedding_bag, bags))
    table = torch.randn(9, 4)
    padded = [module.embedding(bags, table).to_padded_tensor(0.0) for module in (nn, functional)]
    assert_close(*padded)
    pairs = torch.nested.nested_tensor([IDS.T, IDS[:2]], layout=torch.jagged).transpose(1, 2)
    assert_close(nn.embedding(pairs, table).unbind(), [table[part] for part in pairs.unbind()])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_nested_ids_that_are_refused():
    gaps = torch.nested.nested_tensor_from_jagged(IDS[0], torch.tensor([0, 2, 3]), IDS[0, :2] // 4)
    with pytest.raises(ValueError, match="no gaps"):
        nn.embedding_bag(gaps, torch.ones(9, 4))
    for function in nn.embedding, nn.embedding_bag:
        with pytest.raises(TypeError, match="jagged"):
            function(torch.nested.nested_tensor(list(IDS)), torch.ones(9, 4))


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_offsets_start_at_zero_under_a_transform_too(mode):
    with pytest.raises(ValueError, match="offsets"):
        torch.vmap(nn.embedding_bag, (0, None, None))(IDS, torch.ones(9, 4), IDS[1], mode=mode)


def test_a_batch_of_sparse_gradients_is_refused():
    with pytest.raises(NotImplementedError, match="sparse=False"):
        torch.func.jacrev(lambda table: nn.embedding(IDS, table, sparse=True))(torch.ones(9, 4))


@pytest.mark.parametrize("function", [nn.embedding, nn.embedding_bag])
@pytest.mark.parametrize("sparse", [False, True])
def test_half_gradients_sum_in_float32(function, sparse):
    table = torch.zeros(2, 3, dtype=torch.bfloat16, requires_grad=True)
    function(torch.zeros(4096, 1, dtype=torch.int64), table, sparse=sparse).sum().backward()
    assert table.grad.to_dense().tolist() == [[4096] * 3, [0] * 3]


@pytest.mark.parametrize("function", [nn.embedding, nn.embedding_bag])
def test_a_sparse_gradient_does_not_follow_the_table(route, function):
    table = torch.ones(1, 2, requires_grad=True).expand(2**40, 2)
    result = function(torch.tensor([[2**39], [3], [2**39]]), table, sparse=True)
    (grad,) = torch.autograd.grad(result.sum(), table)
    assert (grad.indices().tolist(), grad.values().tolist()) == ([[3, 2**39]], [[1, 1], [2, 2]])


@pytest.mark.parametrize("function", [nn.embedding, nn.embedding_bag])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("bad", [-1, 9])
def test_a_bad_id_raises_and_changes_nothing(function, options, bad):
    table = torch.ones(9, 4)
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds"):
        function(torch.tensor([[0, bad]]), table, **options)
    assert table.eq(1).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda table: nn.embedding(IDS.float(), table), TypeError, "must hold integers"),
        (lambda table: nn.embedding(IDS, table[0]), ValueError, "two axes"),
        (lambda table: nn.embedding(IDS, table, 9), ValueError, "padding_idx 9"),
        (lambda table: nn.embedding_bag(IDS[0], table), ValueError, "1-d with 1-d offsets"),
        (lambda table: nn.embedding_bag(IDS, table, mode="min"), ValueError, "mode must be"),
        (lambda table: nn.embedding_bag(IDS[0], table, IDS[2]), ValueError, "offsets"),
        (lambda table: nn.embedding_bag(IDS[0], table, IDS[1]), ValueError, "start at 0"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(9, 4))


@pytest.mark.parametrize("name", ["Embedding", "EmbeddingBag"])
def test_modules_stand_in_for_torchs(name):
    theirs, ours = [getattr(module, name)(9, 4, padding_idx=2) for module in (torch.nn, nn)]
    ours.load_state_dict(theirs.state_dict())
    stored = pickle.dumps(ours)
    assert isinstance(ours, type(theirs)) and b"indexkit._" not in stored
    assert_close(pickle.loads(stored)(IDS), theirs(IDS))


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is")
@pytest.mark.parametrize("kind", [nn.Embedding, nn.EmbeddingBag])
def test_modules_under_the_older_tracers(kind):
    model = torch.nn.Sequential(kind(9, 4, padding_idx=2))
    assert torch.equal(torch.fx.symbolic_trace(model)(IDS), model(IDS))
    if hasattr(torch.jit, "script"):
        with pytest.raises(RuntimeError, match=r"use torch\.export"):
            torch.jit.script(model)


def test_a_sparse_optimizer_takes_the_gradient():
    layer = nn.Embedding(9, 4, sparse=True)
    before = layer.weight.detach().clone()
    layer(IDS).sum().backward()
    torch.optim.SparseAdam(layer.parameters()).step()
    assert (layer.weight != before).all(1).nonzero().flatten().tolist() == [0, 2, 5, 7]


def on_both_routes(name, ids, width, *args, **options):
    """The bits of the result and of the gradient. Torch's own operators serve one of the routes."""
    found = []
    for route in ROUTES:
        torch.manual_seed(0)
        table = torch.randn(50, width) * 10.0 ** torch.randint(-3, 4, (50, 1))
        table[:2] = -0.0
        with taking(route):
            result = getattr(nn, name)(ids, table.requires_grad_(), *args, **options)
            incoming = torch.randn_like(result).where(torch.rand_like(result) < 0.7, -0.0)
            (grad,) = torch.autograd.grad(result.add_(-0.0), table, incoming)
        parts = [grad.values(), grad.indices().float()] if grad.is_sparse else [grad]
        found.append([part.detach().view(torch.int32) for part in (result, *parts)])
    assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("count", "width"), [(6, 1), (60, 7), (480, 64), (3000, 130)])
def test_calls_of_middling_size_have_the_same_bits_on_both_routes(count, width, sparse):
    generator = torch.Generator().manual_seed(count)
    ids = torch.randint(50, (count,), generator=generator)
    starts = torch.randint(count + 1, (count // 3,), generator=generator).sort().values
    starts[:2], ids[:2] = torch.tensor([0, 2]), torch.tensor([0, 1])
    starts = starts.cummax(0).values
    for shape in (count,), (count // 3, 3):
        on_both_routes("embedding", ids.view(shape), width, sparse=sparse)
    for mode in "sum", "mean":
        on_both_routes("embedding_bag", ids, width, starts, mode=mode, sparse=sparse)
        on_both_routes("embedding_bag", ids.view(-1, 3), width, mode=mode, sparse=sparse)
    ends = torch.tensor([0, 0, 2, 2, count, count])
    for has_end in False, True:
        options = {"mode": "sum", "sparse": sparse, "include_last_offset": has_end}
        on_both_routes("embedding_bag", ids, width, ends, **options)


@pytest.mark.parametrize("width", [1, 64])
@pytest.mark.parametrize(
    ("ids", "starts", "error"),
    [
        ([0, -1, 2], [0, 1], IndexError),
        ([0, 1, 9], [0, 1], IndexError),
        ([0, 1, 2], [0, 2, 1], ValueError),
        ([0, 1, 2], [0, -1], ValueError),
        ([0, 1, 2], [0, 4], ValueError),
        ([0, 1, 2], [1, 2], ValueError),
    ],
)
def test_a_bad_bag_of_float32_is_refused_on_both_routes(route, width, ids, starts, error):
    with pytest.raises(error):
        nn.embedding_bag(torch.tensor(ids), torch.ones(9, width), torch.tensor(starts), mode="sum")


@pytest.mark.parametrize("width", [1, 3, 64])
def test_the_gradient_of_index_select_is_summed_in_order_on_both_routes(width):
    torch.manual_seed(0)
    x, index = torch.randn(40, width, requires_grad=True), torch.randint(40, (9000,))
    incoming, found = torch.randn(9000, width), []
    for route in ROUTES:
        with taking(route):
            found += torch.autograd.grad(aten.index_select(x, 0, index), x, incoming)
    assert_close(*found, rtol=0, atol=0)


def test_a_small_sparse_gradient_stays_coalesced_in_grad():
    table = torch.ones(9, 2, requires_grad=True)
    with taking("numpy"):
        nn.embedding_bag(IDS, table, mode="sum", sparse=True).sum().backward()
    assert table.grad.coalesce().indices().tolist() == [[0, 2, 5, 7]]
    assert table.grad.is_coalesced() or torch.backends.cpu.get_cpu_capability()[:3] != "AVX"


@pytest.mark.parametrize("offsets", [[0, 7], [0, 2, 1]], ids=str)
def test_bad_offsets_leave_the_table_without_its_max_norm(route, offsets):
    table = torch.ones(4, 3)
    with pytest.raises(ValueError, match="offsets"):
        nn.embedding_bag(torch.tensor([0, 1, 2]), table, torch.tensor(offsets), max_norm=1.0)
    assert table.eq(1).all()


class RenormedBags(torch.nn.Module):
    def forward(self, table, offsets):
        return nn.embedding_bag(torch.tensor([0, 1, 2]), table, offsets, max_norm=1.0)


@pytest.mark.parametrize("watcher", ["mode", "vmap", "grad", "export"])
def test_bad_offsets_leave_a_watched_table_without_its_max_norm(watcher):
    bags, table = RenormedBags(), torch.ones(4, 3)
    good, bad = torch.tensor([0, 1, 2]), torch.tensor([0, 2, 1])
    with pytest.raises(ValueError, match="offsets"):
        if watcher == "mode":
            with FlopCounterMode(display=False):
                bags(table, bad)
        elif watcher == "vmap":
            torch.vmap(bags, (None, 0))(table, torch.stack([good, bad]))
        elif watcher == "grad":
            torch.func.grad(lambda weight: bags(weight, bad).sum())(table)
        else:
            torch.export.export(bags, (table.clone(), good)).module()(table, bad)
    assert table.eq(1).all()


def test_a_bag_refuses_bool_ids(route):
    with pytest.raises(TypeError, match="integers"):
        nn.embedding_bag(torch.tensor([True]), torch.ones(4, 3), torch.tensor([0]), mode="sum")
