"""The workspace's secret key for hashing dialogue IDs."""

import re
import secrets
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.locks import acquire_file_lock

SECRET_FILE = "dialogue-ids.key"
SECRET_BYTES = 32


def load_secret(workspace: Path) -> bytes:
    """Return the key in `SECRET_FILE`, which is created on first use with mode 0600."""
    path = workspace / SECRET_FILE
    with acquire_file_lock(workspace / "tables" / ".secret.lock"):  # a sweep does not hold the workspace's writer lock
        if not path.exists():
            with write_file_atomically(path) as temporary_path:
                temporary_path.touch(0o600)
                temporary_path.write_text(f"{secrets.token_hex(SECRET_BYTES)}\n", encoding="ascii")
    content = path.read_bytes().strip()
    if not re.fullmatch(rb"[0-9a-f]{%d}" % (2 * SECRET_BYTES), content):
        raise EmpathflowError(
            f"{path} is damaged: expected {2 * SECRET_BYTES} hexadecimal digits.\n"
            "Restore it from a backup, or delete it to create a new key, which changes every hashed dialogue ID."
        )
    return bytes.fromhex(content.decode())
