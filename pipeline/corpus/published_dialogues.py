"""Detecting published dialogues by their content, to exempt them from masking."""

import hashlib
from pathlib import Path

import polars as pl

from empathflow.pipeline.sources.catalog import SOURCE_SPECS, Source
from empathflow.pipeline.storage.checksums import compute_sha256

DIGESTS_FILE = Path(__file__).with_name("published_digests.bin")
"""The sorted and concatenated `compute_dialogue_digests` of EmpatheticDialogues and of the bundled sample."""
DIGEST_BYTES = 8
OFFICIAL_SHA256 = SOURCE_SPECS["dialogues"].default_location.partition("#sha256=")[2]


def is_official_archive(source: Source) -> bool:
    if not source.path.is_file():
        return False
    return compute_sha256(source.path) == OFFICIAL_SHA256


def find_published_ids(turns: pl.DataFrame) -> list[str]:
    """Return the IDs of the dialogues in `turns` whose digests are in `DIGESTS_FILE`."""
    content = DIGESTS_FILE.read_bytes()
    published = {content[offset : offset + DIGEST_BYTES] for offset in range(0, len(content), DIGEST_BYTES)}
    return [dialogue_id for dialogue_id, digest in compute_dialogue_digests(turns).items() if digest in published]


def compute_dialogue_digests(turns: pl.DataFrame) -> dict[str, bytes]:
    """Return a digest of each dialogue's ID, situations and texts.

    Only word characters count, because saving a copy can change quotes, escapes and whitespace.
    """
    fields = pl.col("dialogue_id", "situation", "text").fill_null("").str.replace_all(r"\W+", "")
    dialogues = (
        turns.sort("turn")
        .select("dialogue_id", content=pl.concat_str(fields, separator="\t"))
        .group_by("dialogue_id")
        .agg(pl.col("content").str.join("\n"))
    )
    return {
        dialogue_id: hashlib.blake2b(content.encode(), digest_size=DIGEST_BYTES).digest()
        for dialogue_id, content in dialogues.iter_rows()
    }
