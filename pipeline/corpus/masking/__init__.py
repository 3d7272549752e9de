"""Masking personal data in texts and dialogue IDs."""
