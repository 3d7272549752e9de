"""Emotion labels, word classes and topics."""
