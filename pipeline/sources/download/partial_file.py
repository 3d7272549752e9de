"""The bytes of an unfinished download, and the validator of the file version that they belong to."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class PartialDownload:
    path: Path

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    @property
    def validator_path(self) -> Path:
        return self.path.with_suffix(".validator")

    def read_validator(self) -> str:
        """Return the ETag or Last-Modified value for `If-Range`, or "" if there is none."""
        with suppress(FileNotFoundError, UnicodeError):
            if (validator := self.validator_path.read_text(encoding="ascii")).isprintable():
                return validator
        return ""

    def reset_content(self, validator: str) -> None:
        """Delete the old bytes before storing `validator`, so that a crash cannot pair the two."""
        self.delete()
        self.path.touch()
        if validator:
            self.validator_path.write_text(validator, encoding="ascii")

    def delete(self) -> None:
        self.validator_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
