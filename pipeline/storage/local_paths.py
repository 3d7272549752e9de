"""Validation of arguments that must be local paths."""

import os
import re
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError

_URL_SCHEME = re.compile(r"([a-z][a-z0-9+.:-]*):(/|$)", re.IGNORECASE)
"""Requires at most one slash, because `Path("s3://bucket")` is `s3:/bucket`."""


def parse_local_path(location: str | os.PathLike[str], argument_name: str) -> Path:
    """Return `location` with `~` expanded. Raise if it starts with a URL scheme, so call this before `absolute()`."""
    if scheme := _URL_SCHEME.match(os.fspath(location)):
        raise EmpathflowError(  # The rest of a URL can contain credentials.
            f"{argument_name} starts with the URL scheme {scheme[1]}://, which is not supported. "
            "Use a local path, and copy the files with another tool."
        )
    return Path(location).expanduser()
