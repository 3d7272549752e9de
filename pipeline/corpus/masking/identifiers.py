"""Masking identifiers that match a pattern: e-mail addresses, URLs, and card and phone numbers."""

import re
from collections import Counter

import regex

COUNTER_KEY_BY_KIND = {
    "email": "masked_emails",
    "url": "masked_urls",
    "card": "masked_cards",
    "phone": "masked_phones",
    "name": "masked_names",
}
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}"
"""Scripts in which no space separates a word from an address or a name."""
_ADDRESS_PREFILTER = "@|\uff20|://|\\w\\.[A-Za-z]{2}"
_NUMBER_PREFILTER = r"\d(?:\W{0,3}\d){6}"
IDENTIFIER_PREFILTER = f"{_ADDRESS_PREFILTER}|{_NUMBER_PREFILTER}"
"""Selects candidate texts in Polars, which skips the others many times faster than Python."""
_SEARCH_ADDRESS_PREFILTER = re.compile(_ADDRESS_PREFILTER).search
_SEARCH_NUMBER_PREFILTER = re.compile(_NUMBER_PREFILTER).search

_REGEX_FLAGS = regex.VERBOSE | regex.IGNORECASE | regex.V1
_LETTER = rf"[\w--{UNSPACED_SCRIPTS}]"
_URL_CHARACTER = rf"""[^\s<>"\u3000-\u303f\uff00-\uffef{UNSPACED_SCRIPTS}]"""
_ADDRESS_PATTERN = regex.compile(
    rf"""
    (?P<email> (?<![{_LETTER}.+%-]) {_LETTER} [{_LETTER}.+%'-]{{0,99}}+ [@\uff20]
        (?:[{_LETTER}-]{{1,63}}\.){{1,9}} {_LETTER}{{2,63}} )
    | (?P<url> (?<![{_LETTER}.@-])
        (?: (?:https?|ftp):// | www\.
        | (?:[a-z0-9-]{{1,63}}+\.){{1,9}}
            (?: (?:com|org|net|edu|gov|io|info|biz|cn|co\.[a-z]{{2}})(?![a-z0-9-]) | [a-z]{{2,3}}(?=/\w) ) (?![a-z])
        ) (?:{_URL_CHARACTER}* [{_URL_CHARACTER}--[.,;:!?')\]]])? )
    """,
    _REGEX_FLAGS,
)
_DIGIT_SEPARATOR = r"[\p{Zs}\p{Pd}.]"
_REFERENCE_PREFIX = r"(?:order|invoice|ticket|tracking|reference)(?:\W{1,3}(?:number|no|id|is)){0,2}\W{0,3}"
_SEARCH_REFERENCE_PREFIX = re.compile(f"{_REFERENCE_PREFIX}$", re.IGNORECASE).search
_NUMBER_PATTERN = regex.compile(
    rf"""
    (?=[\d+(]) (?<![\d$€£]|\d[.:]|\d[a-f]{{1,9}})
    (?: (?P<kept> \d{{10,12}} (?<={_REFERENCE_PREFIX}\d{{10,12}})
        | \d\d[./-]\d\d[./-](?:19|20)\d\d | (?:19|20)\d\d[./-]\d\d[./-]\d\d
        | \d{{1,3}}(?:{_DIGIT_SEPARATOR}000){{2,}} | 000\d+ )
    | (?P<card> \d{{4}} (?:{_DIGIT_SEPARATOR}{{1,3}}\d{{4}}){{3}} (?:{_DIGIT_SEPARATOR}\d{{3}}(?!\d|\W\d))?
        | \d{{4}} {_DIGIT_SEPARATOR} \d{{6}} {_DIGIT_SEPARATOR} \d{{4,5}} )
    | (?P<phone> (?:\(\+\d{{1,3}}\)|\+\d) (?:[(){_DIGIT_SEPARATOR}]{{0,3}}\d){{6,14}}
        | (?:1{_DIGIT_SEPARATOR}?)? \(\d{{2,5}}\) {_DIGIT_SEPARATOR}? \d{{3,5}} {_DIGIT_SEPARATOR}? \d{{3,4}}
        | (?:1{_DIGIT_SEPARATOR})? \d{{3}} {_DIGIT_SEPARATOR}{{1,3}} \d{{3,4}} {_DIGIT_SEPARATOR}{{1,3}} \d{{3,4}}
        | \d{{3}} {_DIGIT_SEPARATOR} \d{{3}} {_DIGIT_SEPARATOR} \d\d {_DIGIT_SEPARATOR} \d\d
        | (?:0\d | \(0\d{{1,4}}\) | 0\d{{2,4}}\s?[/\p{{Pd}}]\s?(?=\d{{5}})) (?:[/{_DIGIT_SEPARATOR}]?\d){{7,12}}
        | \d{{3}}\p{{Pd}}\d{{4}}(?<!00) | \d{{3}}{_DIGIT_SEPARATOR}\d{{7}}
        | \d{{5}}{_DIGIT_SEPARATOR}\d{{5}} | \d{{10,12}} )
    | (?P<digits> \d{{13,19}} )
    ) (?!\d|[a-f]{{1,9}}\d)
    """,
    _REGEX_FLAGS,
)


def format_placeholder(kind: str) -> str:
    """Return the placeholder for `kind`. It is one token and not a content word, so it gets no concepts."""
    return f"_{kind}_"


def mask_identifiers(text: str, counts: Counter[str] | None = None) -> str:
    """Return `text` with each identifier replaced by a placeholder, and count them by kind in `counts`."""

    def replace_match(match: regex.Match[str]) -> str:
        kind = _classify_long_number(match) if match.lastgroup == "digits" else match.lastgroup
        if kind not in COUNTER_KEY_BY_KIND:
            return str(match[0])
        if counts is not None:
            counts[kind] += 1
        return format_placeholder(kind)

    # Both patterns are slow on text that does not match, so a prefilter runs first.
    text = " ".join(
        _ADDRESS_PATTERN.sub(replace_match, word) if _SEARCH_ADDRESS_PREFILTER(word) else word
        for word in text.split(" ")
    )
    first_number = _SEARCH_NUMBER_PREFILTER(text)
    return str(_NUMBER_PATTERN.sub(replace_match, text, pos=max(first_number.start() - 2, 0))) if first_number else text


def _classify_long_number(match: regex.Match[str]) -> str | None:
    """Return "card", "phone" or None for a run of digits. A phone number has up to 15, with its country code."""
    if _has_valid_luhn_checksum(match[0]):
        return "card"
    preceding_text = match.string[max(match.start() - 50, 0) : match.start()]
    return "phone" if len(match[0]) <= 15 and not _SEARCH_REFERENCE_PREFIX(preceding_text) else None


def _has_valid_luhn_checksum(digits: str) -> bool:
    """Return whether `digits` pass the card number checksum, which 90% of other numbers fail."""
    products = (int(digit) * (1 + index % 2) for index, digit in enumerate(reversed(digits)))
    return sum(product // 10 + product % 10 for product in products) % 10 == 0
