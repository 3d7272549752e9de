"""The digest of the code that computes a table, so that a change to that code makes the table stale.

It covers the step, the contract, the SQL, the project modules that these import transitively, and those modules' data
files. Nothing is imported or parsed, because an up-to-date build computes it: a regular expression finds the imports.
It covers no absolute path or line ending, so a checkout and a wheel have the same digest.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from empathflow.pipeline.build.declaration import TableSpec
from empathflow.pipeline.build.registry import BUILD_TABLES

PACKAGE_DIRECTORY = Path(__file__).parents[2]
DATA_FILE_SUFFIXES = (".txt", ".bin", ".sql", ".csv", ".json", ".parquet")
DIGEST_PREFIX = "sha256:"
SCANNED_PACKAGES = ("pipeline", "data_contracts")
EXCLUDED_DIRECTORY_NAMES = ("build", "__pycache__")
"""`build` imports every step through the registry, so following it would make each table depend on all the others."""

_IMPORT_PATTERN = re.compile(rb"from (empathflow\.[\w.]+) import (\([^)]*\)|.*)")


class _Module(NamedTuple):
    digest: str  # of its source and its data files
    imports: list[str]


class _FileIndex(NamedTuple):
    """Paths are strings, because `pathlib` is slower."""

    module_paths: dict[str, str]  # by module name
    data_paths: dict[str, list[str]]  # by file name, and by directory name


def compute_code_digest(table: TableSpec) -> str:
    """Return the digest that the manifest stores as the table's `made_from["version"]`."""
    module_names = find_transitive_imports([*list_step_modules(table), table.contract_module_name])
    module_digests = [f"{name} {_scan_module(name).digest}" for name in sorted(module_names)]
    return DIGEST_PREFIX + _hash_texts([_read_step_source(table).decode(), table.sql, *module_digests])


def is_code_digest(version: object) -> bool:
    """Return False for the manually numbered versions that format 1 stored."""
    return isinstance(version, str) and version.startswith(DIGEST_PREFIX)


def compute_release_digest() -> str:
    """Return a digest that differs between two installations if they could build different tables."""
    return _hash_texts(compute_code_digest(table) for table in BUILD_TABLES.values())


def list_step_modules(table: TableSpec) -> list[str]:
    """Return the names of the project modules that the table's step imports directly."""
    return [table.step_module_name] if isinstance(table.step, str) else _find_imports(_read_step_source(table))


def find_transitive_imports(module_names: Iterable[str]) -> set[str]:
    """Return `module_names` and all project modules that they import, including imports inside functions."""
    module_paths = _index_files().module_paths
    visited_names: set[str] = set()
    pending_names = list(module_names)
    while pending_names:
        name = pending_names.pop()
        if name not in visited_names and name in module_paths:
            visited_names.add(name)
            pending_names += _scan_module(name).imports
    return visited_names


def _read_step_source(table: TableSpec) -> bytes:
    """Return an adapter's source, up to the two blank lines after it, or the step's reference and arguments."""
    if isinstance(table.step, str):
        return f"{table.step}{table.inputs}".encode()
    code = table.step.__code__
    return _read_file(code.co_filename).split(b"\n", code.co_firstlineno - 1)[-1].partition(b"\n\n\n")[0].strip()


@cache
def _scan_module(name: str) -> _Module:
    """Hash a module and its data files. A module that uses `__file__` has the files or directories that it quotes."""
    index = _index_files()
    source = _read_file(index.module_paths[name])
    digest = hashlib.sha256(source)
    if b"__file__" in source:
        quoted_names = {match.decode() for match in re.findall(rb'"([\w.-]+)"', source)} & index.data_paths.keys()
        for path in sorted({path for quoted_name in quoted_names for path in index.data_paths[quoted_name]}):
            digest.update(_hash_file(path))
    return _Module(digest.hexdigest(), _find_imports(source))


def _find_imports(source: bytes) -> list[str]:
    module_paths = _index_files().module_paths
    module_names = []
    for encoded_name, imported_names in _IMPORT_PATTERN.findall(source):
        module_name = encoded_name.decode()
        module_names.append(module_name)
        if module_paths.get(module_name, "").endswith("__init__.py"):
            candidates = [f"{module_name}.{name}" for name in re.findall(r"\w+", imported_names.decode())]
            module_names += [name for name in candidates if name in module_paths]
    return module_names


@cache
def _index_files() -> _FileIndex:
    index = _FileIndex({}, {})
    pending_directories = [(str(PACKAGE_DIRECTORY / name), f"empathflow.{name}") for name in SCANNED_PACKAGES]
    while pending_directories:
        directory, package_name = pending_directories.pop()
        for entry in os.scandir(directory):
            if entry.name == "__init__.py":
                index.module_paths[package_name] = entry.path
            elif entry.name.endswith(".py"):
                index.module_paths[f"{package_name}.{entry.name.removesuffix('.py')}"] = entry.path
            elif entry.name.endswith(DATA_FILE_SUFFIXES):
                for name in (entry.name, package_name.rpartition(".")[2]):
                    index.data_paths.setdefault(name, []).append(entry.path)
            elif entry.name not in EXCLUDED_DIRECTORY_NAMES and entry.is_dir():
                pending_directories.append((entry.path, f"{package_name}.{entry.name}"))
    return index


@cache
def _hash_file(path: str) -> bytes:
    return hashlib.sha256(_read_file(path)).digest()


@cache
def _read_file(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = file.read()
    return content.replace(b"\r\n", b"\n") if b"\r" in content else content


def _hash_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
