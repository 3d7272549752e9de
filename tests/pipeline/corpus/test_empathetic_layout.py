"""Files in EmpatheticDialogues' layout. Every person, address and number here is fictitious."""

import hashlib

import polars as pl
import pytest
import xxhash

from tests.support.builds import SAMPLE_SOURCES
from tests.support.source_files import read_source, write_lines

HEADER = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags"
PRIVATE_ROW = "hit:0_conv:1,1,sad,Call 555-0142,1,Mail a@example.com,,"
COLUMNS = ("dialogue_id", "turn", "situation", "text", "tokens")


def test_unpublished_dialogue_is_masked_despite_a_published_id(read_corpus):
    assert read_corpus(HEADER, PRIVATE_ROW).get_accepted_rows("situation", "text") == [("Call _phone_", "Mail _email_")]
    assert read_corpus(HEADER, PRIVATE_ROW, mask=False).get_accepted_values("text") == ["Mail a@example.com"]


def test_unpublished_dialogue_has_its_names_id_and_rejects_masked(read_corpus):
    result = read_corpus(
        f"{HEADER},customer,nick",
        "MariaLopez-17,1,sad,,Maria Lopez,maria and priya and olga,,,Priya,Olga",
        "MariaLopez-17,2,sad,,Sam,,,,,",
        name_columns=("nick",),
    )
    expected_id = hashlib.blake2b(b"MariaLopez-17", key=bytes(32), digest_size=8).hexdigest()
    assert result.get_accepted_rows("dialogue_id", "text") == [(expected_id, "_name_ and _name_ and _name_")]
    assert result.frame["raw"].drop_nulls().to_list() == ["xxxxxxxxxx-00,0,xxx,,xxx,,,,,"]


def test_unpublished_dialogue_is_split_by_its_original_id(read_corpus):
    dialogue_ids = [f"+155501044{index:02}" for index in range(40)]
    result = read_corpus(
        HEADER, *(f"{value},1,sad,,1,{index},," for index, value in enumerate(dialogue_ids)), test_share=0.4
    )
    expected = {
        str(index) for index, value in enumerate(dialogue_ids) if xxhash.xxh3_64_intdigest(value.encode()) < 0.4 * 2**64
    }
    assert {text for split, text in result.get_accepted_rows("split", "text") if split == "test"} == expected
    assert set(result.get_accepted_values("dialogue_id")).isdisjoint(dialogue_ids)


def test_published_dialogue_is_unmasked_until_it_is_edited(read_corpus):
    """The bundled sample counts as published. Its first two dialogues have the words `storm` and `mistake`."""
    header, *rows = (SAMPLE_SOURCES["dialogues"] / "train.csv").read_text().splitlines()[:5]
    rows = [row.replace(",0,", ",Storm Mistake,") for row in rows]
    rows[3] = rows[3].replace("unfair", "unjust")
    assert read_corpus(header, *rows).get_accepted_values("text")[::2] == [
        "I am so scared of the storm outside.",
        "My boss blamed me for his _name_ and I am furious.",
    ]


def test_official_archive_is_recognised_by_its_checksum(read_corpus, monkeypatch):
    checksum = hashlib.sha256(f"{HEADER}\n{PRIVATE_ROW}\n".encode()).hexdigest()
    monkeypatch.setattr("empathflow.pipeline.corpus.published_dialogues.OFFICIAL_SHA256", checksum)
    assert read_corpus(HEADER, PRIVATE_ROW).get_accepted_values("text") == ["Mail a@example.com"]


def test_resaved_real_corpus_is_unmasked_beside_a_masked_addition(real_sources, tmp_path):
    published = read_source("dialogues", real_sources["dialogues"], mask=False).frame.select(COLUMNS)
    copy = published.select(conv_id="dialogue_id", utterance_idx="turn", prompt="situation", utterance="text").reverse()
    addition = pl.DataFrame([("mine", 1, None, "Mail a@example.com")], copy.schema, orient="row")
    pl.concat([copy, addition]).with_columns(context=pl.lit("sad")).write_parquet(tmp_path / "copy.parquet")
    result = read_source("dialogues", tmp_path / "copy.parquet")
    turns = result.frame.select(COLUMNS).sort("dialogue_id", "turn")
    assert turns.filter(dialogue_id="mine")["text"].to_list() == ["Mail _email_"]
    assert turns.filter(pl.col("dialogue_id") != "mine").equals(published.sort("dialogue_id", "turn"))
    assert not any("masked" in name for name in read_source("dialogues", real_sources["dialogues"]).counters)


@pytest.mark.parametrize("selfeval", ["", "5|5|5_2|2|5"])
def test_empty_ninth_field_is_accepted_unless_a_stray_comma_made_it(tmp_path, selfeval):
    rows = [f"a,1,sad,,1,Hello,{selfeval},,", f"a,2,sad,,2,Oh,{selfeval},", f"b,1,sad,,1,Yes, I do,{selfeval},"]
    result = read_source("dialogues", write_lines(tmp_path / "talks.csv", HEADER, *rows))
    assert result.get_accepted_values("text") == ["Hello", "Oh"]
    assert result.rejects == [(4, "9 fields instead of 8")]
