import csv

import polars as pl
import pytest

from empathflow.data_contracts.errors import EmpathflowError
from tests.support.source_files import read_source, write_lines

HEADER = "conv_id,utterance_idx,context,prompt,speaker_idx,utterance,selfeval,tags"


def format_row(dialogue="a", turn=1, emotion="sad", text="Hello", selfeval=""):
    return f"{dialogue},{turn},{emotion},It rained.,7,{text},{selfeval},"


@pytest.fixture
def read_rows(tmp_path):
    return lambda *rows, end="\n": read_source("dialogues", write_lines(tmp_path / "talks.csv", HEADER, *rows, end=end))


def write_splits(directory, **rows):
    for name, lines in rows.items():
        write_lines(directory / f"{name}.csv", HEADER, *lines)
    return directory


def test_empathetic_reader_maps_context_prompt_and_turn_parity(read_rows):
    result = read_rows(format_row(emotion="Sad"), format_row(turn=2), format_row(turn=3))
    assert result.get_accepted_rows("turn", "role", "emotion", "situation") == [
        (1, "speaker", "sad", "It rained."),
        (2, "listener", "sad", "It rained."),
        (3, "speaker", "sad", "It rained."),
    ]


def test_empathetic_reader_treats_unescaped_quotes_as_text(read_rows):
    texts = ['"Go away', "Why?", 'I said so"', '"Fine"', 'He is 6" tall']
    result = read_rows(*(format_row(turn=turn, text=text) for turn, text in enumerate(texts, 1)))
    assert result.get_accepted_values("text") == texts


def test_empathetic_reader_keeps_rows_around_a_corrupt_line_between_quotes(read_rows):
    result = read_rows(format_row(text='"Go'), "junk", format_row(turn=2, text='away"'))
    assert result.get_accepted_values("text") == ['"Go', 'away"']


def test_empathetic_reader_unescapes_commas_and_pipes_before_tokenizing(read_rows):
    result = read_rows(format_row(text="Yes_comma_ a_pipe_b"))
    assert result.get_accepted_rows("text", "tokens") == [("Yes, a|b", ["yes", ",", "a", "|", "b"])]


def test_empathetic_reader_ignores_candidate_replies_and_selfeval(read_rows):
    candidates = "|".join(['A "long_comma_ long reply'] * 100)
    result = read_rows(format_row(selfeval="5|5|5_it was fun"), f"{format_row(turn=2, text='Oh')},{candidates}")
    assert result.get_accepted_values("text") == ["Hello", "Oh"]


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_empathetic_reader_accepts_csv_writer_output(tmp_path, separator, quoting):
    texts = ['She said "no", twice; then left', '"Oh"', "Plain"]
    with (tmp_path / "talks.csv").open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerow(["Utterance", "Prompt", "Context", "Utterance idx", "conv_id"])
        writer.writerows([text, "", "sad", float(turn), "a"] for turn, text in enumerate(texts, 1))
    assert read_source("dialogues", tmp_path / "talks.csv").get_accepted_rows("turn", "text") == list(
        enumerate(texts, 1)
    )


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (format_row("b", text="Yes, I do"), "9 fields instead of 8"),
        ("b,1,sad", "3 fields instead of 8"),
        (format_row(""), "conv_id is empty"),
        *(
            (format_row("b", turn), "utterance_idx is not a whole number from 1")
            for turn in (0, 1.5, "one", "", "1e30")
        ),
        (format_row("b", emotion=""), "context (the emotion) is empty"),
        (format_row("b", text=" \u200b"), "the utterance is empty"),
        (format_row("b", text="caf\udce9"), "not UTF-8"),
        (format_row(turn=2), "repeats an earlier row's conv_id and utterance_idx"),
        (format_row(turn=3, emotion="glad"), "the emotion differs from the first turn's"),
        (format_row(turn=4), "an earlier turn is missing or unusable"),
    ],
    ids=ascii,
)
def test_empathetic_reader_rejects_an_invalid_row_with_its_line_number(read_rows, line, reason):
    result = read_rows(format_row(), format_row(turn=2), line, format_row("c"))
    assert result.rejects == [(4, reason)]
    assert sorted(result.get_accepted_rows("dialogue_id", "turn")) == [("a", 1), ("a", 2), ("c", 1)]


