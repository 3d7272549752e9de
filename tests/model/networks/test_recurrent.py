"""The networks of DV-ERG and its baselines."""

import math
from collections import Counter
from itertools import product

import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from empathflow.data_contracts.codes import EOS, PAD, UNK
from empathflow.data_contracts.settings.training import DecodingSettings
from empathflow.model.inference.decoding import decode_batch
from empathflow.model.networks.layers.sampled_softmax import OutputLayer
from empathflow.model.networks.network import TrainingContext
from empathflow.model.networks.registry import MODELS
from tests.support.synthetic import (
    RECURRENT_MODELS,
    VOCABULARY_SIZE,
    create_batch,
    create_tiny_network,
    create_tiny_settings,
    generate_random_rows,
)

ROWS = generate_random_rows(8)
BATCH = create_batch(ROWS, questions=True)
PAD_IDS = torch.zeros(8, 1, dtype=torch.long)
parametrize_strategies = pytest.mark.parametrize("strategy", ["greedy", "beam", "nucleus"])


def create_dynamic_network(model):
    """Return a network in which IDs 4 to 6 are function words, and ID 29 is neither a function nor a content word."""
    network = create_tiny_network(model=model)
    network.predictor.is_function[4:7] = True
    network.predictor.is_content[[4, 5, 6, 29]] = False
    network.predictor.hidden.weight *= 20
    return network


def test_question_dataset_keeps_last_turn_tokens():
    rows = [
        ROWS[0] | dict.fromkeys(("node_ids", "positions", "intensities"), values) | {"states": states}
        for values, states in [
            ([2, 11, 12, 13, 14, 15, 16], [0, 1, 1, 2, 1, 1, 3]),
            ([2, 21], [0, 1]),
            ([2, 22, 23, 24, 25], [0, 1, 2, 3, 3]),
        ]
    ]
    batch = create_batch(rows, questions=True)
    assert batch.node_ids.tolist() == [[14, 15, 0, 0], [21, 0, 0, 0], [23, 0, 0, 0]]
    assert not batch.adjacency.any()


def test_encoder_matches_bidirectional_gru_with_padding():
    network = create_tiny_network(model="s2sa")
    reference_gru = torch.nn.GRU(16, 8, batch_first=True, bidirectional=True)
    reverse_weights = {f"{name}_reverse": weights for name, weights in network.backwards.state_dict().items()}
    reference_gru.load_state_dict(network.forwards.state_dict() | reverse_weights)
    for ids, token_states in zip(
        create_batch(ROWS).node_ids, network._encode(create_batch(ROWS).node_ids).token_states, strict=True
    ):
        assert_close(token_states[ids != PAD], reference_gru(network.embeddings(ids[ids != PAD]))[0])


@pytest.mark.parametrize("model", ["s2sa", "ta-s2s", "dvs2s", "dv-erg"])
def test_recurrent_loss_matches_stepwise_distributions(model):
    network = create_tiny_network(model=model)
    targets = BATCH.response_ids.masked_fill(BATCH.response_ids >= VOCABULARY_SIZE, UNK)
    state = network.start_decoding(BATCH, DecodingSettings(), [0] * 8).state
    losses = []
    for length in range(targets.shape[1]):
        (probabilities, _), state = network.predict_next_token(state, targets[:, :length])
        assert_close(probabilities.sum(1), torch.ones(8))
        losses.append(-probabilities.gather(1, targets[:, length, None]).log())
    assert_close(network(BATCH).word_losses, torch.cat(losses, 1) * (targets != PAD))


@parametrize_strategies
@pytest.mark.parametrize("model", RECURRENT_MODELS)
def test_recurrent_decoding_is_batch_invariant(model, strategy):
    network = create_tiny_network(model=model)
    network.output.bias[EOS] += 1.5
    settings = DecodingSettings(strategy=strategy, beam_size=3, min_tokens=1, max_tokens=6, content_words=8)
    unbatched_ids = [
        decode_batch(network, create_batch([row], questions=True), settings, PAD_IDS[:1]).token_ids[0] for row in ROWS
    ]
    assert decode_batch(network, BATCH, settings, PAD_IDS).token_ids == unbatched_ids


