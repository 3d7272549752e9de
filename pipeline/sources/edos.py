"""Reader of EDOS (Welivita et al. 2021): film dialogues whose last line was labelled by crowd workers."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.files import SourceFile, find_file
from empathflow.pipeline.sources.io.rejects import compute_reject_reason
from empathflow.pipeline.sources.tabular.column_schema import ColumnSchema
from empathflow.pipeline.sources.tabular.reader import TableReader
from empathflow.pipeline.storage.checksums import compute_digest
from empathflow.pipeline.text.tokenizer import has_tokens, normalize_text

SOURCE_DESCRIPTION = "EDOS's crowd-labelled dialogues"
COLUMN_SCHEMA = ColumnSchema(
    SOURCE_DESCRIPTION, {"dialog": ("dialog(ue)?",), "agreed_emotion": ("agreedemotion(23vote)?",)}
)
_SPLIT_CONTRACTION_PATTERN = r"(?i)\b\s['\x{2019}](s|t|m|d|re|ve|ll)\b"


@dataclass(frozen=True)
class EdosSource:
    file: SourceFile
    identity: str

    @classmethod
    def from_path(cls, path: Path) -> "EdosSource":
        if not path.exists():
            raise EmpathflowError(
                f"{path} does not exist. Pass the path of {SOURCE_DESCRIPTION} with --edos, or --edos none."
            )
        file = find_file(path, ("*edos*.csv*",), SOURCE_DESCRIPTION)
        return cls(file, compute_digest(file.path))

    def read_labeled_lines(self) -> pl.DataFrame:
        """Return each dialogue's last line and label. Raise on an invalid row, as omitting it alters the score."""
        last_line = pl.col("dialog").str.split("\n").list.last()
        rows = pl.concat(TableReader(self.file, COLUMN_SCHEMA).iter_frames()).with_columns(
            normalize_text(pl.col("agreed_emotion")),
            compute_reject_reason((~has_tokens(last_line), "the dialogue is empty")),
            text=last_line.str.replace_all(_SPLIT_CONTRACTION_PATTERN, "'${1}"),  # EDOS writes "isn 't"
        )
        for line, reason in rows.select("line", "reason").drop_nulls().rows():
            raise EmpathflowError(f"{self.file}, line {line:,}: {reason}. Correct that row, or remove it.")
        return rows.select("line", "text", "agreed_emotion")
