import doctest

import pytest

import indexkit
from indexkit import aten

PUBLIC = {name: getattr(indexkit, name) for name in indexkit.__all__ if name != "aten"}
PUBLIC |= {f"aten.{name}": getattr(aten, name) for name in aten.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_example_runs(name):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(PUBLIC[name], globs={}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
