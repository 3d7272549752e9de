"""Files on disk: locks, atomic writes, checksums, Parquet, published versions and `empathflow.toml`."""
