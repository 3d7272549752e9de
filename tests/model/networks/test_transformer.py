import math

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from empathflow.data_contracts.codes import CLS, EOS, PAD, UNK
from empathflow.model.networks.layers.attention import to_additive_mask
from empathflow.model.networks.layers.blocks import apply_dropout
from empathflow.model.networks.network import TrainingContext
from empathflow.model.networks.registry import MODELS
from empathflow.model.networks.transformer import moel
from tests.support.synthetic import (
    RECURRENT_MODELS,
    VOCABULARY_SIZE,
    create_batch,
    create_tiny_network,
    generate_random_rows,
)

ROWS = generate_random_rows(6)


def compute_distributions(network, batch, cached):
    """Return the teacher-forced distribution of each response token, with shape [B, T, vocabulary_size + N]."""
    context = network.encode_history(batch)
    distributions = []
    for length in range(batch.response_ids.shape[1]):
        prefix_ids = batch.response_ids[:, :length]
        distribution, next_context = network.predict_next_token(context, prefix_ids)
        context = next_context if cached else context
        distributions.append(distribution.add_rare_words())
    return torch.stack(distributions, 1)


def test_prepare_for_inference_preserves_distributions(generator):
    batch = create_batch(ROWS)
    expected = compute_distributions(generator, batch, cached=True)
    generator.prepare_for_inference()
    assert not generator.decoder[0].feed_forward.hidden.weight.is_contiguous()
    assert_close(compute_distributions(generator, batch, cached=True), expected)


def test_graph_attention_reads_only_source_nodes(network):
    adjacency = torch.zeros(1, 4, 4, dtype=torch.bool)
    adjacency[0, 1, 0] = adjacency[0, 2, 1] = True  # 0 -> 1 -> 2, and node 3 is isolated
    nodes = torch.randn(1, 4, 16)
    original_output = network.graph_attention(nodes, adjacency)
    affected_nodes = []
    for node in range(4):
        perturbed_nodes = nodes.clone()
        perturbed_nodes[0, node] += 1
        affected_nodes.append(
            (network.graph_attention(perturbed_nodes, adjacency) != original_output).any(2)[0].nonzero()[:, 0].tolist()
        )
    assert affected_nodes == [[0, 1], [1, 2], [2], [3]]


def test_padding_changes_no_output(generator):
    batched_output = generator(create_batch(ROWS))
    for index, row in enumerate(ROWS):
        node_count = len(row["node_ids"])
        target_count = len(row["response_ids"]) + 1
        padded = create_batch([row])
        unpadded = padded._replace(
            **{name: getattr(padded, name)[:, :node_count] for name in padded._fields[:5]},
            adjacency=padded.adjacency[:, :node_count, :node_count],
            response_ids=padded.response_ids[:, :target_count],
        )
        single_output = generator(unpadded)
        if generator.has_classifier:
            assert_close(batched_output.emotion_logits[index], single_output.emotion_logits[0])
        assert_close(batched_output.word_losses[index, :target_count], single_output.word_losses[0])
        assert not batched_output.word_losses[index, target_count:].any()


def test_decoder_is_causal(generator):
    first, second = (
        generator(create_batch([ROWS[0] | {"response_ids": [4, 5, word, 7, 8], "response_tokens": list("abcde")}]))
        for word in (6, 9)
    )
    is_unchanged = torch.isclose(first.word_losses[0], second.word_losses[0], rtol=0, atol=1e-6)
    assert is_unchanged.tolist() == [True, True, False, False, False, False]
    assert_close(first.emotion_logits, second.emotion_logits)


def test_mixture_distribution_sums_to_one(generator):
    distributions = compute_distributions(generator, create_batch(ROWS), cached=True)
    assert distributions.min() >= 0
    assert_close(distributions.sum(2), torch.ones(distributions.shape[:2]))


def test_mixture_gives_probability_only_to_graph_oov_words(network):
    distributions = compute_distributions(network, create_batch(ROWS), cached=True)
    assert (distributions[:, :, VOCABULARY_SIZE] > 0).all()
    assert not distributions[:, :, VOCABULARY_SIZE + 1 :].any()


def test_mk_edg_copies_only_tokens_and_concepts(network):
    network.generation_gate.bias.fill_(-1000)
    for row, distributions in zip(ROWS, compute_distributions(network, create_batch(ROWS), cached=True), strict=True):
        assert set(distributions.nonzero()[:, 1].tolist()) == set(row["node_ids"]) - {CLS}


