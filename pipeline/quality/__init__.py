"""Validation of tables against their contracts and the quality gates, and the recording of the results."""
