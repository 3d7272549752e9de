"""Restricted DuckDB connections, with their resource limits."""
