import shutil
from pathlib import Path

import pytest

from empathflow import Workspace

FORMAT_1_DIRECTORY = Path(__file__).parents[2] / "stored" / "format-1"


@pytest.fixture(params=["current-format", "format-1"])
def workspace(request, sample_snapshot, tmp_path):
    """A copy of the sample's tables, in each stored format."""
    tables_directory = (
        FORMAT_1_DIRECTORY / "tables" if request.param == "format-1" else sample_snapshot.directory.parent
    )
    shutil.copytree(tables_directory, tmp_path / "workspace" / "tables")
    return Workspace(tmp_path / "workspace")
