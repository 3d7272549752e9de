"""A run's directory: its record, settings, tables and checkpoints."""
