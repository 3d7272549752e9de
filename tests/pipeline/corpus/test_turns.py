"""Columns, roles, order, merging and labels."""

import json
import tomllib

import pytest

from empathflow import EmpathflowError
from empathflow.pipeline.corpus import rows as corpus_rows
from empathflow.pipeline.sources.io import decoding
from tests.support.source_files import read_source

HEADER = "dialogue_id,speaker,text"
SPEAKER = "speaker"
LISTENER = "listener"


def create_lines(*participants):
    return [HEADER, *(f"1,{person},line {number}" for number, person in enumerate(participants, 1))]


def create_chat_line(*messages, **fields):
    return json.dumps({**fields, "messages": [{"role": role, "content": content} for role, content in messages]})


@pytest.mark.parametrize(
    "header", ["Conversation ID,Author,Message", "ticket_id,from,body", "\ufeffchatId,Sender Name,Utterance"]
)
def test_columns_are_recognised_by_default_names(read_corpus, header):
    turns = read_corpus(header, "7,A,Hi", "7,B,Yes?").get_accepted_rows(
        "dialogue_id", "turn", "role", "emotion", "turn_emotion", "text"
    )
    assert turns == [("7", 1, SPEAKER, None, None, "Hi"), ("7", 2, LISTENER, None, None, "Yes?")]


def test_column_error_lists_the_columns_and_settings_that_work(read_corpus):
    lines = ["Export", "Vorgang;Wer;Nachricht", "7;A;Hi", "7;B;Ja?"]
    with pytest.raises(EmpathflowError, match="Its columns are: 'Vorgang', 'Wer', 'Nachricht'") as error:
        read_corpus(*lines)
    keys = tomllib.loads(str(error.value).split("\n\n")[1])["corpus"]
    assert read_corpus(*lines, **dict(zip(keys, ["Vorgang", "nachricht", "Wer"], strict=True))).get_accepted_values(
        "text"
    ) == [
        "Hi",
        "Ja?",
    ]


@pytest.mark.parametrize(
    ("header", "settings", "cause"),
    [
        ("dialogue,message,body", {}, r"several columns that could be the text \(message, body\)"),
        (HEADER, {"emotion_column": "Mood"}, "no column 'Mood'"),
        (HEADER, {"name_columns": ("Kunde",)}, "no column 'Kunde'"),
    ],
)
def test_column_that_is_ambiguous_or_missing_is_an_error(read_corpus, header, settings, cause):
    with pytest.raises(EmpathflowError, match=cause):
        read_corpus(header, "1,a,b", **settings)


@pytest.mark.parametrize(
    ("participants", "roles"),
    [
        (["A", "B", "C", "A"], [SPEAKER, LISTENER, LISTENER, SPEAKER]),
        (["Agent", "Customer", "supervisor"], [LISTENER, SPEAKER, LISTENER]),
        (["agent_7", "X", "Customer Support"], [LISTENER, SPEAKER, LISTENER]),
        (["Speaker 1", "Speaker 2"], [SPEAKER, LISTENER]),
        (["SYSTEM", "USER"], [LISTENER, SPEAKER]),
        (["system", "user", "agent"], [SPEAKER, LISTENER]),
        (["客服", "客户"], [LISTENER, SPEAKER]),
    ],
    ids=ascii,
)
def test_roles_follow_role_words_or_else_the_first_participant(read_corpus, participants, roles):
    assert read_corpus(*create_lines(*participants)).get_accepted_values("role") == roles


def test_roles_follow_configured_role_words(read_corpus):
    rows = create_lines("Coach", "Athlete")
    assert read_corpus(*rows).get_accepted_values("role") == [SPEAKER, LISTENER]
    assert read_corpus(*rows, listener_roles=("coach",)).get_accepted_values("role") == [LISTENER, SPEAKER]
    assert read_corpus(*rows, speaker_roles=("athlete",)).get_accepted_values("role") == [LISTENER, SPEAKER]


