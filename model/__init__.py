"""Networks, batching, the training loop, decoding and metrics."""