@parametrize_strategies
@pytest.mark.parametrize("model", ["dvs2s", "dv-erg"])
def test_dynamic_decoding_matches_masked_full_decoding(model, strategy):
    network = create_dynamic_network(model)
    blocked_ids = torch.tensor([[5, 20]] * 8)
    vocabularies = set()
    batch = BATCH._replace(response_emotions=torch.arange(8) % 3)
    emotion_weights = 4 * torch.eye(3)[batch.response_emotions] if network.takes_emotion else None
    logits = network.predictor(network._build_predictor_features(network._encode(batch.node_ids), emotion_weights))
    options = {"strategy": strategy, "min_tokens": 3, "max_tokens": 8, "no_repeat_ngram": 2}
    batched_ids = decode_batch(network, batch, DecodingSettings(content_words=5, **options), blocked_ids).token_ids
    for row_index, scores in enumerate(logits.tolist()):
        selected_ids = [*range(7), *sorted(range(7, 29), key=scores.__getitem__)[-5:]]
        vocabularies.add(frozenset(selected_ids))
        single_batch = type(batch)(*(tensor[row_index : row_index + 1] for tensor in batch))
        full_network = create_tiny_network(model=model)
        full_network.output.bias[[word for word in range(VOCABULARY_SIZE) if word not in selected_ids]] = -torch.inf
        expected = decode_batch(
            full_network, single_batch, DecodingSettings(content_words=VOCABULARY_SIZE, **options), blocked_ids[:1]
        ).token_ids
        assert [batched_ids[row_index]] == expected
        assert (
            decode_batch(network, single_batch, DecodingSettings(content_words=5, **options), blocked_ids[:1]).token_ids
            == expected
        )
    assert len(vocabularies) > 2


@pytest.mark.parametrize("row_count", [1, 8])
def test_dynamic_decoding_cost_is_independent_of_vocabulary_size(row_count):
    def count_flops(model, vocabulary_size):
        network = (
            MODELS[model]
            .create_network(create_tiny_settings(model=model).network, vocabulary_size, 3)
            .eval()
            .requires_grad_(False)
        )
        if model == "dv-erg":
            network.predictor.bias[10:15] = 50
        state = network.start_decoding(
            create_batch(ROWS[:row_count], questions=True), DecodingSettings(content_words=5), [0] * row_count
        ).state
        with FlopCounterMode(display=False) as counter:
            network.predict_next_token(state, PAD_IDS[:row_count, :0])
        return counter.get_total_flops()

    assert count_flops("dv-erg", 5000) == count_flops("dv-erg", 50)
    assert count_flops("s2sa", 5000) - count_flops("s2sa", 50) == 2 * row_count * 8 * 4950


def test_dv_erg_samples_candidates_proportionally_unless_requested():
    network = create_tiny_network(model="dv-erg")
    batch = create_batch(ROWS[:1] * 2000, questions=True)
    network.classifier.output.bias[1] = 100
    network.candidates[1] = torch.tensor([1.0, 0.0, 3.0])
    emotion_counts = Counter(network.start_decoding(batch, DecodingSettings(), range(2000)).expressed_emotions.tolist())
    assert emotion_counts == pytest.approx({0: 500, 2: 1500}, abs=60)
    requested_batch = BATCH._replace(response_emotions=torch.ones(8, dtype=torch.long))
    assert network.start_decoding(requested_batch, DecodingSettings(), [0] * 8).expressed_emotions.tolist() == [1] * 8


def test_dv_erg_mixes_candidates_only_for_sampled_emotion():
    network = create_tiny_network(model="dv-erg")
    batch = BATCH._replace(response_emotions=torch.tensor([1] + [-100] * 7))
    network.candidates[:] = torch.tensor([1.0, 0.0, 3.0])
    _, expressed_emotions, emotion_weights = network._select_response_emotions(
        batch, DecodingSettings(drawn_emotion_share=0.6), range(8)
    )
    expected = {0: [0.7, 0, 0.3], 1: [0, 1, 0], 2: [0.1, 0, 0.9]}
    assert_close(emotion_weights / 4, torch.tensor([expected[emotion] for emotion in expressed_emotions.tolist()]))


def test_dv_erg_conditions_decoder_and_predictor_on_emotion():
    first, second = (
        create_tiny_network(model="dv-erg")(BATCH._replace(response_emotions=PAD_IDS[:, 0] + emotion_id))
        for emotion_id in (0, 1)
    )
    assert (first.word_losses[:, 0] != second.word_losses[:, 0]).all()
    assert (first.auxiliary_losses != second.auxiliary_losses).all()


@pytest.mark.parametrize("position_count", [1, 3])
def test_sampled_softmax_estimates_full_normalizer(position_count):
    torch.manual_seed(0)
    layer = OutputLayer(8, 6000).requires_grad_(False)
    states = torch.randn(4, position_count, 8)
    layer.bias.copy_(-torch.arange(100.0, 6100).log())  # the sampled words get half of the mass
    targets = torch.tensor([[5, 800, 5999]] * 4)
    logits = (states @ layer.weights.T + layer.bias).expand(4, 3, -1)
    estimates = [layer.compute_softmax_terms(states, targets, is_sampled=True) for _ in range(100)]
    assert_close(estimates[0][0], logits.gather(2, targets[..., None])[..., 0])
    assert_close(
        torch.stack([log_normalizer for _, log_normalizer in estimates]).mean(0), logits.logsumexp(2), rtol=0, atol=0.02
    )


