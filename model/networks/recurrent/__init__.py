"""DV-ERG and its baselines."""
