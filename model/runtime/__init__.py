"""Devices, precision, distributed processes and signals."""
