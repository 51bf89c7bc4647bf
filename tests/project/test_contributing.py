"""The code in CONTRIBUTING.md. It changes the tables of ops, so each block runs apart."""

import re

import pytest

from ..support.processes import ROOT, run

PAGE = (ROOT / "CONTRIBUTING.md").read_text("utf-8")
WRITE, REDUCTION, PLAN = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("code", [WRITE, REDUCTION], ids=["write", "reduction"])
def test_a_new_row_passes_its_own_checks(code):
    assert "\nassert " in code
    run(code)


@pytest.mark.slow
def test_the_plans_are_printed():
    output = run(PLAN)
    assert all(word in output for word in ("Problem(", "'shards'", "Variant("))


def test_each_file_that_it_names_exists():
    for name in re.findall(r"[`(]([\w.]+/[\w./]*)[`)]", PAGE):
        assert (ROOT / name).exists() or (ROOT / "indexkit" / name).exists(), name
