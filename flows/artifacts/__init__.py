"""The logs and artifacts that flows send to Prefect."""
