"""Settings for quality gates, schedules, the cluster and analyses. None of them affects a build's tables."""

from dataclasses import dataclass, field, fields
from typing import Literal

from empathflow.data_contracts.settings import Settings
from empathflow.data_contracts.settings.safety import SafetySettings
from empathflow.data_contracts.settings.section import SettingsSection, create_setting


@dataclass(frozen=True)
class CheckSettings(SettingsSection):
    """One quality gate, built-in or custom."""

    level: Literal["error", "warning", "off"] = create_setting(
        "error", "Severity: `error` blocks publication, `warning` is only reported, and `off` skips the gate."
    )
    threshold: float = create_setting(
        0.0, "Maximum value that passes, or the minimum if higher values are better.", ge=0
    )


BUILT_IN_CHECKS = {
    "rejects": CheckSettings("error", 0.1),
    "leakage": CheckSettings("error", 0.01),
    "drift": CheckSettings("error", 0.1),
    "lexicon_coverage": CheckSettings("warning", 0.3),
    "vector_coverage": CheckSettings("warning", 0.8),
    "concept_coverage": CheckSettings("warning", 0.5),
    "label_balance": CheckSettings("warning", 0.05),
}


@dataclass(frozen=True)
class ScheduleSettings(SettingsSection):
    """The schedule of one deployment."""

    cron: str = create_setting("", "Five-field cron expression, such as `0 3 * * *`.")
    timezone: str = create_setting("UTC", "IANA time zone name, such as `Europe/Paris`.")


@dataclass(frozen=True)
class ClusterSettings(SettingsSection):
    """The Dask cluster that processes shards."""

    address: str = create_setting(
        "", "Dask scheduler address, such as `tcp://127.0.0.1:8786`. If empty, shards run in the build process."
    )
    wait_seconds: float = create_setting(
        60.0, "Timeout in seconds: a build fails if the cluster has no worker for this long.", gt=0
    )


NO_EDOS = "none"


@dataclass(frozen=True)
class AnalysisSettings(SettingsSection):
    """Inputs of `analyze` other than the tables."""

    edos: str = create_setting(
        NO_EDOS, "Path of EDOS's crowd-labelled file, on which the labeller's accuracy is measured.", min_length=1
    )


@dataclass(frozen=True)
class Config(Settings):
    """All sections of `empathflow.toml`. `checks` and `schedules` contain one TOML table per name."""

    checks: dict[str, CheckSettings] = field(default_factory=BUILT_IN_CHECKS.copy)
    schedules: dict[str, ScheduleSettings] = field(default_factory=dict)
    cluster: ClusterSettings = field(default_factory=ClusterSettings)
    analysis: AnalysisSettings = field(default_factory=AnalysisSettings)
    safety: SafetySettings = field(default_factory=SafetySettings)

    def to_run_settings(self) -> Settings:
        return Settings(**{section.name: getattr(self, section.name) for section in fields(Settings)})


NAMED_SECTIONS: dict[str, type[CheckSettings | ScheduleSettings]] = {
    "checks": CheckSettings,
    "schedules": ScheduleSettings,
}
