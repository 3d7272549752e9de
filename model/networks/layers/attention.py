"""Multi-head attention for graphs, encoders and cached decoders."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from empathflow.data_contracts.settings.training import NetworkSettings


class KeyValueCache(NamedTuple):
    """Projected keys and values."""

    keys: Tensor  # [B, heads, N, head width]
    values: Tensor

    def concatenate(self, other: "KeyValueCache") -> "KeyValueCache":
        return KeyValueCache(torch.cat([self.keys, other.keys], 2), torch.cat([self.values, other.values], 2))

    def select(self, rows: Tensor) -> "KeyValueCache":
        return KeyValueCache(self.keys.index_select(0, rows), self.values.index_select(0, rows))


def to_additive_mask(is_visible: Tensor, reference: Tensor) -> Tensor:
    """Return the [B or 1, T or 1, N] boolean `is_visible` as 0 or -inf terms for every head's scores."""
    return reference.new_zeros(is_visible.shape).masked_fill_(~is_visible, -torch.inf)[:, None]


def disable_autocast(values: Tensor) -> AbstractContextManager[object]:
    """Return a context without autocast. Entering `torch.autocast` needlessly would take 2% of a reply's time."""
    device_type = values.device.type
    return torch.autocast(device_type, enabled=False) if torch.is_autocast_enabled(device_type) else nullcontext()


class Attention(nn.Module):
    def __init__(self, settings: NetworkSettings, *, is_cross: bool = False) -> None:
        super().__init__()
        self.head_count = settings.heads
        self.head_width = settings.head_width
        self.is_cross_attention = is_cross
        self.query = nn.Linear(settings.width, settings.heads * settings.head_width, bias=False)
        self.key_value = nn.Linear(settings.width, 2 * settings.heads * settings.head_width, bias=False)
        self.output = nn.Linear(settings.heads * settings.head_width, settings.width, bias=False)

    def project_keys_and_values(self, states: Tensor) -> KeyValueCache:
        projected = self.key_value(states).view(*states.shape[:2], 2, self.head_count, self.head_width)
        return KeyValueCache(*projected.permute(2, 0, 3, 1, 4).unbind())

    def forward(self, states: Tensor, cache: KeyValueCache, mask: Tensor | None) -> Tensor:
        if states.is_cuda:
            with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):  # cuDNN's kernel compiles per shape
                attended = functional.scaled_dot_product_attention(
                    self._project_queries(states), *cache, attn_mask=mask
                )
        elif cache.keys.dtype == torch.float32:
            attended = functional.scaled_dot_product_attention(self._project_queries(states), *cache, attn_mask=mask)
        elif self.is_cross_attention:  # a CPU would compile and keep a bfloat16 kernel for each pair of lengths
            queries, keys, values = (tensor.float() for tensor in (self._project_queries(states), *cache))
            mask = None if mask is None else mask.float()
            with disable_autocast(states):
                attended = functional.scaled_dot_product_attention(queries, keys, values, mask)
        else:  # in bfloat16, the backward pass of a CPU's fused kernel is ten times as slow
            attended = self.compute_weights(states, cache, mask) @ cache.values
        output: Tensor = self.output(attended.transpose(1, 2).flatten(2))
        return output

    def compute_weights(self, states: Tensor, cache: KeyValueCache, mask: Tensor | None) -> Tensor:
        """Return the [B, heads, T, N] attention weights."""
        scores = self._project_queries(states) @ cache.keys.mT
        scale = self.head_width**-0.5
        return (scores * scale if mask is None else torch.add(mask, scores, alpha=scale)).softmax(3)

    def _project_queries(self, states: Tensor) -> Tensor:
        queries: Tensor = self.query(states).view(*states.shape[:2], self.head_count, self.head_width)
        return queries.transpose(1, 2)
