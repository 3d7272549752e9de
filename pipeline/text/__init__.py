"""Tokenization, and the word lists of each language."""
