import doctest

import pytest

import indexkit

PUBLIC = [getattr(indexkit, name) for name in indexkit.__all__]


@pytest.mark.parametrize("public", PUBLIC, ids=indexkit.__all__)
def test_docstring_example_runs(public):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(public, globs={}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
