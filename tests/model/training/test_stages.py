"""DV-ERG's emotion mapping and multi-stage training."""

import signal
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from empathflow import EmpathflowError
from empathflow.model.data.emotion_mapping import (
    EMOTION_MAPPING_FILE,
    build_default_mapping,
    read_mapping,
    write_mapping,
)
from empathflow.model.networks.registry import MODELS
from empathflow.model.runs.creation import link_training_data
from empathflow.model.runs.record import GRAPHS_FILE, WEIGHTS_FILE, RunRecord
from empathflow.model.training.lifecycle import train_run
from empathflow.model.training.schedule import TrainingBudget
from tests.support.synthetic import EMOTIONS, assert_same_weights, create_tiny_settings, generate_random_rows

MAPPING = {"afraid": ["sad", "proud"], "proud": ["proud"], "sad": ["afraid"]}


def raise_interrupt(*_):
    signal.raise_signal(signal.SIGINT)


def test_default_mapping_covers_80_percent_and_every_emotion():
    counts = [("afraid", "sad", 5), ("afraid", "afraid", 3), ("afraid", "proud", 2), ("sad", "sad", 9)]
    assert build_default_mapping(counts, ["afraid", "joyful", "proud", "sad"]) == {
        "afraid": ["sad", "afraid"],
        "joyful": ["joyful"],
        "proud": ["proud"],
        "sad": ["sad"],
    }
    assert build_default_mapping([*counts, ("proud", "sad", 1)], EMOTIONS)["afraid"] == ["sad", "afraid", "proud"]


@pytest.mark.parametrize(
    "text",
    [
        "afraid: sad, proud\nproud: proud\nsad: afraid",
        "afraid: sad\nafraid, proud: proud\nsad: afraid",
        "\ufeff# a note\r\n\r\nAfraid = Sad; PROUD  # why\r\nproud -> proud,\r\nsad\tafraid\r\n",
        'afraid,sad\nafraid,"proud",sad\nproud,proud,,\nsad → afraid\n',
    ],
)
def test_read_mapping_accepts_every_separator(tmp_path, text):
    (tmp_path / EMOTION_MAPPING_FILE).write_text(text, newline="")
    assert read_mapping(tmp_path / EMOTION_MAPPING_FILE, EMOTIONS) == MAPPING


def test_read_mapping_preserves_labels_with_punctuation(tmp_path):
    mapping = {'a, "b"': ["c#: d"], "c#: d": ["e -> f", "高兴"], "e -> f": ['a, "b"'], "高兴": ["高兴"]}
    write_mapping(tmp_path / EMOTION_MAPPING_FILE, mapping)
    assert read_mapping(tmp_path / EMOTION_MAPPING_FILE, [*mapping]) == mapping


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("afraid: sad\n\nproud: prod\n", r"line 3: .*'prod'.*proud"),
        ("happy: sad", r"line 1: .*'happy'"),
        ("afraid:\n", "line 1: Give an emotion, a colon"),
        ("\n: sad, afraid", "line 2: Give an emotion, a colon"),
        ("afraid: sad\nsad: sad\n", "no line for proud"),
    ],
)
def test_train_run_reports_invalid_mapping_line_and_creates_no_run(synthetic_snapshot, tmp_path, text, message):
    (tmp_path / EMOTION_MAPPING_FILE).write_text(text)
    with pytest.raises(EmpathflowError, match=message):
        train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(model="dv-erg"), workspace=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [EMOTION_MAPPING_FILE]


def test_train_run_filters_pairs_and_preserves_mapping_file(synthetic_snapshot, tmp_path):
    train_run(
        synthetic_snapshot, tmp_path / "first", create_tiny_settings(model="dv-erg", max_steps=1), workspace=tmp_path
    )
    assert read_mapping(tmp_path / EMOTION_MAPPING_FILE, EMOTIONS).keys() == set(EMOTIONS)
    (tmp_path / EMOTION_MAPPING_FILE).write_text(text := "afraid: sad, proud\nproud: proud\nsad: afraid")
    record = train_run(
        synthetic_snapshot, tmp_path / "run", create_tiny_settings(model="dv-erg", max_steps=1), workspace=tmp_path
    )
    pairs = [
        (row["emotion"], EMOTIONS[row["response_ids"][0] % 3], row["node_ids"]) for row in generate_random_rows(41)
    ]
    expected_pairs = [pair for pair in pairs if pair[1] in MAPPING[pair[0]]]
    assert (tmp_path / EMOTION_MAPPING_FILE).read_text() == text
    assert record.mapping == MAPPING
    assert record.pairs_dropped == 41 - len(expected_pairs)
    link_training_data(tmp_path / "run", synthetic_snapshot, record)
    rows = pq.read_table(tmp_path / "run" / GRAPHS_FILE).to_pylist()
    train_rows = [row for row in rows if row["split"] == "train"]
    assert [(row["emotion"], row["response_emotion"], row["node_ids"]) for row in train_rows] == expected_pairs
    assert len(rows) == len(expected_pairs) + 9 + 5
    assert (load_file(tmp_path / "run" / WEIGHTS_FILE)["candidates"] > 0).tolist() == [[0, 1, 1], [0, 1, 0], [1, 0, 0]]


