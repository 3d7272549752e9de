"""The table registry, and planning and executing builds."""
