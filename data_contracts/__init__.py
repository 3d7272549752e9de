"""Table contracts, settings and error types. This package imports no other part of empathflow."""
