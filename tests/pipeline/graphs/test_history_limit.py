"""Long turns and tokens must not be repeated in every later sample. The default limit is 8,192 characters."""

import polars as pl
import pytest

from empathflow.pipeline.graphs.samples import IS_RESPONSE, build_samples_for_turns
from tests.support.builds import build_tables
from tests.support.source_files import write_lines


def create_samples(texts):
    turn = pl.int_range(1, pl.len() + 1)
    utterances = pl.LazyFrame({"text": texts, "tokens": [text.split() for text in texts]}).with_columns(
        dialogue_id=pl.lit("a"),
        split=pl.lit("train"),
        turn=turn,
        role=pl.when(turn % 2 == 1).then(pl.lit("speaker")).otherwise(pl.lit("listener")),
        emotion=pl.lit("sad"),
        turn_emotion=pl.lit(None, pl.String),
    )
    return build_samples_for_turns(IS_RESPONSE, utterances, 512, 256)


def test_history_drops_earlier_tokens_past_the_character_limit():
    first, second, third = (letter * 5000 for letter in "xyz")
    samples = create_samples([f"{first} {second}", "ok", third, "yes", "hi", "bye"])
    assert samples["history_tokens"].to_list() == [[first, second], ["ok", third], ["ok", third, "yes", "hi"]]
    assert samples["history"].to_list() == [[f"{first} {second}"], ["ok", third], ["ok", third, "yes", "hi"]]
    assert samples["history_tokens_cut"].to_list() == [0, 2, 2]


def test_history_keeps_the_tokens_and_the_end_of_a_long_ordinary_turn():
    long_text = " ".join(f"w{index}" for index in range(10_000))
    samples = create_samples([long_text, "ok", "hi", "bye"])
    assert samples["history"].to_list() == [[long_text], [long_text[-8192:], "ok", "hi"]]
    assert samples["history_tokens"].to_list() == [long_text.split()[-512:], [*long_text.split()[-510:], "ok", "hi"]]


@pytest.mark.parametrize(
    "texts",
    [["x" * 5000, "ok"] * 100, [f"a{' ' * 5000}b", "ok"] * 100, ["x" * 100_000] * 5 + ["ok"] * 195],
    ids=["long words", "long whitespace", "long opening turns"],
)
def test_tables_stay_proportional_to_the_input(tmp_path, texts):
    dialogues = write_lines(tmp_path / "chats.csv", "dialogue,text", *(f"1,{text}" for text in texts))
    version = build_tables(
        tmp_path / "workspace", {"corpus.valid_share": 0, "corpus.test_share": 0}, dialogues=dialogues
    )
    for table, column in (("samples", "history"), ("samples", "history_tokens"), ("graphs", "nodes")):
        character_count = pl.read_parquet(version.get_path(table))[column].list.join("").str.len_chars().sum()
        assert character_count < 4 * dialogues.stat().st_size, column
