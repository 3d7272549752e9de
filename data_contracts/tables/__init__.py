"""The contract of each table."""
