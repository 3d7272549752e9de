"""The pattern of text that a spreadsheet would evaluate as a formula. CSV writers prefix it with an apostrophe."""

FORMULA_PATTERN = r"(?s)^\s*[=+@-]."
"""Has the same semantics in `re` and Polars. A lone sign does not match, since a spreadsheet treats it as text."""
