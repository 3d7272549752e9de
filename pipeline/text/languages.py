"""Language-specific stop words, lemmatization and word segmentation."""

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error

ENGLISH = "en"
CHINESE = "zh"
ELISION_LANGUAGES = ("ca", "fr", "it")
"""Languages that join a short word to the next word with an apostrophe."""
UNSEGMENTED_LANGUAGES = ("ja", "th")
CONTENT_WORD_PATTERN = r"^[\p{L}\p{M}]+$"
HAN_PATTERN = r"[\u3400-\u9fff\U00020000-\U0003134f]"


def validate_language(language: str) -> None:
    """Raise if `language` is unsupported or its segmenter is not installed. Call it before any slow work."""
    if language in UNSEGMENTED_LANGUAGES:
        raise EmpathflowError(
            f"corpus.language={language} is not supported: the language has no spaces between words, "
            "and word segmentation is available only for Chinese."
        )
    if language == CHINESE:
        _load_segmenter()
    load_stop_words(language)


@cache
def load_stop_words(language: str) -> tuple[str, ...]:
    """Return the stop words of `language`: the method's bundled list for English, otherwise Stopwords ISO's."""
    if language == ENGLISH:
        return tuple((Path(__file__).parent / "wordlists" / "stop.txt").read_text(encoding="utf-8").split())
    import stopwordsiso

    if language not in stopwordsiso.langs():
        raise create_unknown_name_error(
            "corpus.language", language, sorted(set(stopwordsiso.langs()) - set(UNSEGMENTED_LANGUAGES))
        )
    return tuple(sorted(stopwordsiso.stopwords(language)))


def get_lemma(word: str, language: str) -> str:
    """Return the lemma of `word`, or `word` itself if simplemma does not support `language`."""
    import simplemma
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    return simplemma.lemmatize(word, language).lower() if language in SUPPORTED_LANGUAGES else word


def insert_word_spaces(text: str) -> str:
    """Return `text` with spaces around each Chinese word."""
    split_words = _load_segmenter()
    return re.sub(f"{HAN_PATTERN}+", lambda match: f" {' '.join(split_words(match[0]))} ", text)


def _load_segmenter() -> Callable[[str], list[str]]:
    try:
        import rjieba
    except ImportError as error:
        raise EmpathflowError(
            "corpus.language=zh needs the rjieba segmenter. Install it with: pip install 'empathflow[chinese]'"
        ) from error
    return rjieba.cut