def test_empathetic_reader_truncates_a_dialogue_at_its_first_rejected_turn(read_rows):
    result = read_rows(format_row(), format_row(turn=2, text=""), format_row(turn=3), format_row("b"))
    assert sorted(result.rejects) == [(3, "the utterance is empty"), (4, "an earlier turn is missing or unusable")]


def test_empathetic_reader_rejects_an_unclosed_quote_in_a_quoted_file(read_rows):
    result = read_rows(
        format_row("a", text='"Yes, I do"'), format_row("b", text='"No, never"'), format_row("c", text='"Oh')
    )
    assert sorted(result.get_accepted_values("text")) == ["No, never", "Yes, I do"]
    assert result.rejects == [(4, "unbalanced quotes")]


def test_empathetic_reader_keeps_line_numbers_after_a_multiline_cell(read_rows):
    result = read_rows(
        format_row("a", text='"Yes, I do"'),
        format_row("b", text='"One\ntwo\nthree"'),
        format_row("c"),
        format_row("d", 0),
    )
    assert sorted(result.get_accepted_values("text")) == ["Hello", "One\ntwo\nthree", "Yes, I do"]
    assert result.rejects == [(7, "utterance_idx is not a whole number from 1")]


def test_empathetic_reader_assigns_splits_by_file_name_and_first_occurrence(tmp_path):
    directory = write_splits(
        tmp_path, train=[format_row("a")], dev=[format_row("b")], test=[format_row("c"), format_row("a", 2)]
    )
    result = read_source("dialogues", directory)
    assert result.get_accepted_rows("dialogue_id", "split") == [("a", "train"), ("b", "valid"), ("c", "test")]
    assert result.rejects == [(3, "the dialogue is already in another split")]


def test_empathetic_reader_splits_a_single_file_by_dialogue_id_alone(read_rows):
    rows = [format_row(f"talk{number}", turn) for number in range(200) for turn in (1, 2)]
    splits = set(read_rows(*rows).get_accepted_rows("dialogue_id", "split"))
    assert len(splits) == 200
    assert {split for _, split in splits} == {"train", "valid", "test"}
    assert set(read_rows(*rows[100:200]).get_accepted_rows("dialogue_id", "split")) < splits


def test_empathetic_reader_reports_a_missing_split(tmp_path):
    with pytest.raises(EmpathflowError, match=r"has no valid\.csv.*It holds: test\.csv, train\.csv"):
        read_source("dialogues", write_splits(tmp_path, train=[format_row("a")], test=[format_row("b")]))


def test_empathetic_reader_reports_an_empty_split(tmp_path):
    with pytest.raises(EmpathflowError, match=r"valid\.csv has no rows"):
        read_source("dialogues", write_splits(tmp_path, train=[format_row("a")], valid=[], test=[format_row("b")]))


def test_empathetic_reader_detects_a_truncated_row(read_rows):
    with pytest.raises(EmpathflowError, match=r"talks\.csv looks truncated: it stops within line 4"):
        read_rows(format_row(), format_row(turn=2), "a,3,sad,It rai", end="")


@pytest.mark.parametrize("file_format", ["csv", "parquet"])
def test_empathetic_reader_raises_on_merged_rows(tmp_path, file_format):
    texts = ['He said "no"', 'A 6" nail', '"Go away', "Why?", 'I said so"', "Oh"]
    lines = [
        f"{line}\n" for line in (HEADER, *(format_row(turn=turn, text=text) for turn, text in enumerate(texts, 1)))
    ]
    merged = pl.DataFrame(list(csv.DictReader(lines)))  # as Hugging Face's loader reads it
    assert merged.height == 4
    getattr(merged, f"write_{file_format}")(tmp_path / "copy")
    with pytest.raises(EmpathflowError, match=r"copy, line [34]: several rows were merged.*\n.*original files"):
        read_source("dialogues", tmp_path / "copy")