@pytest.mark.parametrize("budget", [{"epochs": 2}, {"max_steps": 12}], ids=str)
def test_fine_tuning_updates_generator_only_with_both(synthetic_snapshot, tmp_path, budget):
    weights = {}
    for fine_tuning in ("none", "target", "both"):
        train_run(
            synthetic_snapshot,
            tmp_path / fine_tuning,
            create_tiny_settings(model="dv-erg", fine_tuning=fine_tuning, weight_decay=0.1, **budget),
        )
        weights[fine_tuning] = load_file(tmp_path / fine_tuning / WEIGHTS_FILE)

    def find_updated_modules(fine_tuning):
        return {
            name.split(".")[0]
            for name, tensor in weights["none"].items()
            if not torch.equal(tensor, weights[fine_tuning][name])
        }

    assert find_updated_modules("target") == {"predictor"}
    assert find_updated_modules("both") >= {"predictor", "embeddings", "forwards", "decoder", "output", "condition"}
    assert "classifier" not in find_updated_modules("both")

    resume_settings = create_tiny_settings(model="dv-erg", fine_tuning="both", weight_decay=0.1, **budget)
    relabelled_snapshot = replace(
        synthetic_snapshot,
        manifest={**synthetic_snapshot.manifest, "tables": synthetic_snapshot.tables | {"pairs": {"digest": ""}}},
    )
    with pytest.raises(EmpathflowError, match="pairs is no longer"):
        train_run(relabelled_snapshot, tmp_path / "none", resume_settings, resume=True)
    train_run(synthetic_snapshot, tmp_path / "none", resume_settings, resume=True)
    assert_same_weights(tmp_path / "none", tmp_path / "both")


def test_resume_in_every_stage_matches_uninterrupted_run(synthetic_snapshot, tmp_path):
    settings = create_tiny_settings(model="dv-erg", max_steps=90, learning_rate=0.1, patience=1)
    interrupted_stages = set()
    uninterrupted_progress = train_run(synthetic_snapshot, tmp_path / "uninterrupted", settings).progress
    for attempt in range(9):
        try:
            train_run(synthetic_snapshot, tmp_path / "run", settings, resume=attempt > 0, report=raise_interrupt)
        except KeyboardInterrupt:
            interrupted_stages.add(RunRecord.read(tmp_path / "run").progress.stage)
        if RunRecord.read(tmp_path / "run").progress.stopped_by:
            break
    assert len(interrupted_stages) > 1
    assert uninterrupted_progress.step < 90, "train.patience must end a stage early"
    assert_same_weights(tmp_path / "run", tmp_path / "uninterrupted")
    with pytest.raises(EmpathflowError, match="multi-stage run cannot be extended"):
        train_run(synthetic_snapshot, tmp_path / "run", create_tiny_settings(model="dv-erg", max_steps=99), resume=True)


def test_budget_divides_steps_and_remaining_time_among_stages():
    settings = create_tiny_settings(model="dv-erg", max_steps=193, max_minutes=11, learning_rate=1).train
    budget = TrainingBudget(settings, 80, 0, clock=lambda: 0, elapsed_seconds=0)
    stages = MODELS["dv-erg"].get_network_class().get_stages(settings)
    end_steps = [0]
    for index in range(4):
        budget.enter_stage(stages, index, end_steps[-1], 0.0)
        end_steps.append(budget.stage_end_step)
    assert end_steps == [0, 40, 140, 190, 193]
    assert budget.get_learning_rate(190) == pytest.approx(0.1 / 2)
    budget.enter_stage(stages, 0, 0, 0.0)
    assert budget.stage_end_seconds == pytest.approx(60)
    budget.enter_stage(stages, 1, 40, 30.0)
    assert budget.stage_end_seconds == pytest.approx(30 + 630 * 2 / 3)
