import re

import pytest
from pydantic import TypeAdapter, ValidationError

from empathflow import EmpathflowError
from empathflow.data_contracts.settings import DEFAULT_SETTING_VALUES, Settings
from empathflow.data_contracts.settings.operations import CheckSettings, ScheduleSettings
from empathflow.data_contracts.settings.validation import apply_overrides
from empathflow.model.runs.settings import load_training_settings
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.config_writer import collect_build_overrides, save_overrides


def test_load_config_prefers_overrides_to_the_file_and_the_file_to_defaults(tmp_path):
    (tmp_path / "empathflow.toml").write_text("\ufeff[knowledge]\r\nper_word = 3\r\nper_dialogue = 4\r\n")
    config = load_config(tmp_path, {"knowledge.per_word": "7", "knowledge.excluded_relations": "IsA, FormOf"})
    knowledge = config.knowledge
    assert (knowledge.per_word, knowledge.per_dialogue, knowledge.min_confidence) == (7, 4, 0.1)
    assert knowledge.excluded_relations == ("IsA", "FormOf")


def test_load_config_keeps_the_defaults_of_omitted_keys(tmp_path):
    (tmp_path / "empathflow.toml").write_text(
        '[checks.drift]\nlevel = "warning"\n[schedules.build]\ncron = "0 3 * * *"'
    )
    config = load_config(tmp_path, {"checks.mine.threshold": "2"})
    assert config.checks["drift"] == CheckSettings("warning", 0.1)
    assert config.checks["mine"] == CheckSettings("error", 2)
    assert config.schedules == {"build": ScheduleSettings("0 3 * * *", "UTC")}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[knowledge]\nper_wrod = 3", "Did you mean 'knowledge.per_word'"),
        ("per_word = 3", "Did you mean 'knowledge.per_word'"),
        ("[knowledge]\nper_word = -1", "knowledge.per_word is -1"),
        ("[train]\nmax_minutes = nan", "train.max_minutes is nan"),
        ("[checks.drift]\ntreshold = 1", "Did you mean 'checks.drift.threshold'"),
        ("[checks]\ndrift = 0.5", "Did you mean 'checks.drift."),
        ('[checks.drift]\nlevel = "fatal"', "one of error, warning, off"),
        ('[schedules]\nbuild = "0 3 * * *"', "Did you mean 'schedules.build.cron'"),
        ('[schedule.build]\ncron = "0 3 * * *"', "Did you mean 'schedules'"),
        ("[checks.drift]\nthreshold = true", "it must be a number"),
        ("[knowledge\n", "not valid TOML"),
    ],
)
def test_load_config_error_names_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "empathflow.toml").write_text(text)
    with pytest.raises(EmpathflowError, match=f"empathflow.toml: .*{re.escape(message)}"):
        load_config(tmp_path)


def test_save_overrides_preserves_existing_lines_and_stores_relative_paths(tmp_path):
    (tmp_path / "tables").mkdir()
    (tmp_path / "empathflow.toml").write_text("# mine\n[knowledge]\nper_word = 3  # few\n")
    sources = {"vad": tmp_path / "data" / "vad.txt", "vectors": tmp_path.parent / "v.txt", "dialogues": None}
    overrides = collect_build_overrides(tmp_path, sources, {"checks.drift.threshold": "0.5"})
    save_overrides(tmp_path, load_config(tmp_path, overrides), overrides)
    config = load_config(tmp_path)
    assert (tmp_path / "empathflow.toml").read_text().startswith("# mine\n[knowledge]\nper_word = 3  # few\n")
    assert (config.sources.vad, config.sources.vectors) == ("./data/vad.txt", str(tmp_path.parent / "v.txt"))
    assert (config.sources.dialogues, config.checks["drift"].threshold) == ("official", 0.5)


def test_save_overrides_stores_none_as_an_explicit_value(tmp_path):
    (tmp_path / "tables").mkdir()
    overrides = {"train.max_minutes": "none"}
    save_overrides(tmp_path, load_config(tmp_path, overrides), overrides)
    assert load_training_settings(tmp_path, None, {"train.model": "s2sa"}).train.max_minutes is None


def test_save_overrides_preserves_the_mode_unless_a_url_has_credentials(tmp_path):
    def save_and_get_mode(overrides):
        save_overrides(tmp_path, load_config(tmp_path, overrides), overrides)
        return (tmp_path / "empathflow.toml").stat().st_mode & 0o777

    (tmp_path / "tables").mkdir()
    (tmp_path / "empathflow.toml").touch()
    (tmp_path / "empathflow.toml").chmod(0o664)
    assert save_and_get_mode({"knowledge.per_word": 2}) == 0o664
    assert save_and_get_mode({"sources.vad": "https://me:secret@example.com/vad.txt"}) == 0o600
    assert save_and_get_mode({"knowledge.per_word": 3}) == 0o600


def test_apply_overrides_validates_like_pydantic():
    def apply_override(key, value):
        return apply_overrides(Settings(), {key: value})

    def apply_with_pydantic(key, value, adapter=TypeAdapter(Settings)):  # noqa: B008
        section, name = key.split(".")
        return adapter.validate_python({section: {name: value}})

    def get_outcome(apply, key, value):
        try:
            return repr(apply(key, value).get_value(key))
        except (EmpathflowError, ValidationError):
            return "rejected"

    string_values = ["0", "1", "-1", "2", "0.5", "2.0", "5000", "nan", "inf", "true", "off", "", "noam"]
    for key, default in DEFAULT_SETTING_VALUES.items():
        for value in (3, 0.25, [1], ["a"], *([] if isinstance(default, tuple) else string_values)):
            assert get_outcome(apply_override, key, value) == get_outcome(apply_with_pydantic, key, value), (key, value)
