"""The sources of a build: their default locations, and the resolution of a location to files."""

import codecs
import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.data_contracts.settings.build import BUNDLED_SOURCE, NO_SOURCE, OFFICIAL_SOURCE, TRAINED_SOURCE
from empathflow.pipeline.optional_dependencies import TRAINED_VECTORS_FEATURE, require_gensim
from empathflow.pipeline.sources.download.cache import download_to_cache, get_cache_path
from empathflow.pipeline.sources.io.files import SourceFile, find_file, list_files
from empathflow.pipeline.storage.checksums import compute_digest
from empathflow.pipeline.storage.config_file import is_url
from empathflow.pipeline.storage.local_paths import parse_local_path


@dataclass(frozen=True)
class SourceSpec:
    title: str
    default_location: str
    file_patterns: tuple[str, ...]  # globs for a directory or archive, in priority order; if empty, read every file


SOURCE_SPECS = {
    "dialogues": SourceSpec(
        "the dialogues",
        "https://dl.fbaipublicfiles.com/parlai/empatheticdialogues/empatheticdialogues.tar.gz"
        "#sha256=56f234d77b7dd1f005fd365bb17769cfe346c3c84295b69bc069c8ccb83be03d",
        (),
    ),
    "conceptnet": SourceSpec(
        "a ConceptNet dump",
        "https://s3.amazonaws.com/conceptnet/downloads/2019/edges/conceptnet-assertions-5.7.0.csv.gz"
        "#sha256=accd65fe94038584295574ddc26e1500c1919c8c4532bf771811cafd0948af7e",
        ("*assertions*.csv*", "*conceptnet*.csv*", "*assertions*.tsv*", "*conceptnet*.tsv*"),
    ),
    "vad": SourceSpec(
        "the NRC VAD lexicon",
        "https://saifmohammad.com/WebDocs/Lexicons/NRC-VAD-Lexicon.zip",
        ("nrc-vad-lexicon.txt", "nrc-vad-lexicon-v*.txt", "*vad*.txt*", "*vad*.[ct]sv*", "*vad*.xlsx", "*vad*.parquet"),
    ),
    "vectors": SourceSpec(
        "word vectors",
        "https://downloads.cs.stanford.edu/nlp/data/glove.6B.zip"
        "#sha256=617afb2fe6cbd085c235baf7a465b96f4112bd7f7ccb2b2cbd649fed9cbcf2fb",
        ("*300d*.txt*", "glove*.txt*", "*.vec*", "*vectors*.txt*", "*.bin*"),
    ),
    "block_list": SourceSpec(
        "a list of words", str(Path(__file__).parents[1] / "text" / "wordlists" / "blocked.txt"), ("*block*.txt",)
    ),
}
FILELESS_LOCATIONS = {"conceptnet": NO_SOURCE, "vad": NO_SOURCE, "vectors": TRAINED_SOURCE}
_PUBLISHED_FILE_PATTERNS = {
    "dialogues": r"(^|/)empatheticdialogues(\.tar\.gz$|/(train|valid|test)\.csv$)",
    "conceptnet": r"(^|/)conceptnet-assertions-[^/]*$",
    "vad": r"nrc-vad-lexicon",
    "vectors": r"(^|/)glove\.[^/]*$",
}
_NRC_MAIN_FILE_PATTERN = r"(^|/)nrc-vad-lexicon(-v[\d.]+)?\.txt(\.\w+)?$"
_NRC_VARIANT_PATTERN = (
    r"(^|/)((bipolarscale|onefileperdimension|onefileperlanguage|unigrams|mwe)/"
    r"|listoflanguages|nrc-vad-lexicon-forvariouslanguages)"
)
"""The subsets, rescalings and translations that NRC publishes with the main file."""


@dataclass(frozen=True)
class Source:
    """A source's files by relative path, and the digest of each file on disk by its `_get_stat_signature`."""

    path: Path
    files: dict[str, SourceFile]
    digests: dict[str, str]

    @property
    def file(self) -> SourceFile:
        (file,) = self.files.values()
        return file

    @property
    def fingerprint(self) -> list[str]:
        return list(self.digests.values())

    def check_unchanged(self) -> None:
        for file in self.files.values():
            if not file.path.exists() or _get_stat_signature(file.path) not in self.digests:
                raise EmpathflowError(f"{file.path} changed while it was being read. Build again when it is complete.")


def resolve_source_location(name: str, location: str) -> str:
    default_keyword = BUNDLED_SOURCE if name == "block_list" else OFFICIAL_SOURCE
    return SOURCE_SPECS[name].default_location if location == default_keyword else location


def is_available_locally(name: str, location: str) -> bool:
    """Return whether the source is a local path or is already in the download cache."""
    url = resolve_source_location(name, location)
    return not is_url(url) or get_cache_path(url).exists()


