"""The fork server's preload module, which saves each command in a test from importing its libraries again.

Only libraries are loaded. A fork of a process that has used Polars or torch would hang.
"""

import os
import tempfile
from importlib import import_module

from empathflow.flows.server.connection import NO_TELEMETRY_ENVIRONMENT
from empathflow.startup import configure_garbage_collector

PRELOADED_LIBRARIES = (
    "dataframely",
    "duckdb",
    "matplotlib.figure",
    "prefect.main",
    "pyarrow.parquet",
    "rich.progress",
    "sacrebleu",
    "scipy.stats",
    "torch",
)

configure_garbage_collector()
os.environ.update(NO_TELEMETRY_ENVIRONMENT, PREFECT_HOME=tempfile.mkdtemp(dir=os.environ["EMPATHFLOW_CACHE"]))
for library in PRELOADED_LIBRARIES:
    import_module(library)
import_module("simplemma").lemmatize("dogs", "en")
