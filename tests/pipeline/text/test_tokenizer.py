import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from empathflow.pipeline.text.tokenizer import detokenize_text, has_tokens, tokenize_text


def tokenize_english(text):
    return pl.select(tokenize_text(pl.lit(text), "en")).item().to_list()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hello,  World!!", "hello , world ! !"),
        ("I can't, cannot and WON'T", "i can not , can not and will not"),
        ("It's fine, don't go", "it is fine , do not go"),
        ("I'm sure you're glad we've won; they'll see", "i am sure you are glad we have won ; they will see"),
        ("She'd say you shouldn't've", "she would say you should not have"),
        ("Let's feed Ann's cat", "let 's feed ann 's cat"),
        ("ain't five o'clock", "ain't five o'clock"),
        ("well.. so.....no\u2026", "well ... so ... no ..."),
        ("$3.50, 1,000 at 10:30.", "$ 3.50 , 1,000 at 10:30 ."),
        ("a well-known - 'odd' one", "a well-known - ' odd ' one"),
        ("one\ttwo\r\nthree\xa0four", "one two three four"),
        ("\uff23afe\u0301 Привет", "caf\xe9 привет"),
        ("\ufeffso\u200bft\0 \u2764\ufe0f", "soft \u2764"),
    ],
)
def test_tokenize_returns_lower_case_words_and_punctuation(text, expected):
    assert tokenize_english(text) == expected.split(" ")


@pytest.mark.parametrize("apostrophe", ["\u2019", "\u2018", "`", "\xb4", "\uff07"])
def test_tokenize_expands_contractions_with_any_apostrophe_variant(apostrophe):
    assert tokenize_english("I'd've said don't".replace("'", apostrophe)) == ["i", "would", "have", "said", "do", "not"]


@given(st.text(" \t\n\0\x1c\x85\xa0\xad\u200b\u2028\u3000\ufe0f\ufeffa.", max_size=4))
def test_has_tokens_agrees_with_tokenize(text):
    assert pl.select(has_tokens(pl.lit(text))).item() == bool(tokenize_english(text))


@given(st.text())
def test_tokenize_returns_no_empty_token_and_no_whitespace(text):
    assert all(token.split() == [token] for token in tokenize_english(text))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Oh no! Are you ok? I hope so.",
        "That is my dog's bowl, I think; look: it is red.",
        "I cannot go, I really cannot",
        "He is an american not a scot.",
        'She said "no" and "never" (twice).',
        "She said \u201cno\u201d twice.",
        "It was $3.50, or 50% off.",
        "So sad :( but fine :) now",
    ],
)
def test_detokenize_inverts_tokenize_for_standard_text(text):
    assert detokenize_text(tokenize_english(text), "en") == text
