"""Loading a run, and decoding its replies."""
