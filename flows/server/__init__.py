"""The Prefect server, and the context of the flow runs that it starts."""
