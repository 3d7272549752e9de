"""empathflow: from raw sources to checked graph tables to an empathetic reply model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from empathflow.data_contracts.errors import EmpathflowError

if TYPE_CHECKING:
    from empathflow.workspace import Workspace, compare, load_run

__all__ = ["EmpathflowError", "Workspace", "compare", "load_run"]


def __getattr__(name: str) -> Any:
    """Import the API on first use, so that training runs where only torch and pyarrow are installed."""
    if name in __all__:
        return getattr(import_module("empathflow.workspace"), name)
    raise AttributeError(f"module 'empathflow' has no attribute '{name}'")
