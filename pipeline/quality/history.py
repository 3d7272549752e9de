"""Recording of check results in the history, which `query` exposes as `check_results`."""

import logging
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path

import polars as pl

from empathflow.data_contracts.check_result import CheckResult
from empathflow.data_contracts.errors import EmpathflowError
from empathflow.pipeline.storage import check_history
from empathflow.pipeline.storage.versions import list_version_directories

log = logging.getLogger(__name__)


def record_results(
    workspace: Path, results: Iterable[CheckResult], command: str, version: int | None, *, is_masked: bool = True
) -> None:
    """Append the result of every gate, and of each failed contract rule. `version` is None if nothing was published.

    Examples are omitted where no later build would clear them: those of a failed build without `is_masked`, and
    those of a `version` that has already been replaced.
    """
    shared_columns = {"checked_at": datetime.now(UTC), "command": command, "version": version}
    records = [shared_columns | asdict(result) for result in results if result.is_reportable]
    if not records:
        return
    rows = pl.DataFrame(records, check_history.CHECK_HISTORY_SCHEMA)
    try:
        with check_history.acquire_history_lock(workspace):
            keep_examples = is_masked if version is None else version == _get_current_version_number(workspace)
            check_history.append_rows(workspace, rows if keep_examples else check_history.drop_examples(rows))
    except (OSError, EmpathflowError) as error:  # a failure to record a result must not change it
        log.warning("Cannot append the check results to %s: %s", check_history.get_history_path(workspace), error)


def _get_current_version_number(workspace: Path) -> int:
    return int(list_version_directories(workspace)[-1].name)
