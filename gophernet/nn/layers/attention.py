"""Multi-head attention."""

import math
from typing import Any

import numpy as np

import minigrad as mg

from ..checks import float_type, number, whole
from ..module import Layer, as_floats
from ..parameter import Parameter, filled, uniform
from .basic import Linear, dropout


class _Attention(Layer):
    """The weights, under PyTorch's keys, and the arithmetic on (rows, length, embed_dim)."""

    def __init__(self, embed_dim: int, num_heads: int, dropout: float, bias: bool, dtype: Any) -> None:
        super().__init__()
        self.embed_dim, self.num_heads = whole("embed_dim", embed_dim), whole("num_heads", num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"embed_dim must be a multiple of num_heads, but they are {embed_dim} and {num_heads}.")
        self.dropout, self.bias, self.dtype = number("dropout", dropout, 0, 1), bool(bias), float_type(dtype)
        glorot_fan = 4 * embed_dim / 6
        self.in_proj_weight = Parameter(uniform((3 * embed_dim, embed_dim), glorot_fan, self.dtype))
        self.in_proj_bias = Parameter(filled((3 * embed_dim,), 0, self.dtype)) if bias else None
        out_proj = Linear(embed_dim, embed_dim, bias=False, dtype=dtype)
        out_proj.bias = Parameter(filled((embed_dim,), 0, self.dtype)) if bias else None
        self.out_proj = out_proj

    def _sequences(self, x: Any) -> mg.Tensor:
        x = as_floats(x, self.dtype)
        if x.ndim != 3 or x.shape[2] != self.embed_dim:
            raise self._wrong_shape(x, f"a batch of sequences, with three axes and {self.embed_dim} values in the last")
        return x

    def _heads(self, x: mg.Tensor, part: int) -> mg.Tensor:
        """The queries (part 0), keys (1) or values (2), as (rows, length, heads, width)."""
        own = slice(part * self.embed_dim, (part + 1) * self.embed_dim)
        x = x @ self.in_proj_weight[own].T
        x = x if self.in_proj_bias is None else x + self.in_proj_bias[own]
        return x.reshape(*x.shape[:2], self.num_heads, self.embed_dim // self.num_heads)

    def _attend(self, sources: list[mg.Tensor], masks: list[mg.Tensor], causal: bool) -> tuple[mg.Tensor, mg.Tensor]:
        queries, keys, values = (self._heads(x, part) for part, x in enumerate(sources))
        scores = mg.einsum("nqhd,nkhd->nhqk", queries, keys) * (1 / math.sqrt(queries.shape[-1]))
        if causal:
            scores = scores + np.triu(np.full(scores.shape[-2:], -np.inf, self.dtype), 1)
        for mask in masks:
            scores = scores + (mg.where(mask, -np.inf, 0.0) if mask.dtype == bool else mask).astype(self.dtype)
        weights = mg.softmax(scores)
        if self.training and self.dropout:
            weights = dropout(weights, self.dropout)
        mixed = mg.einsum("nhqk,nkhd->nqhd", weights, values)
        return self.out_proj(mixed.reshape(sources[0].shape)), weights


class SelfAttention(_Attention):
    """Each position of a sequence attends to the others: (rows, length, embed_dim) in, and the same out.

    With `causal`, a position sees only itself and earlier ones. The weights are those of `MultiheadAttention`.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        causal: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__(embed_dim, num_heads, dropout, bias, dtype)
        self.causal = causal

    def forward(self, x: Any) -> mg.Tensor:
        return self._attend([self._sequences(x)] * 3, [], self.causal)[0]


class MultiheadAttention(_Attention):
    """Attention from queries to keys and values, as in PyTorch: (length, rows, embed_dim) unless `batch_first`."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        batch_first: bool = False,
        dtype: Any = None,
    ) -> None:
        super().__init__(embed_dim, num_heads, dropout, bias, dtype)
        self.batch_first = batch_first

    def forward(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[mg.Tensor, mg.Tensor | None]:
        """Return the output and the attention weights.

        A mask is True where attention is forbidden, or holds floats to add to the scores. `key_padding_mask` is (rows,
        keys); `attn_mask` is (queries, keys) or (rows × heads, queries, keys). `is_causal` needs no `attn_mask`.
        """
        sources = [self._sequences(x) for x in (query, key, value)]
        sources = sources if self.batch_first else [x.swapaxes(0, 1) for x in sources]
        (rows, queries, _), keys = sources[0].shape, sources[1].shape[1]
        if not sources[1].shape[:2] == sources[2].shape[:2] == (rows, keys):
            raise ValueError("query, key and value need the same number of rows, and key and value the same length.")
        masks = []
        if key_padding_mask is not None:
            masks.append(_mask("key_padding_mask", key_padding_mask, (rows, keys)).reshape(rows, 1, 1, keys))
        if attn_mask is not None:
            mask = _mask("attn_mask", attn_mask, (queries, keys), (rows * self.num_heads, queries, keys))
            masks.append(mask if mask.ndim == 2 else mask.reshape(rows, self.num_heads, queries, keys))
        out, weights = self._attend(sources, masks, is_causal)
        out = out if self.batch_first else out.swapaxes(0, 1)
        if not need_weights:
            return out, None
        return out, weights.mean(1) if average_attn_weights else weights


def _mask(name: str, mask: Any, *shapes: tuple[int, ...]) -> mg.Tensor:
    mask = mg.as_tensor(mask)
    if mask.shape not in shapes or mask.dtype.kind not in "bf":
        wanted = " or ".join(map(str, shapes))
        raise ValueError(f"{name} must be booleans or floats of shape {wanted}, not {mask.dtype} of {mask.shape}.")
    return mask