def test_cached_decoding_matches_uncached(generator):
    batch = create_batch(ROWS)
    assert_close(
        compute_distributions(generator, batch, True), compute_distributions(generator, batch, False), rtol=0, atol=1e-6
    )


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_training_loss_matches_full_mixture(generator, smoothing):
    batch = create_batch(ROWS)
    losses = -compute_distributions(generator, batch, cached=False).log()
    target_ids = (
        batch.response_ids
        if generator.can_copy
        else batch.response_ids.masked_fill(batch.response_ids >= VOCABULARY_SIZE, UNK)
    )
    target_losses = losses.gather(2, target_ids[..., None])[..., 0]
    expected = (1 - smoothing) * target_losses + smoothing * losses[..., :VOCABULARY_SIZE].mean(2)
    assert_close(
        generator(batch, TrainingContext(smoothing, torch.tensor(1e9))).word_losses, expected * (target_ids != PAD)
    )


@pytest.mark.parametrize("model", MODELS)
def test_only_models_with_graph_encoder_read_concepts(model):
    row = next(row for row in ROWS if row["states"][-1] == 3)
    modified_row = row | {"node_ids": [*row["node_ids"][:-1], 4 + (row["node_ids"][-1] == 4)]}
    first, second = (
        create_tiny_network(model=model)(create_batch([graph], model in RECURRENT_MODELS))
        for graph in (row, modified_row)
    )
    outputs_differ = any(a is not None and not torch.allclose(a, b) for a, b in zip(first, second, strict=True))
    assert outputs_differ == (model in ("mk-edg", "mk-edg-no-ecatm"))


def test_no_ecatm_ablation_equals_mk_edg_without_emotion_term():
    full = create_tiny_network()
    ablated = create_tiny_network(model="mk-edg-no-ecatm")
    batch = create_batch(ROWS)
    assert ablated.load_state_dict(full.state_dict(), strict=False) == ([], ["ecatm.weight", "ecatm.bias"])
    assert not torch.allclose(full(batch).word_losses, ablated(batch).word_losses)
    for parameter in full.ecatm.parameters():
        parameter.zero_()
    assert_close(full(batch), ablated(batch))


def test_emoprepend_reads_only_top_label():
    network = create_tiny_network(model="emoprepend")
    batch = create_batch(ROWS[:1])
    before = network(batch)
    has_changed = []
    for label in network.labels.weight:
        label += torch.randn(16)
        has_changed.append(not torch.allclose((after := network(batch)).word_losses, before.word_losses))
        before = after
    assert has_changed == [emotion == before.emotion_logits.argmax() for emotion in range(3)]


def test_moel_mixes_top_listeners_and_uses_label_early(monkeypatch):
    monkeypatch.setattr(moel, "LISTENER_TOP_K", 2)
    network = create_tiny_network(model="moel")
    batch = create_batch(ROWS * 200)
    network.classifier.weight.zero_()
    network.classifier.bias.copy_(torch.tensor([0.1, 0.6, 0.3]).log())
    assert network.encode_history(batch).emotion_terms[0].tolist() == pytest.approx([0, 2 / 3, 1 / 3, 1])
    for step, expected_fraction in [(0, 1), (10_000, 1 / math.e), (200_000, 0)]:
        listener_weights = network.encode_history(batch, TrainingContext(0, torch.tensor(step))).emotion_terms
        assert (listener_weights.gather(1, batch.emotions[:, None]) == 1).float().mean() == pytest.approx(
            expected_fraction, abs=0.04
        )


def test_cnn_matches_convolution_with_max_over_time():
    network = create_tiny_network(model="cnn")
    for row, logits in zip(ROWS, network.classify(create_batch(ROWS)), strict=True):
        speaker_ids = [word for word, state in zip(row["node_ids"], row["states"], strict=True) if state == 1]
        embeddings = network.embeddings(torch.tensor(speaker_ids)).T
        features = []
        for kernel_size, filters in zip((3, 4, 5), network.filters, strict=True):
            kernel = filters.weight.view(-1, kernel_size, 16).mT
            convolved = functional.conv1d(embeddings, kernel, filters.bias, padding=kernel_size // 2)[
                :, : len(speaker_ids)
            ]
            features.append(convolved.relu().amax(1))
        assert_close(logits, network.classifier(torch.cat(features)))


