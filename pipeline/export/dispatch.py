"""Dispatch of an export to its format's writer. Each format imports only the libraries that it needs."""

import logging
from collections.abc import Callable
from pathlib import Path

from empathflow.data_contracts.codes import SPLITS
from empathflow.pipeline.export.contents import ExportContents
from empathflow.pipeline.export.destination import stage_export
from empathflow.pipeline.export.licences import get_lexicon_warning
from empathflow.pipeline.export.request import Export, ExportFormat, ExportRequest
from empathflow.pipeline.storage.versions import TableSnapshot, open_current_snapshot

log = logging.getLogger(__name__)


def write_export(workspace: Path, request: ExportRequest) -> Export:
    """Write the export from a single version of the tables, regardless of concurrent builds, and return its summary."""
    snapshot = open_current_snapshot(workspace)
    with stage_export(workspace, request) as staged_path:
        if request.query is not None:
            from empathflow.pipeline.export.query_result import write_csv, write_parquet

            write_file = write_csv if request.format == ExportFormat.csv else write_parquet
            return Export(request.path, request.format, {"query": write_file(workspace, request.query, staged_path)})

        from empathflow.pipeline.export.data_card import write_data_card

        contents = _get_directory_writer(request.format)(snapshot, request, staged_path)
        write_data_card(snapshot, request, contents, staged_path)
    if contents.has_intensities and (warning := get_lexicon_warning(snapshot)):
        log.warning("%s An export without --intensities has no ratings.", warning)
    row_counts: dict[str, int] = {split: contents.subsets[0].row_counts[split] for split in SPLITS}
    return Export(request.path, request.format, row_counts, dict(contents.counts))


def _get_directory_writer(
    export_format: ExportFormat,
) -> Callable[[TableSnapshot, ExportRequest, Path], ExportContents]:
    if export_format == ExportFormat.chat:
        from empathflow.pipeline.export.chat import write_chat

        return write_chat
    if export_format == ExportFormat.safetensors:
        from empathflow.pipeline.export.tensors import write_tensors

        return write_tensors
    from empathflow.pipeline.export.dataset import write_dataset

    return write_dataset
