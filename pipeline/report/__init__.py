"""The HTML report of the analyses."""
