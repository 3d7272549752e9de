"""Prefect flows and deployments, and the server that records their runs."""
