"""Metrics, and comparisons between runs."""
