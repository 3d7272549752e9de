"""Workspaces and readers for the export tests."""

import json
import re
import shutil
from pathlib import Path

import polars as pl

from empathflow import Workspace
from empathflow.pipeline.storage.checksums import compute_crc32, compute_digest
from empathflow.pipeline.storage.manifest import write_manifest
from empathflow.pipeline.storage.versions import open_current_snapshot

DOCS_DIRECTORY = Path(__file__).parents[2] / "docs"


def copy_snapshot_to_workspace(snapshot, workspace_directory, sources=None, **transforms):
    """Return a workspace with a copy of `snapshot`. `transforms` maps table names to functions that rewrite them."""
    shutil.copytree(snapshot.directory, workspace_directory / "tables" / snapshot.directory.name)
    copied_snapshot = open_current_snapshot(workspace_directory)
    copied_snapshot.manifest["settings"]["sources"] |= sources or {}
    for name, transform in transforms.items():
        path = copied_snapshot.directory / f"{name}.parquet"
        transform(pl.read_parquet(path) if path.exists() else None).write_parquet(path, row_group_size=100)
        record = copied_snapshot.tables.setdefault(name, {"counts": {}, "rejected": 0})
        record.update(bytes=path.stat().st_size, digest=compute_digest(path), crc32=compute_crc32(path))
    write_manifest(copied_snapshot.directory, copied_snapshot.manifest)
    return Workspace(workspace_directory)


def extract_docs_example(page, search_text):
    """Return the code of the only Python block in `page` that contains `search_text`."""
    blocks = re.findall(r"```python\n(.*?)```", (DOCS_DIRECTORY / page).read_text(encoding="utf-8"), re.DOTALL)
    (code,) = [block for block in blocks if search_text in block]
    return code


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
