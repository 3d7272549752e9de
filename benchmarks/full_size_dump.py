"""Pad a subset of ConceptNet to the size of the 5.7.0 dump, for timing and memory runs.

    python benchmarks/full_size_dump.py SUBSET.csv.gz OUT.csv.gz [--scale 1.0]

At scale 1 the file has the release's 34,074,917 lines, 3,423,004 of them English to English.
Every padding edge has a synthetic word or a non-English term at one end, so the concepts
ranked for real words must be identical to those from the subset alone.
"""

import argparse
import gzip
import random
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

LINE_COUNT = 34_074_917
ENGLISH_LINE_COUNT = 3_423_004
RELATIONS = ("DerivedFrom", "ExternalURL", "FormOf", "IsA", "RelatedTo", "RelatedTo", "Synonym")
LANGUAGES = ("de", "en", "enm", "es", "fi", "fr", "it", "ja", "la", "ru")
SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def generate_synthetic_word(number: int) -> str:
    """Return a word that is in no language. Consecutive values of `number` share a prefix, as in a sorted dump."""
    return "zq" + "".join(SYLLABLES[number // 70**exponent % 70] for exponent in (3, 2, 1, 0))


def format_assertion_line(relation: str, start: str, end: str, weight: float) -> str:
    return (
        f"/a/[/r/{relation}/,{start}/,{end}/]\t/r/{relation}\t{start}\t{end}\t"
        '{"dataset": "/d/wiktionary/en", "license": "cc:by-sa/4.0", "sources": [{"contributor": '
        f'"/s/resource/wiktionary/en", "process": "/s/process/wikiparsec/2"}}], "weight": {weight}}}\n'
    )


def generate_padding_lines(english_count: int, foreign_count: int, words: list[str]) -> Iterator[str]:
    rng = random.Random(0)
    for index in range(english_count):
        head = f"/c/en/{generate_synthetic_word(index // 3)}/n"
        tail = f"/c/en/{rng.choice(words) if index % 3 else generate_synthetic_word(index)}"
        relation = "RelatedTo" if index * 2 < english_count else "FormOf"
        yield format_assertion_line(relation, head, tail, 2.0 if index % 9 == 0 else 1.0)
    for index in range(foreign_count):
        block = index * len(RELATIONS) * len(LANGUAGES) // foreign_count
        relation = RELATIONS[block // len(LANGUAGES)]
        language = LANGUAGES[block % len(LANGUAGES)]
        term = generate_synthetic_word(index // 2)
        head = f"/c/en/{words[index // 16 % len(words)]}" if language == "en" else f"/c/{language}/{term}/n"
        if relation == "ExternalURL":
            tail = f"http://{language}.wiktionary.org/wiki/{term}"
        else:
            tail = f"/c/{'fr' if language == 'en' or index % 2 else 'en'}/{rng.choice(words)}"
        yield format_assertion_line(relation, head, tail, 2.0 if index % 7 == 0 else 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subset", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--scale", type=float, default=1.0, help="size relative to the release")
    args = parser.parse_args()

    with gzip.open(args.subset, "rt", encoding="utf-8", newline="\n") as subset:
        subset_lines = subset.readlines()
    endpoints = [row.split("\t")[2:4] for row in subset_lines]
    english_endpoints = [pair for pair in endpoints if all(uri.startswith("/c/en/") for uri in pair)]
    words = sorted({tail.split("/")[3] for _, tail in english_endpoints})
    english_count = max(0, round(ENGLISH_LINE_COUNT * args.scale) - len(english_endpoints))
    foreign_count = max(0, round(LINE_COUNT * args.scale) - len(subset_lines) - english_count)

    padding_lines = generate_padding_lines(english_count, foreign_count, words)
    with (
        args.out.open("wb") as output_file,
        subprocess.Popen(["gzip", "-n"], stdin=subprocess.PIPE, stdout=output_file) as gzip_process,
    ):
        assert gzip_process.stdin is not None
        gzip_process.stdin.write("".join(subset_lines).encode())
        while chunk := "".join(islice(padding_lines, 10_000)):
            gzip_process.stdin.write(chunk.encode())
    line_count = len(subset_lines) + english_count + foreign_count
    print(f"{args.out}: {line_count:,} lines, {len(english_endpoints) + english_count:,} English")


if __name__ == "__main__":
    main()
