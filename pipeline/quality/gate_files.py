"""Discovery of the built-in and the workspace's quality gates: SQL files that return invalid rows."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.data_contracts.settings import CONFIG_FILE_NAME
from empathflow.data_contracts.settings.operations import CheckSettings

BUILT_IN_GATE_DIRECTORY = Path(__file__).parent / "sql"


@dataclass(frozen=True)
class Gate:
    """A gate. Its value is `figure` in the first row if it is built in, and otherwise the row count."""

    name: str
    sql: bytes
    settings: CheckSettings


def find_gates(workspace: Path, settings: Mapping[str, CheckSettings]) -> list[Gate]:
    """Return the built-in gates and those in the workspace's `checks/`, except those whose level is `off`."""
    paths = {path.stem: path for path in sorted(BUILT_IN_GATE_DIRECTORY.glob("*.sql"))}
    for path in sorted((workspace / "checks").glob("[!.]*.[sS][qQ][lL]")):
        if path.stem in paths or "." in path.stem:
            raise EmpathflowError(
                f"Invalid check name {path.stem!r} in {path}. Rename the file: the name must be unique and have no dot."
            )
        paths[path.stem] = path
    for name in settings.keys() - paths.keys():
        raise create_unknown_name_error(f"check under [checks] in {CONFIG_FILE_NAME} or after --set:", name, paths)
    gates = (Gate(name, path.read_bytes(), settings.get(name, CheckSettings())) for name, path in paths.items())
    return [gate for gate in gates if gate.settings.level != "off"]


def compute_gates_digest(gates: list[Gate]) -> str:
    """Return a digest of the SQL and settings of `gates`. When it changes, the tables must be checked again."""
    return hashlib.sha256(repr(gates).encode()).hexdigest()[:16]
