"""`aten` and `nn` on the samples that torch tests its own operators with."""

import pytest

from indexkit import aten

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # torch's samples import it

pytestmark = pytest.mark.slow

NAMES = [name for name in aten.__all__ if not name.endswith("_") and name != "index"]
DTYPES = "bool uint8 int32 int64 float16 bfloat16 float32 float64 complex64".split()  # noqa: SIM905
# Half types sum in float32 here, and not always in torch.
LOOSE = {torch.float16: {"rtol": 0.01, "atol": 0.05}, torch.bfloat16: {"rtol": 0.05, "atol": 0.3}}


def samples(name, dtype, requires_grad=False):
    from torch.testing._internal.common_methods_invocations import op_db

    infos = [info for info in op_db if info.name == name]
    assert infos
    for info in infos:
        if info.supports_dtype(dtype, "cpu"):
            for sample in info.sample_inputs("cpu", dtype, requires_grad=requires_grad):
                yield info, sample


def run(function, sample, x=None):
    return function(sample.input if x is None else x, *sample.args, **sample.kwargs)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_values(name, dtype):
    dtype = getattr(torch, dtype)
    for info, sample in samples(name, dtype):
        want, before = run(info, sample), sample.input.clone()
        close = {"equal_nan": True, **LOOSE.get(dtype, {})}
        torch.testing.assert_close(run(getattr(aten, name), sample), want, **close)
        assert torch.equal(sample.input, before)
        if info.inplace_variant and not sample.broadcasts_input:
            assert run(getattr(aten, name + "_"), sample, before) is before
            torch.testing.assert_close(before, want, **close)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", ["embedding", "embedding_bag"])
def test_embeddings(name, dtype):
    from indexkit import nn

    dtype = getattr(torch, dtype)
    for info, sample in samples(f"nn.functional.{name}", dtype):
        table = sample.input.clone()
        got = getattr(nn, name)(*sample.args, table, **sample.kwargs)
        want = run(info, sample)
        torch.testing.assert_close((got, table), (want, sample.input), **LOOSE.get(dtype, {}))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NAMES)
def test_gradients(name):
    for _, sample in samples(name, torch.float64, requires_grad=True):
        places = [k for k, arg in enumerate(sample.args) if getattr(arg, "requires_grad", False)]

        def call(x, *followed, sample=sample, places=places):
            given = dict(zip(places, followed, strict=True))
            args = [given.get(k, arg) for k, arg in enumerate(sample.args)]
            return getattr(aten, name)(x, *args, **sample.kwargs)

        inputs = sample.input, *[sample.args[k] for k in places]
        assert torch.autograd.gradcheck(call, inputs, fast_mode=True)
