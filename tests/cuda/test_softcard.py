"""A part of `pytest --device softcard` that reaches every kernel, and softcard's own test."""

import re

import pytest

from .. import softcard
from ..support.processes import PACKAGE, ROOT, finish, start

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not softcard.IS_AVAILABLE, reason="needs Linux, gcc and numba-cuda"),
]

# For each card and order of threads, the tests to run. Nearly all the time goes to compiling.
PARTS = {
    "sm_90-shuffled": (
        "test_arrays or is_stable or more_tiles or long_runs_keep or last_duplicate or too_small"
        " or (masks_across and 0.5) or (any_order_loses and (add or max) and (f4 or f2 or c8))"
        " or subnormals or (all_is_well and reversed and f4) or (extreme_indices and u8) or tears"
        " or (conversions and f8) or (helper_ops and f2-swap) or 64_bits or past_2"
        " or (cpu_s_bits and (logsumexp or argmin) and not float64 and not -1] and not -5])"
        " or (test_quantiles and float32) or changes_after"
    ),
    "sm_75-reversed": (
        "(is_stable and i4) or (long_runs_keep and row2) or (masks_across and 0.05 and row1)"
        " or (any_order_loses and add and f4) or (cpu_s_bits and prod and (-8] or float64))"
    ),
    "sm_90-forward": "is_stable or long_runs_keep or last_duplicate or (masks_across and 0.5)",
}


@pytest.fixture(autouse=True)
def from_the_cpu_suite(request):
    if request.config.getoption("--device") != "cpu":
        pytest.skip("this starts another run")


def test_softcard_gives_known_answers_and_catches_planted_faults():
    assert "checks passed" in finish(start("-m", "tests.softcard.selftest", home=ROOT))


def test_every_kernel_gives_the_right_answers(tmp_path):
    # These tests take no `library`.
    chosen = ["(test_arrays and not softcard)"]
    chosen += [f"({library} and ({tests}))" for library, tests in PARTS.items()]
    options = "--device=softcard", "-k", " or ".join(chosen), "-q", "-x", "-p", "no:cacheprovider"
    trace = tmp_path / "launches"
    finish(start("-m", "pytest", ROOT / "tests/cuda", *options, SOFTCARD_TRACE=trace))
    sources = "".join(path.read_text("utf-8") for path in (PACKAGE / "_cuda").rglob("*.py"))
    kernels, launched = re.findall(r"@cuda\.jit\s+def (\w+)", sources), trace.read_text()
    assert kernels and [name for name in kernels if f"{len(name)}{name}" not in launched] == []