def test_policy_gradient_is_unbiased():
    """Compare with the exact gradient over all eight vocabularies that three content words allow."""
    network = create_tiny_network(model="dvs2s")
    content_ids = [7, 8, 9]
    sample_count = 6000
    predictor = network.predictor
    row = ROWS[0] | {"response_ids": [7, 4], "response_tokens": ["a", "b"]}
    predictor.is_function[4:7] = True
    predictor.is_content[:] = False
    predictor.is_content[content_ids] = True
    network.output.bias[8] = 3
    scores = torch.full([VOCABULARY_SIZE], -30.0).index_copy(
        0, torch.tensor(content_ids), torch.tensor([-30.3, -29.5, -30.0])
    )
    batch = create_batch([row] * sample_count, questions=True)
    scores = scores.clamp(min=-30).requires_grad_()
    context = network._build_context(network._encode(batch.node_ids))
    logits = context.output_projection.compute_logits(
        network._compute_readout(context, network._decode(context, network._build_decoder_inputs(batch)))
    )[0]

    expected = 0
    for inclusion_mask in product([False, True], repeat=3):
        vocabulary_ids = [
            *range(7),
            *(word for word, is_included in zip(content_ids, inclusion_mask, strict=True) if is_included),
        ]
        reward = sum(
            (
                logits[index, word] - logits[index, vocabulary_ids].logsumexp(0)
                if word in vocabulary_ids
                else -math.log(1000 * VOCABULARY_SIZE)
            )
            / 3
            for index, word in enumerate([7, 4, EOS])
        )
        inclusion_probabilities = (scores[content_ids] + 30).sigmoid()
        expected += (
            reward * inclusion_probabilities.where(torch.tensor(inclusion_mask), 1 - inclusion_probabilities).prod()
        )
    torch.manual_seed(0)
    estimate = network._compute_fine_tuning_losses(context, batch, scores.expand(sample_count, -1))[1].mean()
    assert_close(*torch.autograd.grad(-estimate, scores), *torch.autograd.grad(expected, scores), rtol=0, atol=0.04)
    assert predictor.baseline != 0


def test_cvae_anneals_kl_divergence_only_in_training():
    network = create_tiny_network(model="cvae")
    network.condition.weight.zero_()
    question = network._encode(BATCH.node_ids)
    response = network._encode(BATCH.response_ids)
    outputs = network.recognition(torch.cat([question.summary, response.summary], 1)), network.prior(question.summary)
    expected = kl_divergence(*(Normal(output[:, :200], output[:, 200:].exp()) for output in outputs)).sum(1)
    reconstruction_losses = network._compute_word_losses(network._build_context(question), BATCH, None)
    assert_close((network(BATCH).word_losses - reconstruction_losses).sum(1), expected)

    def compute_training_losses(step):
        torch.manual_seed(0)
        return network(BATCH, TrainingContext(0, torch.tensor(step))).word_losses.sum(1)

    assert_close(compute_training_losses(1000.0) - compute_training_losses(0.0), expected / 2)


def test_ta_s2s_favors_only_question_topic():
    network = create_tiny_network(model="ta-s2s")
    network.topic_shares.zero_()[BATCH.node_ids[0, 0].clamp(max=VOCABULARY_SIZE - 1), 7] = 1
    context = network.start_decoding(BATCH, DecodingSettings(), [0] * 8).state
    hidden = network._decode(context, PAD_IDS + 2)
    topic_logits = network._compute_logits(context, hidden) - context.output_projection.compute_logits(
        network._compute_topic_readout(context, hidden)[0][:, 0]
    )
    assert set((topic_logits[0] > 0).nonzero()[:, 0].tolist()) == set(network.topic_words[7].tolist())


def test_leam_ignores_padding_and_attends_to_word_matching_label():
    network = create_tiny_network(model="leam")
    ids = torch.tensor([[5, 6, 7]])
    assert_close(network.classify_words(ids), network.classify_words(torch.tensor([[5, 6, 7, 0, 0, 0]])))
    network.labels[0] = network.embeddings(ids)[0, 1]
    network.convolution.weight.zero_()[0, 2] = 100
    network.convolution.bias[:] = 0
    assert_close(network.classify_words(ids), network._compute_logits(network.embeddings(ids)[:, 1]))
