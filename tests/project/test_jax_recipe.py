"""The manual's recipe for JAX. It runs apart, since a process with JAX's threads must not fork."""

import importlib.util
import re
import textwrap

import pytest

from ..support.processes import ROOT, run

CHECKS = """
    import functools
    import pytest

    def plain(x, weights, sources, targets):
        return jax.ops.segment_sum(weights[:, None] * x[sources], targets, len(x))

    def compare(x, weights, edges):
        found = []
        for layer in propagate, plain:
            loss = lambda x, weights: (layer(x, weights, *edges) ** 2).sum()
            batch = jax.vmap(layer, (0, None, None, None))(np.stack([x, 2 * x]), weights, *edges)
            found.append([batch, *jax.jit(jax.grad(loss, (0, 1)))(x, weights)])
        for ours, theirs in zip(*found):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)

    rng = np.random.default_rng(0)
    x, weights = rng.random((50, 8), "f4"), rng.random(400, "f4")
    edges = rng.integers(49, size=(2, 400))  # the last node has none
    compare(x, weights, edges)
    for narrow in x > 0.5, (255 * x).astype("u1"):
        compare(narrow.astype("f4"), weights, edges)
        with pytest.raises(jax.errors.JaxRuntimeError, match="out .*dtype"):
            jax.jit(propagate)(narrow, weights, *edges).block_until_ready()
    for bad in 50, -1:
        edges[1, :20] = bad
        with pytest.raises(jax.errors.JaxRuntimeError, match="out of bounds"):
            jax.jit(propagate)(x, weights, *edges).block_until_ready()
    ik.segment_reduce = functools.partial(ik.segment_reduce, mode="drop")
    ik.segment_reduce_grad = functools.partial(ik.segment_reduce_grad, mode="drop")
    compare(x, weights, edges)
    print("same")
"""


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="needs JAX")
def test_the_recipe_gives_jaxs_values_and_gradients():
    page = (ROOT / "docs" / "jax.md").read_text("utf-8")
    (recipe,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert run(recipe + textwrap.dedent(CHECKS)).strip() == "same"
