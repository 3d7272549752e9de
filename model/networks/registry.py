"""One `ModelSpec` for each name that `train --model` takes. Imports no torch."""

from dataclasses import replace
from typing import Any

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.model.interfaces import ReplyGenerator
from empathflow.model.networks.spec import (
    BASE_SETTINGS,
    EMOTION_SETTINGS,
    QUESTION_INPUTS,
    ModelSpec,
    create_setting_keys,
)

LABELER_MODEL = "cnn"
"""The model that labels the turns of a corpus."""
JUDGE_MODELS = ("leam", "cnn")
"""The models that can judge whether a reply expresses the requested emotion."""

GENERATOR_SETTINGS = BASE_SETTINGS | create_setting_keys(
    decoding="strategy top_p temperature specificity seed beam_size min_tokens max_tokens no_repeat_ngram"
)
JOINT_LOSS_SETTINGS = EMOTION_SETTINGS | {"train.keep_by"}
TRANSFORMER_SETTINGS = GENERATOR_SETTINGS | create_setting_keys(
    network="encoder_layers decoder_layers heads head_width feed_forward norm_first position_scale word_before "
    "layer_dropout",
    train="optimiser label_smoothing",
)
EMOTION_TRANSFORMER_SETTINGS = TRANSFORMER_SETTINGS | JOINT_LOSS_SETTINGS
MK_EDG_SETTINGS = EMOTION_TRANSFORMER_SETTINGS | create_setting_keys(
    network="learnt_pooling additive_copying graph_dropout"
)
RECURRENT_SETTINGS = GENERATOR_SETTINGS | {"network.hidden"}
DVS2S_SETTINGS = RECURRENT_SETTINGS | {"train.fine_tuning", "decoding.content_words"}

RECURRENT_DEFAULTS: dict[str, Any] = {
    "network.width": 300,
    "network.ngrams": 0,
    "network.dropout": 0.1,
    "network.word_dropout": 0.05,
    "train.precision": "float32",
    "train.epochs": 4,
    "train.max_minutes": 20,
    "train.batch_size": 32,
    "train.optimiser": "adamw",
    "train.learning_rate": 1e-3,
    "train.weight_decay": 0.0,
    "train.emotion_weight": 1.0,
    "train.plain_epochs": 0,
}
CLASSIFIER_DEFAULTS: dict[str, Any] = {
    "network.ngrams": 0,
    "network.word_dropout": 0.15,
    "train.epochs": 4,
    "train.max_minutes": 3,
    "train.optimiser": "adamw",
    "train.weight_decay": 0.1,
}
CNN_DEFAULTS = CLASSIFIER_DEFAULTS | {"network.dropout": 0.3, "train.learning_rate": 1e-3}
LEAM_DEFAULTS = CLASSIFIER_DEFAULTS | {"network.width": 300, "train.emotion_weight": 1.0, "train.plain_epochs": 0}

S2SA = ModelSpec(
    "recurrent.base:S2sa",
    ReplyGenerator,
    RECURRENT_SETTINGS,
    RECURRENT_DEFAULTS,
    presets=("default",),
    requires_labels=False,
    inputs=QUESTION_INPUTS,
    default_judges=JUDGE_MODELS,
)

MODELS = {
    "mk-edg": ModelSpec("transformer.mk_edg:MkEdg", ReplyGenerator, MK_EDG_SETTINGS),
    "mk-edg-no-mkce": ModelSpec(
        "transformer.mk_edg:MkEdgWithoutMkce", ReplyGenerator, MK_EDG_SETTINGS - {"network.graph_dropout"}
    ),
    "mk-edg-no-ecatm": ModelSpec("transformer.mk_edg:MkEdgWithoutEcatm", ReplyGenerator, MK_EDG_SETTINGS),
    "transformer": ModelSpec(
        "transformer.base:Transformer", ReplyGenerator, TRANSFORMER_SETTINGS, requires_labels=False
    ),
    "emoprepend": ModelSpec("transformer.emoprepend:EmoPrepend", ReplyGenerator, EMOTION_TRANSFORMER_SETTINGS),
    "moel": ModelSpec("transformer.moel:Moel", ReplyGenerator, EMOTION_TRANSFORMER_SETTINGS),
    "dv-erg": replace(
        S2SA,
        network_path="recurrent.dv_erg:DvErg",
        accepted_settings=DVS2S_SETTINGS | JOINT_LOSS_SETTINGS | {"decoding.drawn_emotion_share"},
        required_tables=("word_classes", "pairs"),
    ),
    "s2sa": S2SA,
    "ta-s2s": replace(S2SA, network_path="recurrent.ta_s2s:TaS2s", required_tables=("topics",)),
    "cvae": replace(S2SA, network_path="recurrent.cvae:Cvae"),
    "dvs2s": replace(
        S2SA,
        network_path="recurrent.dvs2s:Dvs2s",
        accepted_settings=DVS2S_SETTINGS,
        default_settings=RECURRENT_DEFAULTS | {"train.fine_tuning": "both"},
        required_tables=("word_classes",),
    ),
    "cnn": ModelSpec("classifiers.cnn:Cnn", default_settings=CNN_DEFAULTS),
    "leam": ModelSpec("classifiers.leam:Leam", default_settings=LEAM_DEFAULTS),
}


def get_model_spec(name: str) -> ModelSpec:
    if name not in MODELS:
        raise create_unknown_name_error("model", name, MODELS)
    return MODELS[name]


def validate_labeler_model(model: str, run_name: str) -> None:
    if model != LABELER_MODEL:
        raise EmpathflowError(
            f"The run {run_name} has train.model={model} and cannot label turns. "
            f"Pass a {LABELER_MODEL} run, or omit --labeller to train one."
        )


def validate_judge_model(model: str, run_name: str) -> None:
    if model not in JUDGE_MODELS:
        raise EmpathflowError(
            f"The run {run_name} (model {model}) cannot be a judge. Give --judge a {' or '.join(JUDGE_MODELS)} run."
        )
