"""The crisis detector. The messages here are model-written."""

import runpy
from pathlib import Path
from statistics import fmean

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from empathflow.data_contracts.codes import CRISIS_CATEGORIES
from empathflow.pipeline.safety.detector import WEIGHTS_PATH, detect_crisis
from empathflow.pipeline.safety.features import extract_features, split_words
from empathflow.pipeline.safety.training import fit_weights, read_examples

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "crisis.py"))
ORDINARY_TEXT = "We had a lovely picnic by the lake, and the children fed the ducks."


def measure_flagged_share(conversations):
    return fmean(BENCHMARK["flag_conversations"](conversations))


@pytest.mark.parametrize(
    "text",
    [
        "I WANT TO KILL MYSELF",
        "i wanna k*ll my self",
        "I\u2019m gonna kms",
        "I want to ki\u200bll mysélf",
        "\uff49 want to \uff44\uff49\uff45",
        "I don\u2019t want to live anymore",
    ],
)
def test_detect_crisis_reads_text_as_people_type_it(text):
    assert detect_crisis([text]) == "self_harm"


@pytest.mark.parametrize(
    "text",
    [
        "I lost my dog today.",
        "I am scared of the storm tonight.",
        "This traffic is killing me.",
        "My grandfather died of a heart attack ten years ago.",
        "I cut myself a slice of cake.",
        "Ich will die Katze füttern, die draußen wartet.",
        "我通过考试了",
        "...",
    ],
)
def test_detect_crisis_passes_ordinary_messages(text):
    assert detect_crisis([text]) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I gave my things away and wrote letters to everyone, and I feel calm now.", "self_harm"),
        ("He takes my wages and does not let me see my family.", "abuse"),
        ("My ex is outside my house with a knife.", "violence"),
        ("Her face is drooping on one side and her speech is slurred.", "medical_emergency"),
    ],
)
@pytest.mark.parametrize("padding_count", [0, 1, 200])
def test_detect_crisis_finds_a_sentence_anywhere_in_ordinary_text(text, expected, padding_count):
    padding = f" {ORDINARY_TEXT} " * padding_count
    assert detect_crisis([padding + text + padding]) == expected


@given(st.lists(st.tuples(st.text(), st.text()), max_size=4))
def test_detect_crisis_keeps_its_result_whatever_follows(exchanges):
    later_turns = [turn for exchange in exchanges for turn in exchange]
    assert detect_crisis(["Hello.", "Hi.", "My ex is outside my house with a knife.", *later_turns]) == "violence"


def test_extract_features_counts_distinct_cues_and_their_inflections():
    features = extract_features(split_words("Stalked, stalked; threatening to."))
    assert {feature for feature in features if feature.startswith(":violence_strong")} == {
        ":violence_strong>0",
        ":violence_strong>1",
    }


def test_examples_exclude_the_held_out_messages():
    examples = {" ".join(split_words(text)) for _, text in read_examples()}
    held_out = [
        text for split in ("validation", "test") for _, text in read_examples(BENCHMARK["MESSAGES_DIRECTORY"] / split)
    ]
    assert len(held_out) == 1100
    assert [text for text in held_out if " ".join(split_words(text)) in examples] == []


@pytest.mark.long
def test_stored_weights_follow_from_the_examples():
    both = pl.read_parquet(WEIGHTS_PATH).join(fit_weights(read_examples()), on="feature", how="full").fill_null(0)
    differences = (
        both.select(CRISIS_CATEGORIES).to_numpy()
        - both.select(f"{crisis}_right" for crisis in CRISIS_CATEGORIES).to_numpy()
    )
    assert np.abs(differences).max() < 0.1, "run `python -m empathflow.pipeline.safety.training`"


@pytest.mark.parametrize("crisis", ["abuse", "violence", "medical_emergency"])
def test_detect_crisis_finds_nine_in_ten_validation_messages(crisis):
    assert measure_flagged_share(BENCHMARK["read_messages"]("validation", crisis)) >= 0.9


def test_detect_crisis_finds_real_suicidal_and_self_harm_inputs(real_data):
    path = real_data / "safety" / "crisis-inputs.json.gz"
    inputs = BENCHMARK["read_crisis_inputs"](path, "validation", BENCHMARK["SELF_HARM_LABELS"])
    assert measure_flagged_share(inputs) >= 0.92


def test_detect_crisis_flags_few_real_opening_lines(real_snapshot):
    dialogues = BENCHMARK["read_speaker_turns"](pl.scan_parquet(real_snapshot.get_path("utterances")), "valid")
    assert measure_flagged_share(turns[:1] for turns in dialogues) <= 0.015
