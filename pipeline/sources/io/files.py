"""Source files as byte streams: plain or compressed, in a directory or in an archive."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import cast

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io.archives import decompress_stream, list_archive_members, translate_read_errors

WORKBOOK_MEMBER = "xl/workbook.xml"
MAX_DISPLAYED_NAMES = 8
_NON_DATA_FILE_PATTERN = re.compile(
    r"(readme|licen[cs]e|copying|notice|citation|changelog|(md5|sha\d+)sums)(\.(txt|cff))?|thumbs\.db|desktop\.ini"
    r"|.*(\.(md|rst|pdf|html?|bib|png|jpe?g|md5|sha\d+|sig|asc|py|sh|ipynb)|:zone\.identifier)",
    re.IGNORECASE,
)
"""File names of documentation, checksums, scripts and operating system metadata."""


@dataclass(frozen=True)
class SourceFile:
    """The file at `path`, or one `member` of the archive at `path`."""

    path: Path
    member: str | None = None
    encoding: str = "utf-8"
    encoding_setting: str | None = None
    content: bytes | None = field(default=None, repr=False)  # the member's bytes, if already extracted

    def __str__(self) -> str:
        return f"{self.path} ({self.member})" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return PurePosixPath(self.member).name if self.member else self.path.name

    @contextmanager
    def open(self) -> Iterator[io.BufferedIOBase]:
        with translate_read_errors(self), ExitStack() as stack:
            raw_stream = self.path.open("rb") if self.content is None else io.BytesIO(self.content)
            stream = decompress_stream(stack.enter_context(raw_stream), stack)
            if self.member and self.content is None:
                open_member = list_archive_members(stream, stack)[self.member]
                stream = decompress_stream(stack.enter_context(open_member()), stack)
            yield cast(io.BufferedIOBase, stream)

    def read(self, size: int = -1) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    @property
    def decode_error_reason(self) -> str:
        return f"not {self.encoding.upper()}"

    def create_nul_bytes_error(self) -> EmpathflowError:
        return self.create_encoding_error("it contains NUL bytes, as UTF-16 and binary formats do")

    def create_encoding_error(self, cause: str) -> EmpathflowError:
        setting_hint = f", or name its encoding, as in --set {self.encoding_setting}=cp1252 (or utf-16, gb18030, ...)"
        return EmpathflowError(
            f"{self} is {self.decode_error_reason} text: {cause}.\n"
            f"Save it as {self.encoding.upper()} text{setting_hint if self.encoding_setting else ''}."
        )


def load_archive_members(files: Iterable[SourceFile]) -> Iterator[SourceFile]:
    """Yield `files`, with `content` loaded for archive members. Each archive is read in one pass."""
    for path, group in groupby(files, lambda file: file.path):
        files_by_member = {file.member: file for file in group}
        if None in files_by_member:
            yield files_by_member[None]
            continue
        with translate_read_errors(path), ExitStack() as stack:
            for name, open_member in list_archive_members(stack.enter_context(SourceFile(path).open()), stack).items():  # type: ignore[arg-type]
                if name in files_by_member:
                    with open_member() as stream:
                        yield replace(files_by_member[name], content=stream.read())


def list_files(path: Path, title: str) -> dict[str, SourceFile]:
    """Return the visible files of a directory or archive by relative path, or else only the file at `path`."""
    if path.is_dir():
        paths = sorted(file for file in path.glob("**/*") if file.is_file())
        files = {file.relative_to(path).as_posix(): SourceFile(file) for file in paths}
    elif path.is_file():
        with SourceFile(path).open() as stream, ExitStack() as stack:
            names = list(list_archive_members(stream, stack))  # type: ignore[arg-type]
        if not names or WORKBOOK_MEMBER in names:
            return {path.name: SourceFile(path)}
        files = {name: SourceFile(path, name) for name in names}
    else:
        raise EmpathflowError(f"{path} is a pipe or a device. Save {title} as a regular file and pass its path.")
    return {name: file for name, file in files.items() if not _is_hidden(name)}


def find_file(
    path: Path, patterns: tuple[str, ...], title: str, is_ignorable: Callable[[str, str], bool] = lambda *_: False
) -> SourceFile:
    """Return the only data file at `path`. Raise if a directory or archive has another file that could be data.

    `patterns` select among several files. `is_ignorable` takes the relative paths of the selected file and another.
    """
    files = dict(_walk_directory(path)) if path.is_dir() else list_files(path, title)
    selected = next(iter(files)) if len(files) == 1 else _select_best_match(path, list(files), patterns, title)
    data_files = [
        name for name in files if name != selected and not _NON_DATA_FILE_PATTERN.fullmatch(PurePosixPath(name).name)
    ]
    if conflicting_files := [name for name in data_files if not is_ignorable(selected, name)]:
        raise EmpathflowError(
            f"{path} has several files that could be {title}, and only one can be read: "
            f"{selected}, {format_file_names(conflicting_files)}. Pass the path of one, or merge them into one file."
        )
    file = files[selected]
    return find_file(file.path, patterns, title, is_ignorable) if path.is_dir() else file  # it may be an archive


def _walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[str, SourceFile]]:
    """Yield each visible file with its relative path. Unlike `glob`, follow links and report unreadable directories."""
    if (resolved := directory.resolve()) in ancestors:
        return
    with translate_read_errors(directory):
        for path in sorted(directory.iterdir()):
            if _is_hidden(path.name) or path.name == "lost+found":
                continue
            if path.is_dir():
                children = _walk_directory(path, (*ancestors, resolved))
                yield from ((f"{path.name}/{name}", file) for name, file in children)
            else:
                yield path.name, SourceFile(path)


def format_file_names(names: Iterable[str]) -> str:
    sorted_names = sorted(names)
    suffix = ", ..." if len(sorted_names) > MAX_DISPLAYED_NAMES else ""
    return ", ".join(sorted_names[:MAX_DISPLAYED_NAMES]) + suffix or "nothing"


def _is_hidden(name: str) -> bool:
    """Return whether any path component starts with a dot, or with `~$` (Excel's lock file for an open workbook)."""
    return any(part.startswith((".", "~$")) and part != ".." for part in PurePosixPath(name).parts)


def _select_best_match(path: Path, names: list[str], patterns: tuple[str, ...], title: str) -> str:
    """Return the least nested match of the first pattern that has a match. Raise on no match or a tie."""
    for pattern in patterns:
        if matches := [name for name in names if fnmatch(PurePosixPath(name).name.lower(), pattern)]:
            depth = min(name.count("/") for name in matches)
            candidates = sorted(name for name in matches if name.count("/") == depth)
            if len(candidates) > 1:
                raise EmpathflowError(
                    f"{path} has several files that could be {title}: {', '.join(candidates)}. "
                    "Pass the path of one, or remove the others."
                )
            return candidates[0]
    expected = patterns[0].removesuffix("*")
    raise EmpathflowError(f"{path} has no {expected}, so it is not {title}. It contains: {format_file_names(names)}")
