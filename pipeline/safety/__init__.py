"""The crisis check that comes before every reply to a person."""
