"""Every person, address and number here is fictitious."""

import json

import pytest

from empathflow import EmpathflowError

IDENTIFIERS = {
    "_email_": ["jo.o'neil+x@mail.example.co.uk", "JOSÉ@EXAMPLE.COM"],
    "_url_": ["https://example.com/a?b=c@d.ef&g=5551234567", "www.example.org", "example.com/x", "bit.ly/3aB"],
    "_card_": ["4111 1111 1111 1111", "1234-5678-9012-3456", "4111111111111111", "3782 822463 10005"],
    "_phone_": [
        "8613812345670",
        *("+1 (555) 010-4477", "(555) 010-4477", "555.010.4477", "1-800-555-0199", "555-0142", "5550104477"),
        *("+44 20 7946 0958", "020 7946 0958", "06 12 34 56 78", "030/1234567", "138 0013 8000", "13800138000"),
        *("030 / 1234567", "0171 - 1234567", "(030) 12 34 56 78", "415 555 26 71"),
    ],
}
ORDINARY_TEXT = (
    "Order 1234567890 of 2024-01-05 10:30 or 01.02.2024 10:30 cost $1,299.99, 10 000 000 or 3.14159265358. "
    "Version 1.2.3, item 12345678, order no. 8613812345670, "
    "parcel 4111111111111112, 2019-2024, 100-2000 km. Thanks.It works, e.g. @ home"
)


def mask_texts(read_corpus, participants, *lines, **settings):
    """Return `lines` masked, each read as a separate dialogue between `participants`."""
    rows = [
        f'{index:03},{speaker},"{text}"'
        for index, line in enumerate(lines)
        for speaker, text in zip(participants, (line, "x"), strict=True)
    ]
    return read_corpus('"dialogue",speaker,text', *rows, **settings).get_accepted_values("text")[::2]


@pytest.mark.parametrize("template", ["Use {}.", "({}) or", "请用{}联系"], ids=ascii)
def test_masking_replaces_identifiers_and_keeps_their_context(read_corpus, template):
    raw_texts = [template.format(text) for examples in IDENTIFIERS.values() for text in examples]
    expected = [template.format(placeholder) for placeholder, examples in IDENTIFIERS.items() for _ in examples]
    assert mask_texts(read_corpus, "AB", *raw_texts) == expected


def test_masking_keeps_dates_prices_and_other_numbers(read_corpus):
    assert mask_texts(read_corpus, "AB", ORDINARY_TEXT) == [ORDINARY_TEXT]


def test_masking_replaces_names_and_keeps_homographs(read_corpus):
    cases = {
        "I am José Price, or JOSE, or josé price.": "I am _name_, or _name_, or _name_.",
        "Is Will there? It's Will's case, Mr. Price.": "Is _name_ there? It's _name_'s case, Mr. _name_.",
        "thanks will!": "thanks _name_!",
        "Will, help": "_name_, help",
        "Will you ask an agent? I will pay the price.": "Will you ask an agent? I will pay the price.",
        "Joseph is willing": "Joseph is willing",
    }
    assert mask_texts(read_corpus, ["José Price", "Agent Will"], *cases) == list(cases.values())


def test_masking_replaces_a_capitalized_name_from_another_dialogue(read_corpus):
    text = "Priya said so. I told Priya in May. May I?"
    result = read_corpus("dialogue,speaker,text", "1,Priya,a", "1,May,b", f"2,customer,{text}")
    assert result.get_accepted_values("text")[-1] == "_name_ said so. I told _name_ in May. May I?"


def test_masking_replaces_a_number_after_a_comma(read_corpus):
    assert mask_texts(read_corpus, "AB", "4111111111111111,4012888888881881 or 7,4155552671") == [
        "_card_,_card_ or 7,_phone_"
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["role,Customer,Assignee", "customer,Priya Sharma,Dmitri", "agent,Priya Sharma,Dmitri"],
        ["sender,from_name", "customer,Priya Sharma", "agent,Dmitri"],
        ["role", "Priya", "Dmitri"],
    ],
)
def test_masking_finds_names_in_any_participant_column(read_corpus, lines):
    rows = (
        f"{participants},{rest}"
        for participants, rest in zip(lines, ["chat,text", *["1,Hi Priya! Dmitri"] * 2], strict=True)
    )
    assert read_corpus(*rows).get_accepted_values("text") == ["Hi _name_! _name_"] * 2


