"""An export's request, which is validated on construction, and its result."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error


class ExportFormat(StrEnum):
    datasets = "datasets"
    chat = "chat"
    safetensors = "safetensors"
    csv = "csv"
    parquet = "parquet"


QUERY_FORMATS = (ExportFormat.csv, ExportFormat.parquet)
FILE_SUFFIXES = {
    ".csv": ExportFormat.csv,
    ".parquet": ExportFormat.parquet,
    ".jsonl": ExportFormat.chat,
    ".safetensors": ExportFormat.safetensors,
}


@dataclass(frozen=True)
class ExportRequest:
    path: Path
    format: ExportFormat
    query: str | None = None
    inline: bool = False
    intensities: bool | None = None
    overwrite: bool = False

    @property
    def has_intensities(self) -> bool:
        """Return whether to export the lexicon's ratings. NRC VAD forbids redistribution, so the default is no."""
        return bool(self.intensities)

    def __post_init__(self) -> None:
        suffix_format = FILE_SUFFIXES.get(self.path.suffix.lower())
        if self.format in QUERY_FORMATS:
            if self.query is None:
                raise EmpathflowError(f'A {self.format} export needs a query, such as --query "from samples".')
            if suffix_format not in (None, self.format):
                raise EmpathflowError(
                    f"{self.path.name} has the wrong suffix for format={self.format}. Use the suffix .{self.format}."
                )
        elif self.query is not None:
            raise EmpathflowError(
                "A query is exported as csv or parquet. Use one as the path's suffix, or pass --format."
            )
        elif suffix_format:
            raise EmpathflowError(
                f"A {self.format} export is a directory with files for each split, but {self.path.name} has a file "
                f"suffix. Choose a directory, as in: export {self.path.stem} --format {self.format}"
            )
        if self.inline and self.format != ExportFormat.chat:
            raise EmpathflowError("--inline applies only to chat messages. Pass --format chat, or omit --inline.")
        if self.intensities is not None and self.format in QUERY_FORMATS:
            raise EmpathflowError("A query selects its own columns. Omit --intensities and --no-intensities.")


@dataclass(frozen=True)
class Export:
    """The result of an export. `rows` has row counts by split or under `query`; `counts` has dropped or merged rows."""

    path: Path
    format: ExportFormat
    rows: dict[str, int]
    counts: dict[str, int] = field(default_factory=dict)


def choose_format(name: str | None, path: Path) -> ExportFormat:
    """Return the format `name`. If it is None, infer the format from the suffix of `path`, defaulting to `datasets`."""
    if name is None:
        return FILE_SUFFIXES.get(path.suffix.lower(), ExportFormat.datasets)
    if name not in ExportFormat.__members__:
        raise create_unknown_name_error("export format", name, ExportFormat.__members__)
    return ExportFormat(name)
