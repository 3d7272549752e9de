"""MK-EDG and its baselines."""
