"""Torch's embedding modules, with our forward pass."""

import torch

from ..operators import MaybeTensor
from .functions import embedding, embedding_bag


def _refuse_script(module: torch.nn.Module) -> None:
    raise RuntimeError("torch.jit.script cannot compile indexkit; use torch.export")


class Embedding(torch.nn.Embedding):
    """`torch.nn.Embedding`, with its arguments and `state_dict`, on `embedding`.

    Examples
    --------
    >>> import torch
    >>> from indexkit import nn
    >>> nn.Embedding(10, 4)(torch.tensor([[1, 2, 1]])).shape
    torch.Size([1, 3, 4])
    """

    __module__ = "indexkit.nn"  # a pickled model holds it, and private modules may move
    __prepare_scriptable__ = _refuse_script

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        return embedding(input, self.weight, self.padding_idx, *options)


class EmbeddingBag(torch.nn.EmbeddingBag):
    """`torch.nn.EmbeddingBag`, with its arguments and `state_dict`, on `embedding_bag`.

    Examples
    --------
    >>> import torch
    >>> from indexkit import nn
    >>> nn.EmbeddingBag(10, 4, mode="sum")(torch.tensor([[1, 2, 1]])).shape
    torch.Size([1, 4])
    """

    __module__ = "indexkit.nn"
    __prepare_scriptable__ = _refuse_script

    def forward(
        self,
        input: torch.Tensor,
        offsets: MaybeTensor = None,
        per_sample_weights: MaybeTensor = None,
    ) -> torch.Tensor:
        return embedding_bag(
            input,
            self.weight,
            offsets,
            max_norm=self.max_norm,
            norm_type=self.norm_type,
            scale_grad_by_freq=self.scale_grad_by_freq,
            mode=self.mode,
            sparse=self.sparse,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset,
            padding_idx=self.padding_idx,
        )
