"""Directories of files, and the assignment of dialogues to splits."""

import shutil
from collections import Counter

import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.sources.catalog import locate_source
from tests.support.source_files import read_source, write_lines

HEADER = "dialogue,speaker,text"


def create_dialogue_lines(dialogue_ids):
    return [
        HEADER,
        *(f"{dialogue_id},{speaker},{speaker} says {dialogue_id}" for dialogue_id in dialogue_ids for speaker in "AB"),
    ]


@pytest.fixture
def read_directory(tmp_path):
    def read_files(files, **settings):
        for name, lines in files.items():
            write_lines(tmp_path / "chats" / name, *lines)
        return read_source("dialogues", tmp_path / "chats", **settings)

    return read_files


def get_splits(result):
    return dict(result.get_accepted_rows("dialogue_id", "split"))


def test_split_hash_matches_the_shares_and_is_stable_when_files_are_added(read_directory):
    before = get_splits(read_directory({"2024/01/day1.csv": create_dialogue_lines(range(1000))}))
    assert Counter(before.values()) == pytest.approx({"train": 800, "valid": 100, "test": 100}, abs=30)
    after = get_splits(
        read_directory({"2024/01/day2.csv": create_dialogue_lines(range(1000, 1100)), "2024/01/day3.csv": [HEADER]})
    )
    assert len(after) == 1100
    assert before.items() < after.items()


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "dev.csv", "test.csv"),
        ("Train-00000.csv", "chats_validation.tsv", "x.test.csv"),
        ("train/a.csv", "valid/a.csv", "test/a.csv"),
    ],
)
def test_file_names_set_the_splits_and_skipped_files_are_counted(read_directory, tmp_path, names):
    result = read_directory(
        dict(zip(names, map(create_dialogue_lines, "abc"), strict=True))
        | {"all.csv": create_dialogue_lines("abc"), "README.md": ["Hi"]}
    )
    assert get_splits(result) == {"a": "train", "b": "valid", "c": "test"}
    assert result.counters["files left out"] == 1
    archive = tmp_path / shutil.make_archive(tmp_path / "packed", "gztar", tmp_path, "chats")
    assert get_splits(read_source("dialogues", archive)) == get_splits(result)


def test_split_without_a_file_is_sampled_from_the_training_dialogues(read_directory):
    split_by_id = get_splits(
        read_directory({"train.csv": create_dialogue_lines(range(100)), "test.csv": create_dialogue_lines("x")})
    )
    assert split_by_id.pop("x") == "test"
    assert set(split_by_id.values()) == {"train", "valid"}


def test_file_patterns_override_file_names(read_directory):
    files = {"their-test.csv": create_dialogue_lines(range(100)), "their-valid.csv": create_dialogue_lines("x")}
    with pytest.raises(EmpathflowError, match=r"no file to train on.*\n.*corpus\.train_files="):
        read_directory(files)
    split_by_id = get_splits(read_directory(files, train_files=("*-test*",), test_files=("their-valid.csv",)))
    assert split_by_id.pop("x") == "test"
    assert set(split_by_id.values()) == {"train", "valid"}
    with pytest.raises(EmpathflowError, match=r"No file .* matches corpus\.test_files"):
        read_directory(files, test_files=("ours*",))


def test_split_column_sets_the_splits(read_corpus):
    result = read_corpus(f"{HEADER},Split", "a,A,x,Train", "b,A,x,validation", "c,A,x,test", "c,B,y,")
    assert get_splits(result) == {"a": "train", "b": "valid", "c": "test"}


def test_deduplication_reads_overlapping_exports_once(read_directory):
    first = [HEADER, "1,A,hi", "1,B,ok"]
    result = read_directory({"day9.csv": first, "day10.csv": [*first, "1,A,bye", "1,B,ok"]})
    assert result.get_accepted_values("text") == ["hi", "ok", "bye", "ok"]
    assert result.counters["rows that an earlier file has too, read once"] == 2


def test_deduplication_accepts_a_file_that_repeats_the_end_of_an_earlier_one(read_directory):
    result = read_directory(
        {"day1.csv": [HEADER, "1,A,hi", "1,B,ok", "1,A,so"], "day2.csv": [HEADER, "1,B,ok", "1,A,so", "1,B,ok"]}
    )
    assert result.get_accepted_values("text") == ["hi", "ok", "so", "ok"]


def test_deduplication_requires_ids_per_file_when_most_dialogues_continue(read_directory):
    def create_files(*ids):
        return {
            "day1.csv": [HEADER, *(f"{dialogue_id},A,hi" for dialogue_id in "1234")],
            "day2.csv": [HEADER, *(f"{dialogue_id},B,ok" for dialogue_id in ids)],
        }

    assert read_directory(create_files(4, 5, 6, 7)).counters["dialogues that go on in a later file"] == 1
    with pytest.raises(EmpathflowError, match=r"day2.csv, line 2: 4 of this file's 19 .*\n.*ids_per_file=true.* false"):
        read_directory(create_files(*range(1, 20)))
    assert len(get_splits(read_directory(create_files(1, 2, 3), ids_per_file=True))) == 7
    assert len(get_splits(read_directory(create_files(1, 2, 3), ids_per_file=False))) == 4


@pytest.mark.parametrize("names", [("train.csv", "test.csv"), ("monday.csv", "tuesday.csv")])
def test_deduplication_requires_ids_per_file_when_ids_restart(read_directory, names):
    files = {name: [f"{HEADER},turn", f"0,A,{name},1"] for name in names}
    with pytest.raises(EmpathflowError, match=rf"{names[1]}, line 2: .*\n.*corpus\.ids_per_file=true"):
        read_directory(files)
    assert set(get_splits(read_directory(files, ids_per_file=True))) == {f"{name}:0" for name in names}


def test_source_directory_excludes_a_nested_workspace(tmp_path):
    for name in ("day.csv", "~$open.xlsx", "workspace/tables/1/samples.parquet"):
        write_lines(tmp_path / name, HEADER)
    assert list(locate_source("dialogues", str(tmp_path), tmp_path / "workspace", {}).files) == ["day.csv"]
