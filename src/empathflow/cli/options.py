"""Options and arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.validation import parse_overrides
from empathflow.rendering.formats import OutputFormat
from empathflow.workspace import Workspace

if TYPE_CHECKING:
    from empathflow.model.inference.run import Run

WorkspaceOption = Annotated[
    Path | None,
    Option("--workspace", "-w", help="The workspace directory. Default: $EMPATHFLOW_WORKSPACE, or ./workspace."),
]
OutputFormatOption = Annotated[OutputFormat, Option("--format", help="The output format.")]
OverridesOption = Annotated[
    list[str] | None, Option("--set", metavar="SECTION.KEY=VALUE", help="Override a setting. Repeatable.")
]
RunNameArgument = Annotated[str, Argument(metavar="RUN", help="A run's name or directory.")]
ModelOption = Annotated[str | None, Option(help="The model to train. Default: mk-edg.")]
PresetOption = Annotated[str | None, Option(help="'paper' selects the paper's network sizes and schedule.")]
MaxMinutesOption = Annotated[float | None, Option(help="Time limit for each run, including validation.")]
MaxStepsOption = Annotated[int | None, Option(help="Number of training steps. Overrides train.epochs.")]
SplitOption = Annotated[str, Option(help="The split to evaluate: train, valid or test.")]
StrategyOption = Annotated[
    str | None, Option(help="The decoding strategy: nucleus, greedy or beam. Default: the run's setting.")
]
SamplingSeedOption = Annotated[
    int | None, Option(help="Random seed for nucleus sampling and for sampling in dv-erg and cvae.")
]
EmotionOption = Annotated[
    str | None, Option(help="For dv-erg: the reply's emotion. Default: one that the run's emotion mapping allows.")
]
RunNamesArgument = Annotated[list[str], Argument(metavar="RUN...", help="Run names or directories.")]
HostOption = Annotated[
    str, Option(help="The address to listen on. A non-loopback address requires $EMPATHFLOW_API_KEY.")
]
PortOption = Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 selects a free port.")]


class TextFormat(StrEnum):
    text = "text"
    json = "json"


def load_run_with_overrides(
    workspace: Workspace, run_name: str, strategy: str | None, seed: int | None, overrides: list[str] | None
) -> "Run":
    """Load a run for `reply`, `chat` or `serve`, whose `--set` accepts `safety` keys as well as `decoding` keys."""
    safety_overrides = [override for override in overrides or [] if override.lstrip().startswith("safety.")]
    other_overrides = [override for override in overrides or [] if override not in safety_overrides]
    decoding = parse_decoding_overrides(strategy, seed, other_overrides)
    safety = {key.removeprefix("safety."): value for key, value in parse_overrides(safety_overrides).items()}
    return workspace.run(run_name).with_decoding(**decoding).with_safety(**safety)


def parse_decoding_overrides(strategy: str | None, seed: int | None, overrides: list[str] | None) -> dict[str, object]:
    """Return keyword arguments for `Run.with_decoding`. `strategy` and `seed` take precedence over `overrides`."""
    decoding: dict[str, object] = {}
    for key, value in parse_overrides(overrides).items():
        if not key.startswith("decoding."):
            raise EmpathflowError(
                f"This command cannot override {key}. Use a decoding setting, such as decoding.top_p."
            )
        decoding[key.removeprefix("decoding.")] = value
    return decoding | {name: value for name, value in (("strategy", strategy), ("seed", seed)) if value is not None}
