"""Validation of a request before its flow starts. Imports no Prefect."""