def locate_source(
    name: str, location: str, workspace: Path, known_digests: Mapping[str, str], encoding: str = "utf-8"
) -> Source:
    """Return the files and digests of source `name`, downloading a URL. A relative `location` is in `workspace`."""
    if location == FILELESS_LOCATIONS.get(name):
        # Stored vectors may still be up to date, in which case gensim is not needed.
        if location == TRAINED_SOURCE and TRAINED_SOURCE not in known_digests.values():
            require_gensim(TRAINED_VECTORS_FEATURE)
        return Source(workspace, {}, {"": location})
    if location in (NO_SOURCE, TRAINED_SOURCE) and not (workspace / location).exists():
        choices = ", ".join(f"--{source} {keyword}" for source, keyword in FILELESS_LOCATIONS.items())
        raise EmpathflowError(f"sources.{name} cannot be {location}. The sources that need no file are: {choices}.")
    location = resolve_source_location(name, location)
    path = (
        download_to_cache(location) if is_url(location) else workspace / parse_local_path(location, f"sources.{name}")
    )
    if not path.exists():
        option = name.replace("_", "-")
        raise EmpathflowError(f"{path} does not exist. Pass the path of {SOURCE_SPECS[name].title} with --{option}.")
    spec = SOURCE_SPECS[name]
    if spec.file_patterns:
        is_ignorable = functools.partial(_is_ignorable, name, location == spec.default_location)
        files = {"": find_file(path, spec.file_patterns, spec.title, is_ignorable)}
    else:
        files = _list_files_recursively(path, workspace, spec)
    paths = {_get_stat_signature(file.path): file.path for file in files.values()}
    digests = {
        signature: known_digests.get(signature) or _compute_cached_digest(file_path, signature)
        for signature, file_path in paths.items()
    }
    if len(files) > 1:  # a file name can determine a split
        digests["names"] = xxhash.xxh3_128_hexdigest(repr(list(files)).encode())
    setting = f"encodings.{name}"
    codec_name = _resolve_codec_name(setting, encoding)
    files = {key: replace(file, encoding=codec_name, encoding_setting=setting) for key, file in files.items()}
    return Source(path, files, digests)


def _is_ignorable(source_name: str, is_official: bool, selected_path: str, other_path: str) -> bool:
    """Return whether `other_path` is a published variant of `selected_path`, or another source's published file."""
    selected_path = selected_path.lower()
    other_path = other_path.lower()
    owners = [name for name, pattern in _PUBLISHED_FILE_PATTERNS.items() if re.search(pattern, other_path)]
    if is_official or (owners and source_name not in owners):
        return True
    if source_name == "vad":
        return bool(re.search(_NRC_MAIN_FILE_PATTERN, selected_path) and re.search(_NRC_VARIANT_PATTERN, other_path))
    return source_name == "vectors" and re.sub(r"\.\d+d\.", ".300d.", other_path) == selected_path


def _list_files_recursively(path: Path, workspace: Path, spec: SourceSpec) -> dict[str, SourceFile]:
    """Return the files at any depth of `path`, including archive members, except those in `workspace`."""
    listed_files = list_files(path, spec.title)
    if not path.is_dir():
        return listed_files
    for directory in path.rglob("[!.]*"):  # `list_files` silently skips unreadable directories
        if (
            directory.is_dir()
            and directory.name != "lost+found"
            and not os.access(directory, os.R_OK | os.X_OK)
            and not directory.is_relative_to(workspace)
        ):
            raise EmpathflowError(f"{directory} cannot be read: permission denied.")
    files: dict[str, SourceFile] = {}
    contains_workspace = workspace.is_relative_to(path)
    for relative_path, file in listed_files.items():
        if not (contains_workspace and file.path.is_relative_to(workspace)):
            has_archive_suffix = any(suffix.lower() in (".zip", ".tar", ".tgz") for suffix in file.path.suffixes)
            is_archive = len(listed_files) == 1 or has_archive_suffix
            member_files = list_files(file.path, spec.title).values() if is_archive else [file]
            for member_file in member_files:
                files[f"{relative_path}/{member_file.member}" if member_file.member else relative_path] = member_file
    return files


def _resolve_codec_name(setting: str, encoding: str) -> str:
    try:
        "".encode(encoding)
    except (LookupError, ValueError) as error:
        raise EmpathflowError(
            f"{setting} is {encoding!r}, which is not a text encoding. Try utf-8, cp1252, utf-16 or gb18030."
        ) from error
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _get_stat_signature(path: Path) -> str:
    """Return a key that changes whenever the file does, so that an unchanged file is not hashed again."""
    stat = path.stat()
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


@functools.lru_cache(maxsize=64)
def _compute_cached_digest(path: Path, stat_signature: str) -> str:
    """Return the digest of `path`. `stat_signature` is only a part of the cache key."""
    return compute_digest(path)
