"""Stored graphs as batches of tensors."""
