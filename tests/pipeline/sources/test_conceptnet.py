import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.io import lines
from tests.support.source_files import read_source, write_lines


def format_edge(head="/c/en/cat", tail="/c/en/pet", relation="/r/IsA", details='{"weight": 2.0}'):
    return f"/a/[{relation}/,{head}/,{tail}/]\t{relation}\t{head}\t{tail}\t{details}"


@pytest.fixture
def read_dump(tmp_path):
    return lambda *rows, end="\n": read_source("conceptnet", write_lines(tmp_path / "dump.csv", *rows, end=end))


def test_conceptnet_keeps_only_edges_with_both_ends_in_the_language(read_dump):
    result = read_dump(
        format_edge(head="/c/fr/chat"),
        format_edge(tail="/c/fr/chat"),
        format_edge(head="/c/enm/catte"),
        format_edge(tail="/c/enm/catte"),
        format_edge(tail="http://example.org/c/en/cat", relation="/r/ExternalURL"),
        format_edge(),
    )
    assert result.get_accepted_rows("line", "head", "relation", "tail") == [(6, "cat", "IsA", "pet")]
    assert result.rejects == []
    assert result.counters == {"lines not within the language": 5}


def test_conceptnet_drops_senses_and_keeps_phrases_and_nested_relations(read_dump):
    result = read_dump(format_edge("/c/en/bank/n/wn/group", "/c/en/big_café/n", "/r/dbpedia/genre"))
    assert result.get_accepted_rows("head", "relation", "tail") == [("bank", "dbpedia/genre", "big_café")]


def test_conceptnet_strips_trailing_whitespace_from_names(read_dump):
    result = read_dump(format_edge("/c/en/cat ", "/c/en/pet\xa0", "/r/IsA "))
    assert result.get_accepted_rows("head", "relation", "tail") == [("cat", "IsA", "pet")]


def test_conceptnet_scales_weights_from_1_to_10_and_clips_the_rest(read_dump):
    result = read_dump(
        *(format_edge(details=f'{{"weight": {weight}}}') for weight in ("0.25", "1", "5.5", "1e1", "22.5"))
    )
    assert result.get_accepted_rows("weight", "confidence") == [(0.25, 0), (1, 0), (5.5, 0.5), (10, 1), (22.5, 1)]


@pytest.mark.parametrize(
    "details",
    [
        json.dumps({"surfaceEnd": "weight", "surfaceText": 'a "weight": 9 "', "weight": 3}),
        '{"weight":3,"dataset":"/d/x"}',
        '"{""weight"": 3.0}"',
    ],
    ids=["the word in text", "compact", "saved by a CSV writer"],
)
def test_conceptnet_extracts_the_weight_from_json(read_dump, details):
    assert read_dump(format_edge(details=details)).get_accepted_values("weight") == [3]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("/a/x\t/r/IsA\t/c/en/cat", "not 5 tab-separated fields"),
        (format_edge() + "\tmore", "not 5 tab-separated fields"),
        (format_edge(relation="IsA"), "the relation is not /r/NAME"),
        (format_edge(relation="/r/"), "the relation is not /r/NAME"),
        (format_edge(head="cat"), "an end is not /c/LANGUAGE/TERM"),
        (format_edge(tail="pet"), "an end is not /c/LANGUAGE/TERM"),
        (format_edge(tail="/c/en/"), "an end is not /c/LANGUAGE/TERM"),
        (format_edge(details='{"weight": 2.'), "the JSON is cut short"),
        (format_edge(details="{}"), "the JSON has no numeric weight"),
        (format_edge(details='{"weight": NaN}'), "the JSON has no numeric weight"),
        (format_edge(head="/c/en/caf\udce9"), "not UTF-8"),
    ],
    ids=ascii,
)
def test_conceptnet_rejects_an_invalid_line_with_its_number(read_dump, line, reason):
    result = read_dump(format_edge(), format_edge(head="/c/de/katze"), "", line, format_edge())
    assert result.rejects == [(4, reason)]
    assert result.get_accepted_values("line") == [1, 5]


@pytest.mark.parametrize("head", ["/c/en/cat", "/c/fr/chat"])
def test_conceptnet_detects_a_truncated_line_in_any_language(read_dump, head):
    with pytest.raises(EmpathflowError, match=r"dump\.csv looks truncated: it stops within line 3"):
        read_dump(format_edge(), format_edge(), format_edge(head)[:-3], end="")


@pytest.mark.parametrize("end", ["", "\r", "\n "])
@pytest.mark.parametrize("head", ["/c/en/cat", "/c/fr/chat"])
def test_conceptnet_accepts_a_complete_last_line_without_a_newline(read_dump, head, end):
    assert read_dump(format_edge(), format_edge(head), end=end).rejects == []


def test_conceptnet_raises_if_no_edge_is_in_the_language(read_dump):
    with pytest.raises(
        EmpathflowError, match=r"dump\.csv has no rows to use as ConceptNet edges within the language en"
    ):
        read_dump(format_edge(head="/c/fr/chat"))


def parse_with_reference_reader(rows):
    """Return the edges, the numbers of the invalid lines, and the count of lines in other languages."""
    accepted_edges = []
    rejected_lines = []
    foreign_count = 0
    for line_number, row in enumerate(rows, 1):
        fields = row.split("\t")
        if not row:
            continue
        if len(fields) != 5 or not fields[2].startswith("/c/") or not fields[3].startswith(("/c/", "http")):
            rejected_lines.append(line_number)
        elif (head := fields[2].split("/"))[2] == (tail := fields[3].split("/"))[2] == "en":
            accepted_edges.append((line_number, head[3], fields[1][3:], tail[3], json.loads(fields[4])["weight"]))
        else:
            foreign_count += 1
    return accepted_edges, rejected_lines, foreign_count


CONCEPTS = st.builds(
    "/c/{}/{}{}".format,
    st.sampled_from(["en", "en", "en", "enm", "e", "fr"]),
    st.text("aé_語", min_size=1, max_size=5),
    st.sampled_from(["", "/n", "/n/wn/act"]),
)
EDGES = st.builds(
    format_edge,
    CONCEPTS | st.just("cat"),
    CONCEPTS | st.sampled_from(["https://example.org/cat", ""]),
    st.sampled_from(["/r/IsA", "/r/dbpedia/genre"]),
    st.floats(0, 30).map(lambda weight: json.dumps({"dataset": "/d/x", "weight": weight})),
)
ROWS = st.one_of(EDGES, EDGES, EDGES.map("x\t{}".format), st.sampled_from(["", "x", "x\ty"]))


@given(rows=st.lists(ROWS, min_size=5, max_size=30), block_bytes=st.integers(50, 2000), end=st.sampled_from(["\n", ""]))
def test_conceptnet_matches_the_reference_reader(tmp_path_factory, rows, block_bytes, end):
    rows = [*[format_edge()] * len(rows), *rows, format_edge()]  # keeps the reject rate below one half
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        result = read_source("conceptnet", write_lines(tmp_path_factory.mktemp("dump") / "dump.csv", *rows, end=end))
    expected_edges, expected_rejected_lines, expected_foreign_count = parse_with_reference_reader(rows)
    assert result.get_accepted_rows("line", "head", "relation", "tail", "weight") == expected_edges
    assert [line for line, _ in result.rejects] == expected_rejected_lines
    assert result.counters["lines not within the language"] == expected_foreign_count
