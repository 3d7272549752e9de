"""The HTTP applications: the reply API, the chat page and the rating page."""
