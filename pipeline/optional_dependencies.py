"""Checks for dependencies that are not installed on every Python version."""

from importlib.util import find_spec

from empathflow.data_contracts.errors import EmpathflowError

TRAINED_VECTORS_FEATURE = "sources.vectors=train"
TOPICS_FEATURE = "The topics table, which ta-s2s trains on,"


def require_gensim(feature: str) -> None:
    """Raise an error that names `feature` if gensim is not installed."""
    if find_spec("gensim") is None:
        raise EmpathflowError(
            f"{feature} needs gensim, which is not installed: it has no wheel for Python 3.14 or later. "
            "Install empathflow on Python 3.11 to 3.13 to use it."
        )