def test_attention_in_bfloat16_matches_fused_kernel():
    layer = create_tiny_network().encoder[0].attention
    states = torch.randn(2, 5, 16)
    visible = torch.tensor([[[True] * 5], [[True] * 3 + [False] * 2]])
    expected = layer(states, layer.project_keys_and_values(states), to_additive_mask(visible, states))
    with torch.autocast("cpu", torch.bfloat16):
        actual = layer(states, layer.project_keys_and_values(states), to_additive_mask(visible, states.bfloat16()))
    assert_close(actual.float(), expected, rtol=0, atol=0.03)


def test_dropout_drops_expected_fraction_and_preserves_mean():
    torch.manual_seed(0)
    output = apply_dropout(torch.ones(100_001), 0.25, training=True)
    assert output.unique().tolist() == pytest.approx([0, 4 / 3])
    assert (output == 0).float().mean() == pytest.approx(0.25, abs=0.005)


def compute_reference_attention(layer, queries, memory, is_visible=lambda i, j: True):
    """Return two-head attention, computed one query at a time."""
    w_k, w_v = layer.key_value.weight.chunk(2)
    outputs = []
    for i, query in enumerate(queries):
        visible_states = memory[[j for j in range(len(memory)) if is_visible(i, j)]]
        heads = zip(layer.query.weight.chunk(2), w_k.chunk(2), w_v.chunk(2), strict=True)
        head_outputs = [
            (visible_states @ k.T @ (q @ query) / math.sqrt(8)).softmax(0) @ (visible_states @ v.T) for q, k, v in heads
        ]
        outputs.append(layer.output.weight @ torch.cat(head_outputs))
    return torch.stack(outputs)


def compute_position_embedding(index):
    angles = [index / 10_000 ** (2 * i / 16) for i in range(8)]
    return torch.tensor([math.sin(angle) for angle in angles] + [math.cos(angle) for angle in angles])


@pytest.mark.parametrize("row", ROWS[:3], ids=range(3))
def test_paper_preset_follows_equations_4_to_20(row):
    network = create_tiny_network("paper")
    encoder = network.encoder[0]
    decoder = network.decoder[0]
    embedding_table = 4 * (network.embeddings.vectors + network.embeddings.corrections)
    embedding_table = torch.cat([embedding_table, embedding_table[1:2]])  # the OOV word uses the UNK embedding

    def apply_feed_forward(layer, x):  # Eq. 8, 16
        feed_forward = layer.feed_forward
        return feed_forward.residual.after(x + feed_forward.output(feed_forward.hidden(x).relu()))

    v = (
        embedding_table[row["node_ids"]]
        + network.states.weight[row["states"]]
        + torch.stack([compute_position_embedding(position) for position in row["positions"]])
    )
    edges = set(zip(row["edge_targets"], row["edge_sources"], strict=True))
    v = v + compute_reference_attention(
        network.graph_attention.attention, v, v, lambda i, j: i == j or (i, j) in edges
    )  # Eq. 5, 6
    v = apply_feed_forward(
        encoder, encoder.residual.after(v + compute_reference_attention(encoder.attention, v, v))
    )  # Eq. 7
    c_e = torch.tensor(row["intensities"]).softmax(0) @ v  # Eq. 9
    e_p = network.classifier(c_e)  # Eq. 10

    y = torch.cat([(network.emotion_input(e_p) + network.start_token)[None], embedding_table[row["response_ids"]]])
    y = y + torch.stack([compute_position_embedding(position) for position in range(len(y))])
    y = decoder.self_residual.after(y + compute_reference_attention(decoder.self_attention, y, y, lambda i, j: j <= i))
    y = decoder.cross_residual.after(
        y + compute_reference_attention(decoder.cross_attention, y, v) + network.ecatm(c_e)
    )  # Eq. 13-15
    losses = []
    for state, target in zip(apply_feed_forward(decoder, y), [*row["response_ids"], EOS], strict=True):
        vocabulary_probabilities = functional.pad(
            (network.softmax.untied @ state + network.softmax.bias).softmax(0), (0, 1)
        )  # Eq. 17
        p_g = network.generation_gate(state).sigmoid()[0]  # Eq. 18
        copy_weights = (
            ((network.copy_query(state) + network.copy_key(v[1:])) / 2).tanh() @ network.copy_score / 2
        ).softmax(0)
        copy_probability = sum(
            weight for weight, word in zip(copy_weights, row["node_ids"][1:], strict=True) if word == target
        )
        losses.append(-((1 - p_g) * copy_probability + p_g * vocabulary_probabilities[target]).log())  # Eq. 19, 20

    prediction = network(create_batch([row]))
    assert_close(prediction.emotion_logits[0], e_p)
    assert_close(prediction.word_losses[0, : len(losses)], torch.stack(losses))
