import bz2
import gzip
import lzma
import os
import re
import shutil
import zipfile
from functools import partial

import pytest

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.catalog import locate_source
from empathflow.pipeline.sources.io import archives
from tests.support.builds import SAMPLE_SOURCES
from tests.support.source_files import READERS, read_source, write_lines

COMPRESSORS = {"gz": gzip.compress, "bz2": partial(bz2.compress, compresslevel=1), "xz": lzma.compress}
PUBLISHED_FILE_NAMES = {"conceptnet": "assertions.csv", "vad": "NRC-VAD-Lexicon.txt", "vectors": "glove.6B.300d.txt"}


def package_source(name, storage_format, tmp_path):
    """Return the path of sample source `name` in `storage_format`, with a README if it is a directory or archive."""
    directory = tmp_path / "source" / "release"
    if name == "dialogues":
        shutil.copytree(SAMPLE_SOURCES[name], directory)
    else:
        write_lines(directory / PUBLISHED_FILE_NAMES[name]).write_bytes(SAMPLE_SOURCES[name].read_bytes())
    if storage_format in COMPRESSORS:
        for file in list(directory.iterdir()):
            file.write_bytes(COMPRESSORS[storage_format](file.read_bytes()))
            compressed_path = file.rename(f"{file}.{storage_format}")
        return directory if name == "dialogues" else compressed_path
    write_lines(directory / "README.txt", "About")
    if storage_format == "directory":
        return directory.parent
    return tmp_path / shutil.make_archive(tmp_path / "packed" / "source", storage_format, directory.parent)


def locate_file_names(name, path):
    return [locate_source(name, str(path), path / "workspace", {}).file.name]


def assert_same_rows(name, path):
    expected = read_source(name, SAMPLE_SOURCES[name]).frame.drop("file")
    assert expected.height > 0
    assert read_source(name, path).frame.drop("file").equals(expected)


@pytest.mark.parametrize("storage_format", ["directory", "zip", "gztar", "gz"])
@pytest.mark.parametrize("name", SAMPLE_SOURCES)
def test_reader_returns_the_same_rows_for_each_storage_format(tmp_path, name, storage_format):
    assert_same_rows(name, package_source(name, storage_format, tmp_path))


@pytest.mark.parametrize("storage_format", ["tar", "bztar", "xztar", "bz2", "xz"])
def test_reader_detects_the_storage_format_from_content(tmp_path, storage_format):
    assert_same_rows("vad", package_source("vad", storage_format, tmp_path).rename(tmp_path / "download"))


@pytest.mark.parametrize("name", ["dialogues", "vad"])
def test_locate_opens_the_only_archive_in_a_directory(tmp_path, name):
    assert_same_rows(name, package_source(name, "zip", tmp_path).parent)


def test_locate_selects_the_300_dimensional_glove_file(tmp_path):
    for dimension in (50, 100, 200, 300):
        write_lines(tmp_path / f"glove.6B.{dimension}d.txt")
    assert locate_file_names("vectors", tmp_path) == ["glove.6B.300d.txt"]


def test_locate_selects_the_main_lexicon_among_its_variants(tmp_path):
    for name in (
        "NRC-VAD-Lexicon-v2.1.txt",
        "Unigrams/unigrams-NRC-VAD-Lexicon-v2.1.txt",
    ):
        write_lines(tmp_path / name)
    assert locate_file_names("vad", tmp_path) == ["NRC-VAD-Lexicon-v2.1.txt"]


def test_locate_ignores_hidden_files_and_directories(tmp_path):
    for name in ("mine.txt", ".DS_Store", "__MACOSX/._mine.txt", ".ipynb_checkpoints/vad-checkpoint.txt"):
        write_lines(tmp_path / name)
    assert locate_file_names("vad", tmp_path) == ["mine.txt"]


def test_locate_raises_on_two_equal_matches(tmp_path):
    write_lines(tmp_path / "a-vad.txt")
    write_lines(tmp_path / "b-vad.txt")
    with pytest.raises(EmpathflowError, match=r"several files .*: a-vad\.txt, b-vad\.txt"):
        locate_file_names("vad", tmp_path)


def assert_read_error(name, path, cause):
    with pytest.raises(EmpathflowError, match=f"(?s){re.escape(str(path))}.*{cause}"):
        read_source(name, path)


@pytest.mark.parametrize("name", READERS)
def test_locate_names_the_option_of_a_missing_source(tmp_path, name):
    assert_read_error(name, tmp_path / "absent", f"does not exist.*--{name.replace('_', '-')}")


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf\r\n \r\n", gzip.compress(b"")], ids=["0", "blank", "gz"])
@pytest.mark.parametrize("name", SAMPLE_SOURCES)
def test_reader_raises_on_an_empty_file(tmp_path, name, content):
    (tmp_path / "file").write_bytes(content)
    assert_read_error(name, tmp_path / "file", "(is empty|has no rows)")


