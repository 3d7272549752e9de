"""Redaction of source-file text from the errors and logs that Prefect stores."""
