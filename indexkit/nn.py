"""Embeddings for torch, with its arguments, and gradients that have the same bits on every run.

Importing this module imports torch and registers every ``indexkit::`` operator, as a process must
before it loads an exported program.
"""

from ._torch import writes as _writes  # noqa: F401  (for its operators)
from ._torch.nn.functions import embedding, embedding_bag
from ._torch.nn.modules import Embedding, EmbeddingBag
from ._torch.segment import bincount as _bincount  # noqa: F401
from ._torch.segment import softmax as _softmax  # noqa: F401

__all__ = ["Embedding", "EmbeddingBag", "embedding", "embedding_bag"]
