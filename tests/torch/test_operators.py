"""The registered operators: torch's own checks of them, and their schemas as a stored format."""

import re
from pathlib import Path

import pytest

from ..support.processes import run

torch = pytest.importorskip("torch")

from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_map_only  # noqa: E402

from indexkit import nn  # noqa: E402

from .calls import CALLS, arguments, flat  # noqa: E402

STORED = Path(__file__).with_name("stored")
readable = pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.13 wrote the archives")


class Recorder(TorchDispatchMode):
    """Keeps the first and the last call of each of our operators."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args, kwargs=None):
        if operator.namespace == "indexkit":
            self.calls.setdefault(operator.name(), [])[1:] = [(operator, args)]
        return operator(*args, **(kwargs or {}))


def schemas():
    names = [
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("indexkit::")
    ]
    return {name: str(torch._C._get_schema(name, "")) for name in sorted(names)}


@pytest.fixture(scope="module")
def recorded():
    x, v, i = arguments(requires_grad=True)
    with Recorder() as recorder:
        for call in CALLS:
            flat(call)(x, v, i).sum().backward()
        nn.embedding(i, x, padding_idx=1, scale_grad_by_freq=True)
        torch.autograd.grad(nn.embedding(i, x, sparse=True).sum(), x)
    writes = recorder.calls["indexkit::write"]
    recorder.calls["indexkit::write_"] = [(torch.ops.indexkit.write_.default, writes[0][1])]
    return recorder.calls


@pytest.mark.slow
@pytest.mark.parametrize("name", schemas())
def test_opcheck(recorded, name):
    for operator, args in recorded[name]:
        # A fill value takes no gradient, and the only one here has no axes.
        def fresh(tensor):
            followed = tensor.is_floating_point() and tensor.ndim > 0 and not name.endswith("_")
            return tensor.detach().clone().requires_grad_(followed)

        checks = ["test_schema", "test_autograd_registration", "test_faketensor"]
        # That check cannot take a sparse result. The tracers' tests compile this operator.
        checks += ["test_aot_dispatch_dynamic"] * (name != "indexkit::sparse_rows")
        torch.library.opcheck(operator, tree_map_only(torch.Tensor, fresh, args), test_utils=checks)


def test_an_operator_with_no_forward_rule_is_not_taken_to_be_linear():
    from indexkit._torch.write_gradients import write_grad

    with pytest.raises(NotImplementedError, match=r"write_grad.* forward mode"):
        write_grad.tangent(None, [torch.ones(1)], torch.ones(1))


def test_the_schemas_are_those_that_programs_were_stored_with():
    """An operator may gain arguments at its end, with defaults. Nothing else may change."""
    stored = (STORED / "schemas.txt").read_text("utf-8").splitlines()
    for old in stored:
        now, (arguments, results) = schemas()[old.partition("(")[0]], old.split(") -> ")
        added = now.removeprefix(arguments).removesuffix(f") -> {results}")
        assert re.fullmatch(r"(, [^ ,]+ \w+=[^ ,]+)*", added), now


@pytest.mark.slow
@readable
def test_a_stored_program_runs_in_a_new_process():
    """Never export this file again: it stands for those that users have."""
    output = run(f"""
        import torch
        import indexkit.nn

        program = torch.export.load({str(STORED / "program.pt2")!r})
        args, want = program.example_inputs[0], torch.load({str(STORED / "results.pt")!r})
        leaves = [tensor.requires_grad_() for tensor in args[:2]]
        result = program.module()(*args)
        torch.testing.assert_close([result, *torch.autograd.grad(result.sum(), leaves)], want)
        targets = {{str(node.target) for node in program.graph.nodes}}
        print(sum(target.startswith("indexkit.") for target in targets))
    """)
    assert int(output) == 10  # all but `write_` and `sparse_rows`, which no export holds


@readable
def test_stored_segment_calls_keep_the_meanings_of_version_0_1():
    """Sums that wrap, ids from the end, 0 for an empty segment, and a "mean" with weights."""
    program, want = torch.export.load(STORED / "segments.pt2"), torch.load(STORED / "segments.pt")
    args = program.example_inputs[0]
    leaves = [tensor.requires_grad_() for tensor in args[:2]]
    results = program.module()(*args)
    total = sum(r.nan_to_num(0, 0, 0).square().sum() for r in results if r.requires_grad)
    torch.testing.assert_close(
        [*results, *torch.autograd.grad(total, leaves)], want, equal_nan=True
    )
    assert results[12].tolist() == [44, 0, 250, 12]
