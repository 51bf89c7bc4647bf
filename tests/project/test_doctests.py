import doctest

import pytest

import indexkit
from indexkit import aten

from ..support.processes import ROOT

PUBLIC = {name: getattr(indexkit, name) for name in indexkit.__all__ if name != "aten"}
PUBLIC |= {f"aten.{name}": getattr(aten, name) for name in aten.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_example_runs(name):
    check_examples(PUBLIC[name])


@pytest.mark.parametrize("name", ["embedding", "embedding_bag", "Embedding", "EmbeddingBag"])
def test_docstring_example_of_nn_runs(name):
    pytest.importorskip("torch")
    from indexkit import nn

    check_examples(getattr(nn, name))


def test_docstring_example_of_flox_runs():
    check_examples(pytest.importorskip("indexkit.flox").aggregation)


def check_examples(documented):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(documented, globs={}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0


PAGES = [
    page
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
    if ">>>" in page.read_text("utf-8")
]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_examples_in_the_manual_run(page):
    if ">>> import torch" in page.read_text("utf-8"):
        pytest.importorskip("torch")
    results = doctest.testfile(str(page), False, encoding="utf-8")
    assert results.attempted > 0
    assert results.failed == 0
