import pytest

from empathflow.data_contracts.errors import EmpathflowError
from tests.support.source_files import read_source, write_lines

COLUMNS = ("word", "valence", "arousal", "dominance")
HEADER = "Word\tValence\tArousal\tDominance"
ROWS = ["null\t0.5\t0\t0.25", "true\t0.875\t1\t0.75", "ice cream\t0.25\t0\t0.5"]
EXPECTED_ROWS = [("null", 0.5, 0, 0.25), ("true", 0.875, 1, 0.75), ("ice cream", 0.25, 0, 0.5)]
DECIMAL_COMMAS = ["null;0,5;0,0;0,25", "true;0,875;1,0;0,75", "ice cream;0,25;0,0;0,5"]
FORMAT_VARIANTS = {
    "v1": [HEADER, *ROWS],
    "no header": ROWS,
    "v2.1": ["term\tvalence\tarousal\tdominance", "null\t0\t-1\t-0.5", "true\t0.75\t1\t0.5", "ice cream\t-0.5\t-1\t0"],
    "minus signs": ["null,0,\u22121,\u22120.5", "true,0.75,1,0.5", "ice cream,\u22120.5,\u22121,0"],
    "Windows": [f"\ufeff{HEADER}\r", *(f"{row}\r" for row in ROWS)],
    "title and empty rows": ["My lexicon\t\t\t", "", HEADER, ROWS[0], "\t\t\t", *ROWS[1:]],
    "decimal commas": ["word;v;a;d", *DECIMAL_COMMAS],
    "decimal commas and no header": DECIMAL_COMMAS,
    "quoted": ['"' + row.replace("\t", '","') + '"' for row in [HEADER, *ROWS]],
    "padded capitals": [row.upper().replace("\t", " | ") for row in [HEADER, *ROWS]],
    "other columns": ["n,D,A,V,Term", "1,.25,0,.5,null", "2,.75,1,.875,true", "3,.5,0,.25,ice cream"],
    "pandas, with no names": [",0,1,2,3", *(f"{index},{row}".replace("\t", ",") for index, row in enumerate(ROWS))],
    "CR line endings": ["\r".join([HEADER, *ROWS])],
    "Unicode variants": ["\uff4eull\t\uff10.\uff15\t0\t0.25", f"\u200b{ROWS[1]}", ROWS[2].replace(" ", "\xa0")],
}


@pytest.fixture
def read_rows(tmp_path):
    return lambda *rows, end="\n": read_source("vad", write_lines(tmp_path / "vad.txt", *rows, end=end))


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_lexicon_reads_the_same_ratings_from_each_format_variant(read_rows, variant):
    result = read_rows(*FORMAT_VARIANTS[variant])
    assert result.get_accepted_rows(*COLUMNS) == EXPECTED_ROWS
    assert result.rejects == []


def test_lexicon_counts_rescaled_terms(read_rows):
    assert read_rows(*FORMAT_VARIANTS["v2.1"]).counters == {"terms rescaled from -1 to 1": 3}


def test_lexicon_scales_intensity_over_accepted_terms_only(read_rows):
    # Distances from (0.5, 0): 0, hypot(0.375, 0.5) = 0.625 and 0.25. The duplicate's is 0.707.
    assert read_rows(*ROWS, "true\t1\t1\t1").get_accepted_values("intensity") == pytest.approx([0, 1, 0.4])


def test_lexicon_normalizes_accents_like_tokens(read_rows):
    assert read_rows(*ROWS, "Cafe\u0301\t0.5\t0.5\t0.5").get_accepted_values("word")[-1] == "caf\xe9"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("calm\t0.5\t0.5", "3 fields instead of 4"),
        ("calm\t0.5\t0.5\t0.5\t0.5", "5 fields instead of 4"),
        ("\t0.5\t0.5\t0.5", "the word is empty"),
        ("calm\tn/a\t0.5\t0.5", "a rating is not a number"),
        ("calm\t0.5\t\t0.5", "a rating is not a number"),
        ("calm\t0.5\t0.5\t1.01", "a rating is outside the scale"),
        ("calm\t-0.5\t0.5\t0.5", "a rating is outside the scale"),
        ("calm\tNaN\t0.5\t0.5", "a rating is outside the scale"),
        ("TRUE\t0.5\t0.5\t0.5", "repeats an earlier word"),
        ("caf\udce9\t0.5\t0.5\t0.5", "not UTF-8"),
    ],
    ids=ascii,
)
def test_lexicon_rejects_an_invalid_row_with_its_line_number(read_rows, line, reason):
    result = read_rows(HEADER, *ROWS, line)
    assert result.rejects == [(5, reason)]
    assert result.get_accepted_rows(*COLUMNS) == EXPECTED_ROWS


def test_lexicon_ignores_rejected_rows_when_detecting_duplicates(read_rows):
    assert read_rows("true\tx\t0\t0", *ROWS).get_accepted_rows(*COLUMNS) == EXPECTED_ROWS


def test_lexicon_reads_a_multiline_cell_as_one_word(read_rows):
    result = read_rows(HEADER, '"two', 'lines"\t0.5\t0.5\t0.5', *ROWS)
    assert result.get_accepted_rows(*COLUMNS) == [("two\nlines", 0.5, 0.5, 0.5), *EXPECTED_ROWS]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (["calm\t7.1\t2.0\t6.3", "fear\t2.9\t6.1\t3.3"], r"2 of 2 rows.*\n.*line 1: a rating is outside the scale"),
        (["Word\tValence", "calm\t0.9"], "no header with the columns word, valence, arousal, dominance"),
        (["word,term,v,a,d", "a,b,0,0,0"], "two columns that could be the word"),
        ([HEADER], "has no rows"),
        (ROWS[:1], "the same intensity"),
    ],
)
def test_lexicon_raises_on_an_invalid_file(read_rows, rows, cause):
    with pytest.raises(EmpathflowError, match=rf"vad\.txt.*{cause}"):
        read_rows(*rows)


def test_lexicon_detects_a_truncated_row(read_rows):
    with pytest.raises(EmpathflowError, match=r"vad\.txt looks truncated: it stops within line 4"):
        read_rows(*ROWS, "calm\t0.", end="")
