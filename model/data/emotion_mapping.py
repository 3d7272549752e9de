"""DV-ERG's mapping from a question's emotion to its candidate response emotions, and the file that stores it."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from empathflow.data_contracts.errors import EmpathflowError, create_unknown_name_error
from empathflow.pipeline.storage.filesystem import write_file_atomically

log = logging.getLogger(__name__)

EmotionMapping = dict[str, list[str]]
EMOTION_MAPPING_FILE = "emotion_mapping.txt"
DEFAULT_PAIR_COVERAGE = 0.8
"""The fraction of an emotion's training pairs that its default candidates cover, most frequent first."""
MAPPING_FILE_HEADER = """\
# Each line has a question's emotion, then dv-erg's candidate response emotions. Training drops all other pairs.
# You can edit this file: it is never overwritten, and applies to new runs. Delete it to regenerate it from the training
# split, whose emotions may be model-labelled.
"""
_TOKEN_PATTERN = re.compile(r'"((?:[^"]|"")*)"|#.*|([:=→]|-*>)|((?:[^",;:=#\t→>-]|-(?!-*>))+)')


def build_default_mapping(transitions: Iterable[tuple[str, str, int]], emotions: Sequence[str]) -> EmotionMapping:
    """Return the mapping for (question, response, count) `transitions`. An emotion with no question maps to itself."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for question, response, count in sorted(transitions):
        counts[question][response] = count
    mapping: EmotionMapping = {}
    for emotion in emotions:
        mapping[emotion] = [] if counts[emotion] else [emotion]
        covered_count = 0
        for response, count in counts[emotion].most_common():
            if covered_count < DEFAULT_PAIR_COVERAGE * counts[emotion].total():
                mapping[emotion].append(response)
                covered_count += count
    for emotion in emotions:
        if not any(emotion in candidates for candidates in mapping.values()):  # every emotion must be requestable
            mapping[max(emotions, key=lambda question: counts[question][emotion])].append(emotion)
    return mapping


def write_mapping(path: Path, mapping: EmotionMapping) -> None:
    lines = []
    for emotion, candidates in mapping.items():
        candidate_names = ", ".join(_quote_emotion_name(candidate) for candidate in candidates)
        lines.append(f"{_quote_emotion_name(emotion)}: {candidate_names}\n")
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text(MAPPING_FILE_HEADER + "".join(lines), encoding="utf-8")
    log.info("Wrote %s. Edit it to change dv-erg's response emotions", path)


def read_mapping(path: Path, emotions: Sequence[str]) -> EmotionMapping:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise EmpathflowError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    mapping: EmotionMapping = {}
    for line_number, line in enumerate(lines, 1):
        try:
            questions, candidates = _parse_mapping_line(line, emotions)
        except EmpathflowError as error:
            raise EmpathflowError(f"{path}, line {line_number}: {error}") from error
        for question in questions:
            mapping[question] = list(dict.fromkeys([*mapping.get(question, []), *candidates]))
    if missing_emotions := [emotion for emotion in emotions if emotion not in mapping]:
        raise EmpathflowError(
            f"{path} has no line for {', '.join(missing_emotions[:10])}. "
            f"Add one such as `{missing_emotions[0]}: {missing_emotions[0]}`, or delete the file to regenerate it."
        )
    return mapping


def _parse_mapping_line(line: str, emotions: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names before and after the colon. With no colon, as in a CSV row, split after the first name."""
    sides: list[list[str]] = [[]]
    for quoted_name, separator, unquoted_name in _TOKEN_PATTERN.findall(line):
        if separator:
            sides.append([])
        elif name := (quoted_name.replace('""', '"') or unquoted_name).strip().lower():
            if name not in emotions:
                raise create_unknown_name_error("emotion", name, emotions)
            sides[-1].append(name)
    if len(sides) == 1:
        sides = [sides[0][:1], sides[0][1:]]
    if any(sides) and (len(sides) > 2 or not all(sides)):
        raise EmpathflowError("Give an emotion, a colon and its candidates, as in `sad: caring, hopeful`.")
    return sides[0], sides[1]


def _quote_emotion_name(name: str) -> str:
    return name if re.fullmatch(r"[\w -]+", name) else '"{}"'.format(name.replace('"', '""'))
