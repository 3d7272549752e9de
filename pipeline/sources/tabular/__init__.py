"""Delimited text, xlsx and Parquet files as rows of text."""
