"""Cached, resumable downloads."""
