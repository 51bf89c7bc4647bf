"""`backend="indexkit"` gives eager's values and gradients, fuses chains, and leaves near misses."""

import logging
import random
import re
import textwrap
from math import inf

import pytest

torch = pytest.importorskip("torch")

from functorch.compile import make_boxed_func  # noqa: E402
from torch._dynamo.backends.common import aot_autograd  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

from indexkit import _backend  # noqa: E402

slow = pytest.mark.slow
NODES, EDGES, WIDTH = 7, 12, 3
LEAST_WORK = _backend.chains.LEAST_WORK

# A program is one line of each list. It gathers rows `j` of `x`, scales them by `w` into `m`, and
# scatters those by `i` into `t`. It returns `t`, and whatever it adds to `also`.
GATHERS = [
    "m = x.index_select(0, j)",
    "m = torch.index_select(x, dim=-2, index=j)",
    "m = x[j]",
    "m = x[j - len(x), :]",
    "m = x[..., j, :]",
    "m = x.gather(0, j[:, None].expand(-1, x.shape[1]))",
]
SCALINGS = [
    "",
    "m = w.view(-1, 1) * m",
    "m = torch.mul(m, w[:, None]) * 0.3",
    "m = m / (w[:, None] + 2)",
    "m *= w.unsqueeze(-1)",
    "m = m * x[i].sin()",
    "m = m * x[0]",
    "m = (m + w[:, None]).tanh()",
    "m = m * (w[:, None].float() + 2).long()",
]
TARGETS = [
    "t = m.new_zeros(x.shape)",
    "t = torch.zeros_like(x)",
    "t = torch.full(x.shape, 0.0, dtype=x.dtype)",
]
SPREAD = "i.view(-1, 1).expand_as(m)"
SCATTERS = [
    f"t = t.scatter_add_(0, {SPREAD}, m)",
    f"t = torch.scatter_add(t, dim=-2, index={SPREAD}, src=m)",
    "t.scatter_add_(0, i[:, None].repeat(1, m.shape[1]), m)",
    "t.index_add_(0, i, m)",
    "t = t.index_add(0, i.int(), m)",
    f"t.scatter_reduce_(0, {SPREAD}, m, 'sum')",
    f"t.scatter_reduce_(0, {SPREAD}, m, 'mean', include_self=False)",
    f"t = t.scatter_reduce(0, {SPREAD}, m, reduce='amax', include_self=False)",
    "t.index_reduce_(0, i, m, 'amin', include_self=False)",
]
SUM = TARGETS[1], SCATTERS[3]
ENDINGS = ["", "t = t + x", "t = t.relu()"]

# Each adds a line before the scatter, or takes the scatter's place. The log must hold the reason.
INTRUSIONS = {
    "t = t + x": "not fresh",
    "t[0] = 1": "not fresh",
    "t[1:].add_(x[1:])": "not fresh",
    "t = x.clone()": "not fresh",
    "also += [m.sum()]": "also used",
    "also += [m]": "also used",
    "m[0] = 0": "also used",
    "x.detach().mul_(2)": "may change",
    "x.detach()[0] = 5": "may change",
    "torch.nn.functional.relu(x.detach(), True)": "may change",
    "torch.neg(x.detach(), out=x.detach())": "may change",
    "y = x * 1; y.unsqueeze_(0)": "changes a shape",
}
OTHER_SCATTERS = {
    "t.index_add_(0, i, m, alpha=2)": "not a plain",
    f"t.scatter_reduce_(0, {SPREAD}, m, 'amax')": "takes part",
    f"t.scatter_reduce_(0, {SPREAD}, m, 'mean')": "takes part",
    f"t.scatter_reduce_(0, {SPREAD}, m, 'prod', include_self=False)": "not a plain",
    "t.scatter_add_(0, (i[:, None] + torch.arange(m.shape[1])) % len(x), m)": "one id for each",
    "k = i[:, None].repeat(1, 3); k[:, 1] = 0; t.scatter_add_(0, k, m)": "one id for each",
    "t = t.scatter_add(0, i[:, None], m.detach()[:, :1] * w[:, None])": "target's rows",
}
SOFTMAX = """
s = x[j] * w[:, None]
spread = i[:, None].expand_as(s)
peaks = s.new_zeros(x.shape).scatter_reduce_(0, spread, s.detach(), 'amax', include_self=False)
e = (s - peaks[i]).exp()
totals = torch.zeros_like(x)
totals.index_add_(0, i, e)
t = e / (totals + 1e-17).index_select(0, i)
"""

