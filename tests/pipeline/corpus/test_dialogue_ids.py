"""Every person and number here is fictitious."""

import hashlib
import json
import shutil
import stat

import polars as pl
import pytest
import xxhash

from empathflow import EmpathflowError, Workspace
from empathflow.pipeline.build.executor import Build
from empathflow.pipeline.build.plan import plan_build
from empathflow.pipeline.storage.publication import open_staging_directory
from tests.support.builds import build_tables, load_sample_config
from tests.support.source_files import write_lines

SECRET_FILE = "dialogue-ids.key"
PHONE_IDS = [f"+155501044{index:02}" for index in range(40)]
NAME_IDS = [f"MariaLopez-{index}" for index in range(40)]


def write_corpus(directory, dialogue_ids):
    """Write one dialogue per ID, whose first text is the ID's index."""
    rows = [
        f"{dialogue_id},{speaker},{text}"
        for index, dialogue_id in enumerate(dialogue_ids)
        for speaker, text in (("Maria Lopez", index), ("Sam", "ok"))
    ]
    return write_lines(directory / "chats.csv", "dialogue,speaker,text", *rows)


def read_first_turns(path, column):
    turns = pl.read_parquet(path).filter(turn=1)
    return turns.sort(pl.col("text").cast(pl.Int64))[column].to_list()


def compute_expected_split(split_key):
    fraction = xxhash.xxh3_64_intdigest(split_key.encode()) / 2**64
    return "test" if fraction < 0.1 else "valid" if fraction >= 0.9 else "train"


@pytest.mark.parametrize(
    ("speaker", "dialogue_id"),
    [
        *(("Maria Lopez", value) for value in ("MariaLopez-17", "marialopez17", "lopez_maria", "mlopez", "LOPEZM2")),
        ("Maria Lopez", "chatwithmaria"),
        ("María López", "MariaLopez-17"),
        ("Maria Lopez", "MaríaLópez-17"),
        ("MariaLopez", "lopez_maria"),
        ("maria.lopez@example.com", "mlopez"),
        ("Li Wei", "liwei7"),
        ("Ann Wu", "ticketAnn3"),
        ("Will Price", "price_17"),
        ("王小明", "chat王小明17"),
    ],
    ids=ascii,
)
def test_dialogue_id_with_a_participants_name_is_hashed(read_corpus, speaker, dialogue_id):
    result = read_corpus("dialogue,speaker,text", f"{dialogue_id},{speaker},x")
    expected = hashlib.blake2b(dialogue_id.encode(), key=bytes(32), digest_size=8).hexdigest()
    assert result.get_accepted_values("dialogue_id") == [expected]


def test_dialogue_id_with_a_name_from_another_dialogue_is_hashed(read_corpus):
    result = read_corpus("dialogue,speaker,text", "1,Maria Lopez,x", "mlopez-2,Sam,x", "lopez_maria,Sam,x")
    assert result.counters["dialogue ids replaced by a hash"] == 2


def test_dialogue_id_without_a_name_is_unchanged(read_corpus):
    result = read_corpus("dialogue,speaker,text", "case-1,Ann Lee,x", "channel-2,Ann Lee,x", "sample-3,Sam Case,x")
    assert result.get_accepted_values("dialogue_id") == ["case-1", "channel-2", "sample-3"]


def test_dialogue_id_derived_from_unmasked_text_is_keyed(read_corpus):
    text = "Call 555-0142"
    line = json.dumps({"messages": [{"role": "user", "content": text}]})
    unkeyed = xxhash.xxh3_64_hexdigest(repr([text]).encode())
    assert read_corpus(line, name="a.jsonl", mask=False).get_accepted_values("dialogue_id") == [unkeyed]
    expected = hashlib.blake2b(unkeyed.encode(), key=bytes(32), digest_size=8).hexdigest()
    assert read_corpus(line, name="a.jsonl").get_accepted_values("dialogue_id") == [expected]


def test_secret_changes_hashed_ids_but_not_splits(tmp_path):
    dialogues = write_corpus(tmp_path, PHONE_IDS + NAME_IDS)
    paths = [build_tables(tmp_path / name, dialogues=dialogues).get_path("utterances") for name in ("first", "second")]
    split_keys = [xxhash.xxh3_64_hexdigest(value.encode()) for value in PHONE_IDS] + NAME_IDS
    expected_splits = [compute_expected_split(key) for key in split_keys]
    assert set(expected_splits[:40]) == set(expected_splits[40:]) == {"train", "valid", "test"}
    assert [read_first_turns(path, "split") for path in paths] == [expected_splits] * 2
    first_ids, second_ids = (set(read_first_turns(path, "dialogue_id")) for path in paths)
    assert first_ids.isdisjoint({*second_ids, *split_keys, *PHONE_IDS})


def test_secret_is_private_and_outlives_the_tables(tmp_path, caplog):
    caplog.set_level("DEBUG", "empathflow")
    workspace = tmp_path / "workspace"
    dialogues = write_corpus(tmp_path, PHONE_IDS)
    build_tables(workspace, dialogues=dialogues)
    secret = (workspace / SECRET_FILE).read_text().strip()
    assert stat.S_IMODE((workspace / SECRET_FILE).stat().st_mode) == 0o600

    shutil.rmtree(workspace / "tables")
    version = build_tables(workspace, dialogues=dialogues)
    expected = [
        hashlib.blake2b(value.encode(), key=bytes.fromhex(secret), digest_size=8).hexdigest() for value in PHONE_IDS
    ]
    assert read_first_turns(version.get_path("utterances"), "dialogue_id") == expected

    Workspace(workspace).export(tmp_path / "export", "chat")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.name for path in files if secret.encode() in path.read_bytes()] == [SECRET_FILE]
    assert secret not in caplog.text


def test_secret_of_the_workspace_hashes_a_sweeps_temporary_tables(tmp_path):
    workspace = tmp_path / "workspace"
    dialogues = write_corpus(tmp_path, PHONE_IDS)
    expected = read_first_turns(build_tables(workspace, dialogues=dialogues).get_path("utterances"), "dialogue_id")
    plan = plan_build(workspace, load_sample_config(workspace, {"corpus.test_share": 0.2}, dialogues=dialogues))
    with open_staging_directory(workspace / "sweeps" / "test_share") as staging:
        Build(plan, staging).build_table("utterances")
        assert read_first_turns(staging / "utterances.parquet", "dialogue_id") == expected


def test_secret_that_is_truncated_stops_the_build(tmp_path):
    write_lines(tmp_path / "workspace" / SECRET_FILE, "")
    with pytest.raises(EmpathflowError, match=r"dialogue-ids\.key is damaged"):
        build_tables(tmp_path / "workspace", dialogues=write_corpus(tmp_path, PHONE_IDS))
