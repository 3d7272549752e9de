"""A model accepts exactly the settings that affect it, and `run.json` records only those."""

import json
from dataclasses import replace

import pytest
import torch

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings import Settings, flatten_mapping
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.flows.jobs.sweep import create_sweep_job
from empathflow.model.data.dataset import ShardedSplit
from empathflow.model.networks.registry import GENERATOR_SETTINGS, MODELS
from empathflow.model.networks.spec import BASE_SETTINGS, RUN_SETTING_KEYS
from empathflow.model.runs.record import RUN_RECORD_FILE, RunRecord
from empathflow.model.runs.settings import load_training_settings, resolve_resume_settings, resolve_training_settings
from empathflow.model.runtime.distributed import SINGLE_PROCESS
from empathflow.model.training.lifecycle import train_run
from empathflow.model.training.step import TrainingStep
from tests.support.synthetic import (
    EMOTIONS,
    GENERATOR_MODELS,
    RECURRENT_MODELS,
    VOCABULARY_SIZE,
    create_batch,
    create_tiny_network,
    create_tiny_settings,
    generate_random_rows,
    write_synthetic_snapshot,
)

TRAINING_ALTERNATIVES = {
    "network.hidden": 6,
    "network.encoder_layers": 2,
    "network.decoder_layers": 1,
    "network.heads": 1,
    "network.head_width": 4,
    "network.feed_forward": 8,
    "network.norm_first": False,
    "network.learnt_pooling": False,
    "network.ngrams": 7,
    "network.position_scale": 2.0,
    "network.word_before": False,
    "network.additive_copying": True,
    "network.layer_dropout": 0.5,
    "network.graph_dropout": 0.5,
    "train.optimiser": "adamw",
    "train.label_smoothing": 0.5,
    "train.emotion_smoothing": 0.5,
    "train.situations": 2,
    "train.emotion_weight": 0.01,
    "train.fine_tuning": "none",
}
DECODING_ALTERNATIVES = {"decoding.content_words": 2, "decoding.drawn_emotion_share": 1.0}


def compute_training_fingerprint(splits, settings):
    """Return each tensor's shape and sum after one step of each stage."""
    spec = MODELS[settings.train.model]
    torch.manual_seed(0)
    network = spec.create_network(settings.network, VOCABULARY_SIZE, len(EMOTIONS))
    for stage in network.get_stages(settings.train):
        TrainingStep(network, settings.train, *splits, SINGLE_PROCESS, stage).step(0, 0.01)
    return [(tensor.shape, tensor.double().sum().item()) for tensor in network.state_dict().values()]


def test_alternatives_cover_every_model_specific_setting():
    untested_keys = set(RUN_SETTING_KEYS) - {*GENERATOR_SETTINGS, *TRAINING_ALTERNATIVES, *DECODING_ALTERNATIVES}
    assert untested_keys == {"train.keep_by"}


@pytest.mark.parametrize("model", MODELS)
def test_accepted_settings_are_those_that_change_training(synthetic_snapshot, model):
    spec = MODELS[model]
    splits = [
        ShardedSplit(synthetic_snapshot.get_path(table), "train", EMOTIONS, dataset_class=spec.get_dataset_class())
        for table in ("graphs", "situation_graphs")
    ]
    settings = apply_overrides(create_tiny_settings(model=model, plain_epochs=0), {"train.optimiser": "muon"})
    expected = compute_training_fingerprint(splits, settings)
    accepted = {key: value for key, value in TRAINING_ALTERNATIVES.items() if key in spec.accepted_settings}
    unused = {key: value for key, value in TRAINING_ALTERNATIVES.items() if key not in accepted}
    assert compute_training_fingerprint(splits, apply_overrides(settings, unused)) == expected
    for key, value in accepted.items():
        assert compute_training_fingerprint(splits, apply_overrides(settings, {key: value})) != expected, key


@pytest.mark.parametrize("model", GENERATOR_MODELS)
def test_accepted_settings_are_those_that_change_decoding(model):
    network = create_tiny_network(model=model)
    batch = create_batch(generate_random_rows(2), model in RECURRENT_MODELS)

    def predict_first_token(overrides):
        state = network.start_decoding(batch, apply_overrides(Settings(), overrides).decoding, [0, 0]).state
        return network.predict_next_token(state, batch.node_ids[:, :0])[0].probabilities.tolist()

    for key, value in DECODING_ALTERNATIVES.items():
        has_effect = predict_first_token({key: value}) != predict_first_token({})
        assert has_effect == (key in MODELS[model].accepted_settings), key
    has_both_losses = network(batch).emotion_logits is not None
    assert has_both_losses == ("train.keep_by" in MODELS[model].accepted_settings)


@pytest.mark.parametrize(("model", "key"), [("s2sa", "train.optimiser"), ("cnn", "decoding.top_p")])
def test_unused_override_is_an_error(model, key):
    overrides = {"train.model": model, key: Settings().get_value(key)}
    with pytest.raises(EmpathflowError, match=f"{model} does not use {key}.*mk-edg"):
        resolve_training_settings(Settings(), None, overrides)
    with pytest.raises(EmpathflowError, match=f"{model} does not use {key}"):
        resolve_resume_settings(create_tiny_settings(model=model), None, overrides)


def test_unused_setting_in_config_file_or_preset_is_ignored(tmp_path):
    expected = load_training_settings(tmp_path, "paper", {"train.model": "cnn"})
    (tmp_path / "empathflow.toml").write_text("[network]\nhidden = 7\n")
    assert load_training_settings(tmp_path, "paper", {"train.model": "cnn"}) == expected


def test_sweep_rejects_only_settings_that_no_swept_model_uses(tmp_path):
    write_synthetic_snapshot(tmp_path)

    def create_job(key, values, overrides):
        return create_sweep_job(tmp_path, key, values, None, 1, None, overrides, "valid")

    job = create_job("train.model", ["s2sa", "cnn"], {"network.hidden": 7})
    assert [point.runs[0][1].network.hidden for point in job.points] == [7, Settings().network.hidden]
    with pytest.raises(EmpathflowError, match=r"does not use network\.heads"):
        create_job("train.model", ["s2sa", "cnn"], {"network.heads": 7})
    with pytest.raises(EmpathflowError, match=r"mk-edg does not use network\.hidden"):
        create_job("network.hidden", [8, 16], {})


def test_run_record_stores_only_accepted_settings(synthetic_snapshot, tmp_path):
    settings = create_tiny_settings(model="cnn", max_steps=1)
    train_run(synthetic_snapshot, tmp_path / "run", replace(settings, network=replace(settings.network, heads=7)))
    stored = flatten_mapping(json.loads((tmp_path / "run" / RUN_RECORD_FILE).read_bytes())["settings"])
    assert stored.keys() & set(RUN_SETTING_KEYS) == MODELS["cnn"].accepted_settings > BASE_SETTINGS
    assert RunRecord.read(tmp_path / "run").settings == settings