pytestmark = pytest.mark.filterwarnings("ignore:index_reduce")


@pytest.fixture(autouse=True)
def log(monkeypatch, caplog):
    torch.compiler.reset()
    monkeypatch.setattr(_backend.chains, "LEAST_WORK", 0)
    caplog.set_level(logging.INFO, "indexkit.backend")
    return caplog


def program(*lines):
    body = "\n".join(["also = []", "x = x * 1", *lines, "return [t, *also]"])
    names = {"torch": torch, "inf": inf}
    exec(f"def model(x, w, i, j):\n{textwrap.indent(body, '    ')}", names)
    return names["model"]


def arguments(nodes=NODES, edges=EDGES, dtype=torch.float64):
    """The last segment is empty. No edge stands twice, so no extreme is tied."""
    torch.manual_seed(0)
    x, w = torch.randn(nodes, WIDTH, dtype=dtype), torch.rand(edges, dtype=dtype)
    pairs = torch.randperm((nodes - 1) * nodes)[:edges]
    return x.requires_grad_(), w.requires_grad_(), pairs // nodes, pairs % nodes


def outcome(model, x, w, *others):
    results = model(x, w, *others)
    loss = sum(result.nan_to_num(0, 0, 0).sin().sum() for result in results)
    return results, torch.autograd.grad(loss, (x, w), materialize_grads=True)


def compiled(model, calls=None, **options):
    """The pass and autograd's tracer, without the seconds that Inductor takes."""

    def keep_calls(module, inputs):
        module.graph.eliminate_dead_code()
        module.recompile()
        (calls if calls is not None else []).extend(str(n.target) for n in module.graph.nodes)
        return make_boxed_func(module)

    def backend(module, inputs):
        _backend.fuse(module)
        return aot_autograd(fw_compiler=keep_calls)(module, inputs)

    torch.compiler.reset()
    return torch.compile(model, backend=backend, fullgraph=True, **options)


def check(*lines, args=None, **tolerances):
    """Whether the traced graph holds a call of ours, once its outcome has proved to be eager's."""
    model, calls, args = program(*lines), [], args or arguments()
    got, want = outcome(compiled(model, calls), *args), outcome(model, *args)
    assert_close(got, want, **tolerances, msg=lambda text: "\n".join([*lines, text]))
    return any(call.startswith("indexkit.") for call in calls)


def random_lines(seed):
    rng = random.Random(seed)
    return [rng.choice(kind) for kind in (GATHERS, SCALINGS, TARGETS, SCATTERS, ENDINGS)]


@pytest.mark.parametrize("seed", [0, 1, *[pytest.param(k, marks=slow) for k in range(2, 18)]])
def test_a_random_chain_is_fused(seed):
    lines = random_lines(seed)
    # So that no spelling is left out.
    for place, kind in (0, GATHERS), (1, SCALINGS), (3, SCATTERS):
        lines[place] = kind[seed % len(kind)] if seed < len(SCATTERS) else lines[place]
    assert check(*lines)


@slow
@pytest.mark.parametrize(("seed", "line"), list(enumerate(INTRUSIONS | OTHER_SCATTERS)))
def test_a_random_near_miss_is_left_alone(log, seed, line):
    gather, scaling, target, scatter, _ = random_lines(seed)
    if "x.detach" in line:  # eager autograd keeps x for these, and would refuse the write
        gather, scaling = GATHERS[2], SCALINGS[1]
    assert not check(gather, scaling, target, line, *[scatter] * (line in INTRUSIONS))
    assert (INTRUSIONS | OTHER_SCATTERS)[line] in log.text


@slow
def test_a_changed_index_or_gradient_mode_is_left_alone():
    start, end = "t = torch.zeros_like(x); k = j.clone()", "t.index_add_(0, i, m)"
    assert not check(start, "m = x.detach()[k] * w[:, None]", "k.zero_()", end)
    assert not check(start, "with torch.no_grad(): m = x[j]", "m = m * w[:, None]", end)


@slow
def test_operands_may_change_after_the_chain():
    assert check("m = x[j] * w[:, None]", *SUM, "x += t", "t *= 2")


