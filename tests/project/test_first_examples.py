"""The quickstart and the word embeddings example, run as a user runs them."""

import importlib.util
import shutil

import numpy as np
import pytest

from ..support.processes import ROOT, finish, start

EMBEDDINGS = ROOT / "examples/word_embeddings.py"
needs_tqdm = pytest.mark.skipif(not importlib.util.find_spec("tqdm"), reason="needs tqdm")


def test_a_copy_of_the_quickstart_runs(tmp_path):
    copy = shutil.copy(ROOT / "examples/quickstart.py", tmp_path)
    assert finish(start(copy)).endswith("Every result matches NumPy.")


@needs_tqdm
def test_embeddings_run_without_an_argument():
    assert "bit-equal to NumPy's" in finish(start(EMBEDDINGS, "--steps", 20))


@needs_tqdm
def test_words_that_occur_together_come_out_nearest(tmp_path):
    topics = [[first + second for second in "abcdefgh"] for first in "abcdef"]
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(topics[k % 6], 300)) for k in range(60)]
    (tmp_path / "text").write_text("\n".join(lines))
    output = finish(start(EMBEDDINGS, tmp_path / "text", "--steps", 150, "--words", "ca", "zz"))
    found = next(line for line in output.splitlines() if line.startswith("  ca "))
    assert set(found.replace(",", "").split()) < set(topics[2])
    assert "occurs fewer than" in output


@needs_tqdm
@pytest.mark.parametrize(
    ("text", "message"), [(None, "cannot read"), ("", "no words"), ("to be " * 9, "too short")]
)
def test_a_text_that_cannot_be_used(tmp_path, text, message):
    if text is not None:
        (tmp_path / "text").write_text(text)
    errors = finish(start(EMBEDDINGS, tmp_path / "text"), status=1)
    assert message in errors and "Traceback" not in errors


@needs_tqdm
def test_asking_for_a_card_that_is_not_there():
    errors = finish(start(EMBEDDINGS, "--device", "cuda", CUDA_VISIBLE_DEVICES=""), status=1)
    assert "--device cuda needs" in errors
