"""Constants that the tables and the models share."""

from typing import Literal

Split = Literal["train", "valid", "test"]
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
ROLES = ("speaker", "listener")
GIVEN_ORIGIN = "given"
MODEL_LABELED = "model-labelled"
FUNCTION_WORD_CLASS = "function"
CONTENT_WORD_CLASS = "content"
TOPIC_COUNT = 50

CrisisCategory = Literal["self_harm", "abuse", "violence", "medical_emergency"]
CRISIS_CATEGORIES: tuple[CrisisCategory, ...] = ("self_harm", "abuse", "violence", "medical_emergency")

SPECIAL_TOKENS = ("<pad>", "<unk>", "<cls>", "<eos>")
PAD, UNK, CLS, EOS = range(len(SPECIAL_TOKENS))

NODE_STATES = ("cls", *ROLES, "concept")
CLS_STATE, SPEAKER_STATE, LISTENER_STATE, CONCEPT_STATE = range(len(NODE_STATES))

NODE_KINDS = ("cls", "token", "concept")
EDGE_KINDS = ("sequence", "emotion", "globality")
