"""Reader of the block list, for the `blocked_words` table."""

import polars as pl

from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.sources.catalog import Source
from empathflow.pipeline.sources.io.lines import LineReader
from empathflow.pipeline.text.tokenizer import normalize_text


def read_blocked_words(source: Source) -> pl.DataFrame:
    """Return the unique normalized words of a list with one word per line and `#` comments. The list may be empty."""
    file = source.file
    word = normalize_text(pl.col("raw")).str.replace("#.*", "").str.strip_chars(' \t,;"')
    rows = LineReader(file).read_lines().with_columns(word=word).filter(pl.col("word") != "")
    # An invalid line is an error and not a reject, because skipping it would leave a word unblocked.
    if (invalid := rows.filter(~pl.col("word").str.contains(r"^\w+(['-]\w+)*$"))).height:
        raise EmpathflowError(
            f"{file}, line {invalid['line'][0]:,}: {invalid['raw'][0][:100]!r} is not one word.\n"
            "A block list is UTF-8 text with one word on each line."
        )
    return rows.unique("word", keep="first", maintain_order=True)
