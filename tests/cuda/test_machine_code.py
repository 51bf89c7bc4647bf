"""The twenty benchmark cases at their GPU sizes: what is launched, and what it compiles to."""

import re

import numpy as np
import pytest

import indexkit as ik
from asv_benchmarks.benchmarks import datasets

from ..support.mock_card import mock_card, needs_numba_cuda

pytestmark = [needs_numba_cuda, pytest.mark.slow]

# The most launches by default and with deterministic=False, the most waits, and whether the last
# kernel moves 16 bytes at a time.
BUDGETS = {
    "get_rows": (1, 1, 1, True),
    "get_narrow": (1, 1, 1, False),
    "get_elements": (1, 1, 1, False),
    "get_lookup": (1, 1, 1, False),
    "get_columns": (1, 1, 1, False),
    "get_points": (1, 1, 1, False),
    "get_separated": (1, 1, 1, False),
    "get_mask": (3, 3, 1, False),
    "get_row_mask": (3, 3, 1, True),
    "set_slice": (1, 1, 0, False),
    "set_rows": (15, 2, 1, True),
    "set_elements": (18, 2, 1, False),
    "set_mask": (1, 1, 0, False),
    "add_rows": (16, 16, 1, True),
    "add_rows_zipf": (13, 2, 1, True),
    "add_narrow": (16, 2, 1, False),
    "add_elements": (16, 3, 1, False),
    "add_points": (16, 3, 1, False),
    "max_rows": (16, 16, 1, True),
    "grad_middle": (14, 14, 1, True),
}
WIDE = r"\.global(\.nc|\.add)?\.(v4\.\w32|v2\.\w64)"


@pytest.fixture(scope="module", params=[(7, 5), (9, 0)], ids="sm_{0[0]}{0[1]}".format)
def card(request):
    from cuda.core import Linker, LinkerOptions, ObjectCode

    from indexkit._cuda import jit

    def build(kernel, capability):
        ptx = jit.compile_ptx(kernel, capability)
        options = LinkerOptions(arch="sm_{}{}".format(*capability), verbose=True, no_cache=True)
        linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
        linker.link("cubin")
        return ptx, linker.get_info_log()

    with mock_card(request.config, build) as card:
        card.capability = request.param
        yield card


@pytest.fixture
def untouched(monkeypatch):
    """Only shapes matter, and pages that are never written cost nothing."""
    monkeypatch.setattr(datasets, "data", lambda *shape, dtype="f4": np.zeros(shape, dtype))
    monkeypatch.setattr(datasets, "mask", lambda share, *shape: np.zeros(shape, bool))
    monkeypatch.setattr(datasets, "zipf", lambda size, count: np.zeros(count, "i8"))
    monkeypatch.setattr(
        datasets, "uniform", lambda size, *shape, seed=0, dtype="i8": np.zeros(shape, dtype)
    )


def run(card, op, x, index, value, deterministic):
    def put(array):
        return card.cupy.ndarray(array) if isinstance(array, np.ndarray) else array

    card.calls.clear()
    x, index, value = put(x), tuple(map(put, index)), put(value)
    if op == "get":
        ik.getitem(x, index)
    elif op == "set":
        ik.setitem(x, index, value, deterministic=deterministic)
    elif op == "grad":
        ik.getitem_grad(value, index, x.shape, deterministic=deterministic)
    else:
        ik.accumulate(x, index, value, op, deterministic=deterministic)


@pytest.mark.parametrize("name", datasets.TWENTY)
def test_a_case_keeps_to_its_budget(card, untouched, name):
    ordered, unordered, waits, is_wide = BUDGETS[name]
    if name == "add_rows_zipf" and card.capability < (9, 0):
        unordered = ordered  # without vector atomics, it is grouped
    inputs = datasets.TWENTY[name](8)
    card.reply = 1000 * ("mask" in name)  # the number of selected entries
    for deterministic, launches in (True, ordered), (False, unordered):
        run(card, *inputs, deterministic)
        assert 0 < len(card.launches) <= launches
        assert card.steps.count("wait") <= waits
        for launch in card.launches:
            ptx, log = launch.handle.loaded
            assert not re.search(r"\.local|\bcall|\bfma\.|\.ftz|\.approx", ptx), launch.name
            assert "0 bytes stack frame, 0 bytes spill stores" in re.findall(
                r"\d+ bytes stack.*stores", log
            )
        if is_wide:
            assert re.search(f"ld{WIDE}", ptx) and re.search(f"(st|red){WIDE}", ptx)
