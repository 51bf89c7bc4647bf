"""A CPU with no AVX-512 and no float16 instructions gets the same results."""

import pytest

from ..support.processes import ROOT, finish, start


@pytest.mark.slow
def test_kernels_compiled_for_a_generic_cpu():
    tests = [
        "test_guard_pages.py::test_every_tail_of_a_mask",
        "test_guard_pages.py::test_every_tail_of_an_index",
        "test_guard_pages.py::test_every_tail_of_a_row",
        "test_guard_pages.py::test_every_workload[mask of short axes]",
        "test_guard_pages.py::test_every_workload[narrow fortran index]",
        "test_guard_pages.py::test_every_workload[strided mask]",
        "test_shards.py::test_bad_and_dropped_entries",
        "test_halves.py",
        "test_large.py::test_prepared_and_padded_indices_keep_the_order",
    ]
    options = ["-q", "-p", "no:cacheprovider", "-k", "not (torch or i1 or c16 or mul or min)"]
    paths = [ROOT / "tests/cpu" / name for name in tests]
    process = start("-m", "pytest", *options, *paths, NUMBA_CPU_NAME="generic")
    assert " passed" in finish(process)