@slow
def test_a_target_of_the_identity_and_a_later_axis():
    target = "t = torch.full((3, len(x)), -inf, dtype=x.dtype)"
    assert check("m = x.T[:, j] * w", target, "t.index_reduce_(1, i, m, 'amax')")


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_narrow_floats(dtype):
    lines = "m = x[j] * w[:, None].float()", "t = m.new_zeros(x.shape).index_add_(0, i, m)"
    close = 20 * torch.finfo(dtype).eps
    assert check(*lines, args=arguments(dtype=dtype), rtol=close, atol=close)


@slow
@pytest.mark.parametrize("scatter", [SCATTERS[3], SCATTERS[6], SCATTERS[7]])
@pytest.mark.parametrize(
    ("dtype", "scaling"),
    [
        (torch.float16, "m = (x * 1e-3)[j] / (w[:, None] * 1e-3 + 1e-3)"),
        (torch.float16, "k = w[:, None] * 20 + 260; m = (x * 1e-2)[j] * k * k; m = m * 1e-3"),
        (torch.float32, "m = (x.detach() * 0)[j] / (w[:, None] * 1e-30 + 1e-20)"),
    ],
)
def test_factors_do_not_overflow_where_the_models_steps_do_not(dtype, scaling, scatter):
    model, calls, (x, w, *ids) = program(scaling, TARGETS[1], scatter), [], arguments(dtype=dtype)
    outcomes = []
    for function in compiled(model, calls), model:
        (result,) = function(x, w, *ids)
        outcomes.append((result, torch.autograd.grad(result.sum(), w)))
    assert any(call.startswith("indexkit.") for call in calls)
    assert_close(*outcomes, rtol=0.02, atol=0.02)


@slow
def test_messages_that_scale_themselves_in_place_are_left_alone():
    model = program("m = x.detach()[j]; h = m; h *= w.detach()[:, None]; h *= m", "m = h", *SUM)
    assert_close(compiled(model)(*arguments()), model(*arguments()))


@slow
def test_a_softmax_keeps_the_layout_of_its_scores():
    heads_first = SOFTMAX.replace("s = x[j] * w[:, None]", "s = (x.T[:, j] * w).contiguous().T")
    assert check(heads_first, "t = t.T.view(-1)")


def test_a_softmax_is_fused(log):
    assert check(SOFTMAX)
    assert "as a softmax" in log.text


@slow
@pytest.mark.parametrize(
    ("scores", "is_fused"),
    [
        ("(x[i - len(x)] * y.index_select(0, j)).sum(-1)", True),
        ("torch.sum(x[i] * x[j], dim=1)", True),
        ("(x[i] * y[j]).sum(-1, True)[:, 0]", False),
        ("(x[i] * y[j]).sum(0)[0] * w", False),
        ("(x[i] * y[:, :1][j]).sum(-1)", False),
        ("(x[i] * y.float()[j]).sum(-1)", False),
        ("(x[i] * (y[j], y.mul_(2))[0]).sum(-1)", False),
    ],
)
def test_scores_of_edges(log, scores, is_fused):
    steps = "y = x.cos()", f"m = x[j] * ({scores})[:, None]", *SUM, "y += 1"
    assert check(*steps, rtol=1e-5, atol=1e-5)
    assert ("as a dot product" in log.text) == is_fused


@slow
def test_a_transform_inside_the_graph_is_left_alone():
    assert not check("m = torch.vmap(lambda k: x[j] * k)(w).sum(0)", "m = x[j] * m", *SUM)


@slow
@pytest.mark.parametrize("spoilt", ["i == i[0], -inf", "w == w[0], inf"])
def test_a_softmax_of_only_masked_scores_or_of_an_overflow_stays_nan(spoilt):
    model = program(SOFTMAX.replace("w[:, None]", f"1 + torch.where({spoilt}, 0)[:, None]"))
    got = compiled(model)(*arguments())[0]
    assert got[0].isnan().all() and not got.isnan().all()
    assert_close(got, model(*arguments())[0], equal_nan=True)


@slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1e-17", "1e-3"),
        ("peaks[i]", "peaks[j]"),
        ("add_(0, i,", "add_(0, j,"),
        ("i, e)", "i, e * 2)"),
        ("s.detach()", "s.detach() * 2"),
        ("'amax'", "'amin'"),
        ("s - peaks[i]", "torch.sub(s, peaks[i], alpha=2)"),
        ("t = e /", "also += [totals]; t = e /"),
        ("t = e /", "s.mul_(2); t = e /"),
    ],
)
def test_a_near_softmax_is_left_alone(log, old, new):
    check(SOFTMAX.replace(old, new))
    assert "as a softmax" not in log.text


