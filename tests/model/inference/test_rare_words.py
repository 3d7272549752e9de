"""Decoding defers the second level of the softmax. That must never change a greedy or beam reply."""

from unittest.mock import Mock

import pytest
import torch

from empathflow.data_contracts.codes import PAD
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.inference.decoding import decode_batch
from empathflow.model.networks.layers.embeddings import PartialDistribution
from tests.support.synthetic import create_batch, create_tiny_network, generate_random_rows

RARE_WORD = 20
EXACT_STRATEGIES = ["greedy", "beam"]
STRATEGIES = [*EXACT_STRATEGIES, "nucleus"]


def create_constant_network(common_probabilities, rare_mass):
    """Return a network whose distribution ignores its input, and in which `RARE_WORD` has all of `rare_mass`."""
    network = create_tiny_network(model="transformer")
    softmax = network.softmax
    softmax.projection.weight.zero_()
    softmax.bias.fill_(-30)
    softmax.bias[[*common_probabilities, -1]] = torch.tensor([*common_probabilities.values(), rare_mass]).log()
    softmax.rare_bias.fill_(-30)
    softmax.rare_bias[RARE_WORD - softmax.common_word_count] = 0
    return network


def decode_first_word(network, strategy, blocked_id=PAD):
    settings = DecodingSettings(strategy=strategy, max_tokens=1, top_p=0.5, beam_size=1)
    return decode_batch(
        network, create_batch(generate_random_rows(1)), settings, torch.tensor([[blocked_id]])
    ).token_ids[0][0]


@pytest.mark.parametrize("strategy", EXACT_STRATEGIES)
def test_decode_selects_rare_word_when_it_is_likeliest_allowed(strategy):
    network = create_constant_network({7: 0.98, 8: 0.005}, rare_mass=0.015)
    assert decode_first_word(network, strategy, blocked_id=7) == RARE_WORD


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_decode_never_selects_blocked_rare_word(strategy):
    network = create_constant_network({7: 0.1}, rare_mass=0.9)
    network.softmax.rare_bias[RARE_WORD - network.softmax.common_word_count] = 30
    assert decode_first_word(network, strategy, blocked_id=RARE_WORD) == 7


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_decode_skips_second_level_when_it_cannot_matter(strategy):
    network = create_constant_network({7: 0.8, 8: 0.19}, rare_mass=0.01)
    network.softmax._compute_second_level_logits = Mock(side_effect=AssertionError("the second level was computed"))
    assert decode_first_word(network, strategy) == 7


@pytest.mark.parametrize(("rare_mass", "expected"), [(0.019, 8), (0.021, RARE_WORD)])
def test_nucleus_holds_rare_words_only_above_two_percent(rare_mass, expected):
    network = create_constant_network({7: 0.995 - rare_mass, 8: 0.005}, rare_mass)
    assert decode_first_word(network, "nucleus", blocked_id=7) == expected


@pytest.mark.parametrize("rare_logit", [-4, -2, 0])
@pytest.mark.parametrize("strategy", EXACT_STRATEGIES)
@pytest.mark.parametrize("model", ["mk-edg", "transformer"])
def test_decode_matches_complete_distribution(model, strategy, rare_logit):
    network = create_tiny_network(model=model)
    network.softmax.bias[-1] = rare_logit
    network.softmax.rare_bias[:3] += 5
    if network.can_copy:
        network.generation_gate.bias.zero_()
    batch = create_batch(generate_random_rows(200))
    settings = DecodingSettings(strategy=strategy, max_tokens=10, beam_size=2, no_repeat_ngram=2)
    blocked_ids = torch.tensor([[7, 11]] * 200)
    actual = decode_batch(network, batch, settings, blocked_ids).token_ids
    predict_next_token = network.predict_next_token

    def compute_complete_distribution(state, generated_ids):
        distribution, state = predict_next_token(state, generated_ids)
        return PartialDistribution(distribution.add_rare_words()), state

    network.predict_next_token = compute_complete_distribution
    assert actual == decode_batch(network, batch, settings, blocked_ids).token_ids