def test_masking_includes_a_participant_who_sent_only_an_attachment(read_corpus):
    assert (
        read_corpus("chat,speaker,text", "1,Priya,", "1,Bob,we saw it priya", "1,Ann,ok")
        .get_accepted_values("text")[0]
        .endswith("_name_")
    )


def test_masking_keeps_mailboxes_teams_and_titles_and_warns_of_no_names(read_corpus, caplog):
    text = "Hello, my orders need more info. Meine Frau ist Kunde der web success"
    for participants in (
        ["hello@shop.com", "orders@shop.com"],
        ["Kunde", "Frau"],
        ["Web Visitor 12", "Customer Success"],
    ):
        assert mask_texts(read_corpus, participants, text) == [text]
    assert "No column holds the participants' names" in caplog.text


def test_masking_finds_names_in_json_objects_and_messages(read_corpus):
    messages = [{"role": "user", "nick": "Olga", "content": "olga priya"}, {"role": "bot", "content": "dmitri and bot"}]
    line = json.dumps({"customer": {"name": "Priya"}, "participants": ["Dmitri"], "messages": messages})
    assert read_corpus(line, name="a.jsonl", name_columns=("nick",)).get_accepted_values("text") == [
        "_name_",
        "_name_ and bot",
    ]
    with pytest.raises(EmpathflowError, match=r"no key 'nik', which corpus\.name_columns specifies"):
        read_corpus(line, name="a.jsonl", name_columns=("nik",))


def test_masking_replaces_chinese_names_and_keeps_role_labels(read_corpus):
    assert mask_texts(read_corpus, ["王小明", "其他"], "王小明说其他的给小明", language="zh") == [
        "_name_说其他的给_name_"
    ]


def test_masking_can_exempt_a_word_or_be_disabled(read_corpus):
    assert mask_texts(read_corpus, ["Acme", "Priya"], "Acme Priya", unmasked_words=("ACME",)) == ["Acme _name_"]
    assert mask_texts(read_corpus, ["Acme", "Priya"], "Priya a@example.com", mask=False) == ["Priya a@example.com"]


def test_masking_leaves_no_identifier_in_rows_or_logs_and_reports_counts(read_corpus, caplog):
    caplog.set_level("INFO")
    result = read_corpus(
        "dialogue,role,customer name,situation,text",
        "+15550104477,customer,Priya Raman,Priya is upset,Mail priya@example.com",
        "+15550104477,agent,Priya Raman,Priya is upset,Yes Ms Raman",
        "2,customer,Zed Quill,,Call 555-0142, now",
    )
    assert result.get_accepted_rows("situation", "text") == [
        ("_name_ is upset", "Mail _email_"),
        ("_name_ is upset", "Yes Ms _name_"),
    ]
    assert result.frame["raw"].drop_nulls().to_list() == ["0,xxxxxxxx,xxx xxxxx,,xxxx 000-0000, xxx"]
    stored = json.dumps(result.frame.to_dicts()).lower() + caplog.text.lower()
    assert [secret for secret in ("priya", "raman", "quill", "5550104477", "0142") if secret in stored] == []
    counter_texts = ("names masked", "e-mail addresses masked", "dialogue ids replaced by a hash")
    assert [result.counters[counter_text] for counter_text in counter_texts] == [2, 1, 1]


def test_column_error_masks_the_first_row_of_a_file_without_a_header(read_corpus):
    with pytest.raises(EmpathflowError, match="'Mail _email_'") as error:
        read_corpus("1,customer,Mail priya@example.com")
    assert error.value.__cause__ is None


def test_masking_keeps_a_uuid_as_the_dialogue_id(read_corpus):
    uuid = "12345678-1234-4123-8123-123456789012"
    assert read_corpus("dialogue,speaker,text", f"{uuid},A,x").get_accepted_values("dialogue_id") == [uuid]