@slow
@pytest.mark.parametrize("terms", ["{}", "x[i] * {}.exp()"])
@pytest.mark.parametrize("gather", ["x[j]", "x.index_select(0, j)"])
def test_an_id_raises_or_wraps_as_in_torch(gather, terms):
    model = program(f"m = {terms.format(gather)}", *SUM)
    fused = compiled(model)
    for place in 2, 3:
        for bad in -1, -NODES, -NODES - 1, NODES:
            args = arguments()
            args[place][3] = bad
            if gather == "x[j]" and place == 3 and -NODES <= bad < 0:
                assert_close(fused(*args), model(*args))
                continue
            for function in model, fused:
                with pytest.raises((IndexError, RuntimeError)):
                    function(*args)


@slow
def test_one_graph_serves_every_size(log):
    model = program(SOFTMAX, "m = x[j] * t", TARGETS[0], SCATTERS[0])
    fused = compiled(model, dynamic=True)
    fused(*arguments())
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(outcome(fused, *arguments(9, 20)), outcome(model, *arguments(9, 20)))
    assert "as a softmax" in log.text and "as a reduction" in log.text


@slow
def test_a_number_of_edges_that_depends_on_values():
    assert check("i, j = torch.stack([i, j])[:, i != j]", "m = x[j]", *SUM)


@slow
def test_a_size_that_only_values_can_tell_is_left_to_inductor(monkeypatch):
    monkeypatch.setattr(_backend.chains, "LEAST_WORK", LEAST_WORK)
    edges, target = (
        "i, j = torch.stack([i, j])[:, i != j]",
        "t = x.new_zeros(i.max().item() + 1, 3)",
    )
    assert not check(edges, "m = x[j]", target, SCATTERS[3])


@slow
@pytest.mark.parametrize("bounds", [{}, {"min": 2, "max": 10**6}])
def test_a_small_graph_is_left_to_inductor(monkeypatch, log, bounds):
    monkeypatch.setattr(_backend.chains, "LEAST_WORK", LEAST_WORK)
    model = program(GATHERS[0], TARGETS[0], SCATTERS[3])
    fused, large = compiled(model, dynamic=True), arguments(1001, 10**6)
    for ids in (small := arguments())[2:]:
        torch._dynamo.mark_dynamic(ids, 0, **bounds)
    fused(*small)
    assert "too small" in log.text and "fused" not in log.text
    assert_close(fused(*large), model(*large))
    assert "fused" in log.text


@slow
def test_by_name_with_inductors_options_and_a_checkpoint(log):
    """The name needs the package to be installed, as an entry point does."""
    model = program(SOFTMAX, "m = x[j] * t", TARGETS[0], SCATTERS[0], "x += t", "also += [x]")

    def checkpointed(*args):
        return checkpoint(model, *args, use_reentrant=False)

    fused = torch.compile(checkpointed, backend="indexkit", options={"cpp.threads": 1})
    assert_close(outcome(fused, *arguments()), outcome(model, *arguments()))
    assert "as a softmax" in log.text and "as a reduction" in log.text
    with pytest.raises(Exception, match="no_such_option"):
        torch.compile(model, backend="indexkit", options={"no_such_option": 1})(*arguments())


@pytest.fixture(scope="module")
def stock():
    """Importing the layers rebinds two of torch's functions, which other tests compare with."""
    with pytest.MonkeyPatch.context() as patch:
        for name in "index_select", "select":
            patch.setattr(torch, name, getattr(torch, name))
        yield pytest.importorskip("torch_geometric.nn")


@slow
@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("GCNConv", {"reduction", "lone gather"}),
        ("SAGEConv", {"reduction"}),
        ("GATConv", {"reduction", "softmax", "lone gather"}),
        ("TransformerConv", {"reduction", "softmax", "dot product"}),
    ],
)
def test_stock_layers(log, stock, name, kinds):
    layer = getattr(stock, name)(WIDTH, 4).double()
    x, _, *ends = arguments()
    weight = max(layer.parameters(), key=torch.numel)

    def step(model):
        return outcome(lambda x, _: [model(x, torch.stack(ends))], x, weight)

    assert_close(step(compiled(layer)), step(layer))
    assert set(re.findall("fused .* as a (.*)", log.text)) == kinds
