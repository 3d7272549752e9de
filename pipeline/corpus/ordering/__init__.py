"""Sort keys from the order column of a corpus: turn numbers, dates and times."""
