"""A rehearsal of `python -m asv_benchmarks.on_card`, so that no slip of its own wastes a card."""

import importlib.util
import os
import re
import sys
import textwrap
import time

import pytest

from .. import softcard
from ..support.processes import PACKAGE, ROOT, finish, start

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not softcard.IS_AVAILABLE, reason="needs Linux, gcc and numba-cuda"),
]

# It takes the real one's options, and runs the command after them.
SANITIZER = '#!/bin/sh\necho "sanitized by $2"\nshift 6\nexec "$@"\n'
# Packages that a machine with a card may lack.
OPTIONAL = ["dask", "distributed", "expecttest", "numpy_groupies", "astropy", "flox"]


@pytest.fixture(autouse=True)
def from_the_cpu_suite(request):
    if request.config.getoption("--device") != "cpu":
        pytest.skip("this starts another run")


def on_card(*arguments, **variables):
    options = "--device=softcard", "--rounds=1"
    return start("-m", "asv_benchmarks.on_card", *options, *arguments, home=ROOT, **variables)


def without(packages, folder):
    """A `PYTHONPATH` under which no process finds these."""
    code = f"import sys; sys.modules.update(dict.fromkeys({packages}))"
    (folder / "sitecustomize.py").write_text(code)
    return os.pathsep.join(map(str, [folder, ROOT]))


def summary(output):
    rows = re.findall(r"^\| (.*?) \| .*? \| (.*?) \| .*\|$", output.split("## Summary")[1], re.M)
    return dict(rows[2:])


def test_the_smoke_test_reaches_every_kernel(tmp_path):
    output = finish(on_card("smoke", SOFTCARD_TRACE=tmp_path / "launches"))
    assert summary(output) == {"Every kernel family against NumPy": "passes"}
    sources = "".join(path.read_text("utf-8") for path in (PACKAGE / "_cuda").rglob("*.py"))
    kernels = re.findall(r"@cuda\.jit\s+def (\w+)", sources)
    launched = (tmp_path / "launches").read_text()
    assert kernels and [name for name in kernels if f"{len(name)}{name}" not in launched] == []


def test_the_other_parts_run_without_optional_packages(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "compute-sanitizer").write_text(SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    process = on_card(
        *["latency", "race", "sanitizer", "tests", "threads"],
        *["--only", "set_rows", "segment_sum_zipf", "a_bad_index_raises_and_changes_nothing"],
        PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        PYTHONPATH=without(OPTIONAL, tmp_path),
    )
    output = finish(process)
    found = summary(output)
    assert not re.search("skipped: |left out", output)
    assert re.findall(r"sanitized by (\w+)", output) == ["memcheck", "racecheck"]
    assert found["compute-sanitizer racecheck"] == found["The device tests"] == "passes"
    assert found['A 100-element gather, mode="clip"'].endswith("µs")
    for check in (
        "Ordered against deterministic torch, mean of 1",
        "Segments against torch, mean of 1",
        "CPU, threads=16, mean of 2, against one thread",
    ):
        assert found[check].endswith("×")


def test_the_races_skip_without_torch(tmp_path):
    process = on_card("latency", "race", PYTHONPATH=without(["torch"], tmp_path))
    assert set(summary(finish(process)).values()) == {"skipped: needs torch"}


class Plain:
    def start(self):
        pass


def behave(device, how):
    if how == "raise":
        raise ValueError
    if how == "crash":
        os._exit(3)
    time.sleep(600 * (how == "hang"))
    return os.getpid()


def test_a_case_after_a_failure_gets_a_fresh_process():
    from asv_benchmarks.card.processes import Worker

    worker = Worker(Plain())
    try:
        seen = {worker.call(300, behave, "well").value}
        assert worker.call(300, behave, "well").value in seen
        failures = {"raise": "ValueError", "crash": "crashed with status 3", "hang": "out of time"}
        for how, failure in failures.items():
            assert worker.call(0.1 if how == "hang" else 300, behave, how).failure == failure
            seen.add(worker.call(300, behave, "well").value)
        assert len(seen - {None}) == 4
    finally:
        worker.close()


def test_a_command_ends_at_its_limit(tmp_path):
    from asv_benchmarks.card.processes import exit_status

    assert exit_status(0.1, [sys.executable, "-c", "import time; time.sleep(600)"], ROOT) is None


FAULTY = """
    import pytest
    from numba import cuda

    @pytest.fixture
    def library():
        cuda.synchronize = vars(cuda).setdefault("after_a_fault", lambda: None)
        cuda.synchronize()

    def test_fault(library):
        cuda.after_a_fault = cuda.synchronize = lambda: 1 / 0
        raise ValueError("planted")

    def test_next(library):
        pass

    def test_elsewhere():
        raise ValueError("needs no device")
"""


@pytest.mark.skipif(not importlib.util.find_spec("xdist"), reason="needs pytest-xdist")
def test_a_failure_is_printed_at_once_and_later_tests_pass(tmp_path):
    (tmp_path / "test_faulty.py").write_text(textwrap.dedent(FAULTY))
    options = "-p", "asv_benchmarks.card.plugin", "-n1", "--dist=worksteal", "-v", "--no-summary"
    process = start("-m", "pytest", tmp_path, *options, home=ROOT)
    output, _ = process.communicate(timeout=600)
    assert re.search(r"ValueError: planted.*PASSED \S*test_next", output, re.S), output
    assert "test_elsewhere" not in output
