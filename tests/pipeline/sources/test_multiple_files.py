"""A source that takes one file never ignores a second one."""

import re
import shutil

import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.sources.catalog import locate_source
from tests.support.source_files import write_lines

MAIN_FILES = {
    "conceptnet": "assertions.csv",
    "vad": "NRC-VAD-Lexicon.txt",
    "vectors": "glove.6B.300d.txt",
    "block_list": "blocked.txt",
}
NRC_V1 = [
    "NRC-VAD-Lexicon.txt",
    "NRC-VAD-Lexicon-ForVariousLanguages.txt",
    "ListOfLanguages-For-Which-Lexicon-Availabale.txt",
    "BipolarScale/NRC-VAD-Lexicon.txt",
    "OneFilePerDimension/v-scores.txt",
    "OneFilePerLanguage/Italian-NRC-VAD-Lexicon.txt",
    "Paper-VAD-ACL2018.pdf",
    "README.txt",
]
NRC_V2 = ["NRC-VAD-Lexicon-v2.1.txt", "MWE/mwe-NRC-VAD-Lexicon-v2.1.txt", "Unigrams/unigrams-NRC-VAD-Lexicon-v2.1.txt"]
GLOVE = [f"glove.6B.{dimension}d.txt" for dimension in (300, 50, 100, 200)]


def create_source(tmp_path, file_names, archive_format=None):
    for file_name in file_names:
        write_lines(tmp_path / "source" / "release" / file_name, "content")
    if archive_format:
        return shutil.make_archive(tmp_path / "archive", archive_format, tmp_path / "source")
    return tmp_path / "source"


def locate_file_name(source_name, path, tmp_path):
    return locate_source(source_name, str(path), tmp_path / "workspace", {}).file.name


@pytest.mark.parametrize("archive_format", [None, "zip", "gztar"])
@pytest.mark.parametrize("second_file", ["extra.csv", "part-2", "a/b/c/d/more.txt.gz"])
@pytest.mark.parametrize("source_name", MAIN_FILES)
def test_locate_names_a_second_data_file(tmp_path, source_name, second_file, archive_format):
    path = create_source(tmp_path, [MAIN_FILES[source_name], second_file], archive_format)
    with pytest.raises(EmpathflowError, match=f"several files.*{re.escape(second_file)}"):
        locate_file_name(source_name, path, tmp_path)


@pytest.mark.parametrize(
    ("source_name", "file_names"),
    [
        ("vad", ["NRC-VAD-Lexicon.txt", "NRC-VAD-Lexicon-v2.1.txt"]),
        ("vad", ["my-vad.txt", "Unigrams/unigrams-NRC-VAD-Lexicon-v2.1.txt"]),
        ("vectors", ["glove.6B.300d.txt", "glove.twitter.27B.100d.txt"]),
    ],
)
def test_locate_rejects_files_of_two_releases(tmp_path, source_name, file_names):
    with pytest.raises(EmpathflowError, match=f"several files.*{file_names[1]}"):
        locate_file_name(source_name, create_source(tmp_path, file_names), tmp_path)


def test_locate_follows_directory_links_without_looping(tmp_path):
    directory = create_source(tmp_path, ["assertions.csv"]) / "release"
    (directory / "loop").symlink_to(directory)
    assert locate_file_name("conceptnet", directory, tmp_path) == "assertions.csv"
    (directory / "link").symlink_to(write_lines(tmp_path / "other" / "extra.csv").parent)
    with pytest.raises(EmpathflowError, match=r"link/extra\.csv"):
        locate_file_name("conceptnet", directory, tmp_path)


@pytest.mark.parametrize("archive_format", [None, "zip"])
@pytest.mark.parametrize(("source_name", "file_names"), [("vad", NRC_V1), ("vad", NRC_V2), ("vectors", GLOVE)])
def test_locate_selects_the_main_file_of_a_published_archive(tmp_path, source_name, file_names, archive_format):
    path = create_source(tmp_path, file_names, archive_format)
    assert locate_file_name(source_name, path, tmp_path) == file_names[0]


def test_locate_accepts_one_directory_with_all_published_sources(tmp_path):
    dump = "conceptnet-assertions-5.7.0.csv.gz"
    path = create_source(tmp_path, [dump, "empatheticdialogues.tar.gz", *GLOVE, *NRC_V2, "LICENSE"])
    file_names = [locate_file_name(name, path, tmp_path) for name in ("conceptnet", "vad", "vectors")]
    assert file_names == [dump, NRC_V2[0], GLOVE[0]]