def test_roles_alternate_without_speakers_and_count_empty_rows(read_corpus):
    result = read_corpus("dialogue,text", "1,a", "1,", "1,c", "1,d")
    assert result.get_accepted_rows("role", "text") == [(SPEAKER, "a c"), (LISTENER, "d")]
    assert result.counters["dialogues read as two people by turns"] == 1


def test_merging_takes_the_last_non_neutral_label(read_corpus):
    rows = ["A,a,Sad", "A,b,angry", "A,c,neutral", "B,d,neutral", "B,e,", "A,f,n/a"]
    result = read_corpus(f"{HEADER},emotion,sentiment", *(f"1,{row},x" for row in rows))
    assert result.get_accepted_rows("turn", "text", "turn_emotion") == [
        (1, "a b c", "angry"),
        (2, "d e", "neutral"),
        (3, "f", None),
    ]
    assert result.get_accepted_values("emotion") == [None] * 3
    assert result.counters["rows merged into the turn before"] == 3


def test_constant_label_is_the_dialogues_unless_configured(read_corpus):
    lines = [f"{HEADER},label", "1,A,a,3.0", "1,B,b,", "2,A,c,"]
    assert read_corpus(*lines).get_accepted_rows("emotion", "turn_emotion") == [("3", None), ("3", None), (None, None)]
    assert read_corpus(*lines, turn_emotion_column="label").get_accepted_rows("emotion", "turn_emotion")[:2] == [
        (None, "3"),
        (None, None),
    ]
    assert read_corpus(*lines, emotion_column="none").get_accepted_values("emotion") == [None] * 3


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("1,A,,3,", "the text is empty"),
        (",A,x,3,", "the dialogue's id is empty"),
        ("1,,x,3,", "the speaker is empty"),
        ("1,A,x, y,3,", "6 fields instead of 5"),
        ('1,A,"x,3,', "unbalanced quotes"),
        ("1,B,b,2,", "repeats an earlier row"),
        ("1,A,x,3,test", "the dialogue is already in another split"),
        ("1,A,x,3,holdout", "the split is not train, valid or test; corpus.split_column=none ignores it"),
        (f"{HEADER},turn,split", "repeats the header"),
        (f"1,A,{'x' * 100_001},3,", "the text is longer than the limit of 100,000 characters"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_row_is_rejected_alone(read_corpus, line, reason):
    result = read_corpus(f"{HEADER},turn,split", '1,A,"a, a",1,train', '1,B,"b",2,', line, '1,A,"c\n\n""c""",4,')
    assert result.rejects == [(4, reason)]
    assert result.get_accepted_values("text") == ["a, a", "b", 'c\n\n"c"']


def test_tsv_quotes_do_not_join_rows(read_corpus):
    lines = ["dialogue\tspeaker\ttext", '1\tA\t"Go', "1\tB\tWhy?", '1\tA\taway"']
    assert read_corpus(*lines).get_accepted_values("text") == ['"Go', "Why?", 'away"']


def test_turns_over_the_limit_are_rejected(read_corpus, monkeypatch):
    monkeypatch.setattr(corpus_rows, "MAX_TURNS", 2)
    assert [line for line, _ in read_corpus(*create_lines(*"ABA")).rejects] == [4]
    with pytest.raises(EmpathflowError, match=r"3 of 5 rows.*\n.*chats\.csv, line 4: the dialogue is longer"):
        read_corpus(*create_lines(*"ABABA"))


def test_line_over_the_limit_stops_the_build(read_corpus, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_CHARACTERS", 10)
    monkeypatch.setattr(decoding, "MAX_LINE_CHARACTERS", 50)
    with pytest.raises(EmpathflowError, match=r"chats\.csv, line 3: it is longer than the limit of 50"):
        read_corpus(*create_lines("A", "B" * 99))


def test_encoding_error_names_the_line_and_the_setting(tmp_path):
    (path := tmp_path / "chats.csv").write_bytes(f"{HEADER}\n1,A,caf\xe9\n1,B,a\n1,A,th\xe9\n1,B,b\n".encode("cp1252"))
    with pytest.raises(EmpathflowError, match=r"not UTF-8 text: line 2 and 1 more.*\n.*encodings\.dialogues="):
        read_source("dialogues", path)
    assert read_source("dialogues", path, "cp1252").get_accepted_values("text") == ["caf\xe9", "a", "th\xe9", "b"]


def test_chat_reader_skips_system_and_tool_messages(read_corpus):
    parts = [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {}}]
    line = create_chat_line(
        ("system", "Be kind"), ("user", parts), ("tool", "{}"), ("assistant", "Oh"), id=7, emotion="Sad"
    )
    result = read_corpus(line, name="chats.jsonl")
    assert result.get_accepted_rows("dialogue_id", "role", "emotion", "text") == [
        ("7", SPEAKER, "sad", "Look"),
        ("7", LISTENER, "sad", "Oh"),
    ]
    assert result.counters["system and tool messages left out"] == 2


def test_chat_id_is_independent_of_the_line_number(read_corpus):
    first = create_chat_line(("user", "a"), ("assistant", "b"))
    second = create_chat_line(("user", "c"))
    single_rows = read_corpus(first, name="chats.jsonl").get_accepted_rows("dialogue_id", "text")
    combined_rows = read_corpus(second, first, first, name="chats.jsonl").get_accepted_rows("dialogue_id", "text")
    assert set(single_rows) < set(combined_rows)
    assert len(set(combined_rows)) == 5


@pytest.mark.parametrize(
    "line",
    [
        "{",
        "7",
        '{"messages": []}',
        '{"messages": [{"role": "user"}]}',
        create_chat_line(("user", "\ud83d")),
        "[" * 9999,
    ],
    ids=lambda line: line[:30],
)
def test_chat_reader_rejects_an_invalid_line_once(read_corpus, line):
    result = read_corpus(create_chat_line(("user", "a"), ("assistant", "b")), line, name="chats.jsonl")
    assert ([line for line, _ in result.rejects], result.get_accepted_values("text")) == ([2], ["a", "b"])


def test_chat_reader_reports_a_json_array(read_corpus):
    with pytest.raises(EmpathflowError, match="is one JSON array"):
        read_corpus("[", create_chat_line(("user", "a")), "]", name="chats.json")


@pytest.mark.parametrize(
    ("column", "values", "step"),
    [
        ("timestamp", [f"2024-01-01 10:0{turn // 2}" for turn in range(8)], -1),
        ("Order #", [1500] * 7 + [1200], 1),
        ("time", ["17.00", "17.05", "17.10", "17.15", "09.00", "09.05", "09.10", "09.15"], 1),
    ],
)
def test_ordering_keeps_turn_order_despite_misleading_columns(read_corpus, column, values, step):
    texts = ["a", "b", "yes", "c", "yes", "d", "e", "f"]
    rows = [f"1,{value},{'AB'[turn % 2]},{texts[turn]}" for turn, value in enumerate(values)]
    assert read_corpus(f"chat,{column},speaker,text", *rows[::step]).get_accepted_values("text") == texts


def test_direction_column_sets_the_role_and_a_blank_takes_the_authors(read_corpus):
    rows = ["1,Tom,outgoing,hi", "1,Ann,incoming,help", "1,Ann,,please", "1,Tom,,yes"]
    assert read_corpus("chat,author,direction,text", *rows).get_accepted_rows("role", "text") == [
        ("listener", "hi"),
        ("speaker", "help please"),
        ("listener", "yes"),
    ]


def test_chat_reader_reads_each_line_as_a_dialogue_despite_duplicate_ids(read_corpus):
    line = '{"session_id": "s", "id": %d, "messages": [{"role": "user", "content": "a"}]}'
    assert len(set(read_corpus(line % 1, line % 2, line % 2, name="a.jsonl").get_accepted_values("dialogue_id"))) == 3