def test_locate_raises_on_an_empty_directory(tmp_path):
    assert_read_error("vad", tmp_path, "It contains: nothing")


@pytest.mark.parametrize(
    ("name", "other"), [(name, other) for name in READERS for other in SAMPLE_SOURCES if name != other]
)
def test_reader_raises_on_the_file_of_another_source(name, other):
    path = SAMPLE_SOURCES[other] / "test.csv" if other == "dialogues" else SAMPLE_SOURCES[other]
    assert_read_error(name, path, "(does not look like|mostly unusable|is not one word)")


@pytest.mark.parametrize("storage_format", ["gz", "bz2", "xz", "zip", "gztar", "tar"])
def test_reader_reports_a_truncated_archive(tmp_path, storage_format):
    path = package_source("conceptnet", storage_format, tmp_path)
    os.truncate(path, path.stat().st_size // 2)
    assert_read_error("conceptnet", path, "truncated or damaged")


@pytest.mark.parametrize("storage_format", ["gz", "gztar"])
def test_reader_verifies_the_gzip_checksum(tmp_path, storage_format):
    path = package_source("vad", storage_format, tmp_path)
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.write_bytes(content)
    assert_read_error("vad", path, "truncated or damaged")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("word\tv\ta\td\n".encode("utf-16"), "not UTF-8 text"),
        (b"\x28\xb5\x2f\xfd\x00", "Zstandard"),
        (b"7z\xbc\xaf\x27\x1c\x00", "7-Zip"),
        (b"<!DOCTYPE html>\n<p>Not found</p>\n", "It starts: '<!DOCTYPE html>'"),
    ],
)
def test_reader_reports_an_unsupported_file_format(tmp_path, content, cause):
    (tmp_path / "file").write_bytes(content)
    assert_read_error("vad", tmp_path / "file", cause)
    assert_read_error("vectors", tmp_path / "file", cause)


def test_reader_reports_a_corrupt_workbook(tmp_path):
    with zipfile.ZipFile(tmp_path / "vad.xlsx", "w") as workbook:
        workbook.writestr("[Content_Types].xml", "")
        workbook.writestr("xl/workbook.xml", "")
    assert_read_error("vad", tmp_path / "vad.xlsx", "truncated or damaged")


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("flag_bits", 1, "password"), ("compress_type", 9, "compression method")],
    ids=["encrypted", "Deflate64"],
)
def test_reader_reports_an_unsupported_zip_feature(tmp_path, field, value, cause):
    with zipfile.ZipFile(tmp_path / "vad.zip", "w") as archive:
        archive.writestr("vad.txt", "calm")
        setattr(archive.getinfo("vad.txt"), field, value)
    assert_read_error("vad", tmp_path / "vad.zip", f"cannot be unpacked.*{cause}")


def test_locate_raises_on_a_pipe_without_opening_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert_read_error("vad", tmp_path / "pipe", "is a pipe")


@pytest.mark.parametrize("name", SAMPLE_SOURCES)
@pytest.mark.parametrize("storage_format", ["gz", "zip"])
def test_reader_enforces_the_compression_ratio_limit(tmp_path, monkeypatch, name, storage_format):
    monkeypatch.setattr(archives, "MIN_UNPACKED_LIMIT_BYTES", 10_000)
    source = SAMPLE_SOURCES[name] / "test.csv" if name == "dialogues" else SAMPLE_SOURCES[name]
    content = source.read_bytes()[:500].rpartition(b"\n")[0] + b"\n" * 2_000_000
    (tmp_path / "file.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "file.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("file", content)
    assert_read_error(name, tmp_path / f"file.{storage_format}", "exceeds the limit of 100 times its size")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("vad", "caf\xe9\t0\t0\t0\nna\xefve\t1\t1\t1\n"),
        ("vectors", "caf\xe9 1 0\nna\xefve 0 1\n"),
        ("block_list", "caf\xe9\nna\xefve\n"),
    ],
    ids=ascii,
)
def test_reader_decodes_another_encoding_only_if_it_is_set(tmp_path, name, text, encoding):
    path = tmp_path / "file"
    path.write_bytes(text.encode(encoding))
    assert read_source(name, path, encoding).get_accepted_values("word") == ["caf\xe9", "na\xefve"]
    assert_read_error(name, path, "UTF-8")


def test_locate_reports_an_unknown_encoding():
    with pytest.raises(EmpathflowError, match=r"encodings\.vad is 'hex', which is not a text encoding"):
        read_source("vad", SAMPLE_SOURCES["vad"], "hex")
