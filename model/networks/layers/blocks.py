"""The layers that the Transformer models share. Equation numbers are MK-EDG's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from empathflow.data_contracts.settings.training import NetworkSettings
from empathflow.model.networks.layers.attention import Attention, KeyValueCache, to_additive_mask


def compute_sinusoidal_embeddings(length: int, width: int) -> Tensor:
    """Return the [length, width] position embeddings of Vaswani et al."""
    angles = torch.arange(length)[:, None] * 10_000 ** -(torch.arange(0, width, 2) / width)
    return torch.cat([angles.sin(), angles.cos()], 1)[:, :width]


def to_autocast_dtype(values: Tensor) -> Tensor:
    """Return `values` in the autocast dtype, which saves autocast a cast at each matrix multiplication."""
    device_type = values.device.type
    return values.to(torch.get_autocast_dtype(device_type)) if torch.is_autocast_enabled(device_type) else values


def apply_dropout(values: Tensor, probability: float, training: bool) -> Tensor:
    """Return `values` with dropout. On a CPU, each random number covers eight elements, since its RNG is serial."""
    if not training or not probability:
        return values
    if values.is_cuda:
        return functional.dropout(values, probability)
    random_bytes = torch.empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
    threshold = int(probability * 256)
    keep_mask = random_bytes[: values.numel()].view(values.shape).ge_(threshold)
    return values * keep_mask.to(values.dtype).mul_(256 / (256 - threshold))


class Residual(nn.Module):
    """A skip connection, normalised after the sum as in the paper, or before the sub-layer."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.dropout = settings.layer_dropout
        self.after = None if settings.norm_first else nn.LayerNorm(settings.width)

    def apply_pre_norm(self, states: Tensor) -> Tensor:
        """Return `states`, normalized if `norm_first`. The next linear layer learns the scale and shift."""
        return functional.layer_norm(states, states.shape[-1:]) if self.after is None else states

    def add_update(self, states: Tensor, update: Tensor) -> Tensor:
        summed_states = states + apply_dropout(update, self.dropout, self.training)
        return summed_states if self.after is None else self.after(summed_states)


class FeedForward(nn.Module):
    """Eq. 8 and 16."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.residual = Residual(settings)
        self.hidden = nn.Linear(settings.width, settings.feed_forward, bias=not settings.norm_first)
        self.output = nn.Linear(settings.feed_forward, settings.width, bias=not settings.norm_first)

    def forward(self, states: Tensor) -> Tensor:
        return self.residual.add_update(states, self.output(self.hidden(self.residual.apply_pre_norm(states)).relu()))


class GraphAttention(nn.Module):
    """Residual attention from each node to itself and its neighbours (Eq. 5 and 6)."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.attention = Attention(settings)
        self.dropout = settings.graph_dropout

    def forward(self, nodes: Tensor, adjacency: Tensor) -> Tensor:
        is_neighbor = adjacency | torch.eye(nodes.shape[1], dtype=torch.bool, device=nodes.device)
        update = self.attention(
            nodes, self.attention.project_keys_and_values(nodes), to_additive_mask(is_neighbor, nodes)
        )
        return nodes + apply_dropout(update, self.dropout, self.training)


class EncoderLayer(nn.Module):
    """Self-attention over all nodes, then a feed-forward layer (Eq. 7 and 8)."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.attention = Attention(settings)
        self.residual = Residual(settings)
        self.feed_forward = FeedForward(settings)

    def forward(self, nodes: Tensor, mask: Tensor) -> Tensor:
        inputs = self.residual.apply_pre_norm(nodes)
        update = self.attention(inputs, self.attention.project_keys_and_values(inputs), mask)
        encoded: Tensor = self.feed_forward(self.residual.add_update(nodes, update))
        return encoded


class DecoderLayer(nn.Module):
    """Causal self-attention, then cross-attention (Eq. 13 to 16).

    E-CatM multiplies W_m by the concatenation of the attended graph and the emotion context. That is the sum of two
    products: `cross_attention.output` of the graph, and `emotion_term`, which is the same at every position.
    """

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.self_attention = Attention(settings)
        self.self_residual = Residual(settings)
        self.cross_attention = Attention(settings, is_cross=True)
        self.cross_residual = Residual(settings)
        self.feed_forward = FeedForward(settings)

    def forward(
        self,
        states: Tensor,
        past: KeyValueCache | None,
        encoder_cache: KeyValueCache,
        masks: tuple[Tensor | None, Tensor],
        emotion_term: Tensor | None = None,
    ) -> tuple[Tensor, KeyValueCache]:
        """Return the new states and cache. `states` are the [B, T, width] positions after those in `past`.

        `masks` are the causal mask and the padding mask.
        """
        inputs = self.self_residual.apply_pre_norm(states)
        causal_mask, padding_mask = masks
        cache = self.self_attention.project_keys_and_values(inputs)
        if past:
            cache = past.concatenate(cache)
        states = self.self_residual.add_update(states, self.self_attention(inputs, cache, causal_mask))
        attended = self.cross_attention(self.cross_residual.apply_pre_norm(states), encoder_cache, padding_mask)
        states = self.cross_residual.add_update(states, attended if emotion_term is None else attended + emotion_term)
        return self.feed_forward(states), cache
