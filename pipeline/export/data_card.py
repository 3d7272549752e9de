"""The data card: an export's `README.md`, whose header also maps files to splits for `datasets`."""

import hashlib
import json
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import xxhash

from empathflow.data_contracts.codes import SPLITS
from empathflow.data_contracts.settings import flatten_mapping
from empathflow.pipeline.export import licences
from empathflow.pipeline.export.contents import HUGGING_FACE_SPLITS, ExportContents
from empathflow.pipeline.export.request import ExportFormat, ExportRequest
from empathflow.pipeline.storage.versions import TableSnapshot

CARD_SETTING_SECTIONS = ("knowledge", "samples", "vocabulary")
"""The other sections can contain paths and personal names."""


def write_data_card(
    snapshot: TableSnapshot, request: ExportRequest, contents: ExportContents, output_directory: Path
) -> None:
    template_source = Path(__file__).with_name("card.md.jinja").read_text(encoding="utf-8")
    template = jinja2.Template(
        template_source, undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    is_tensors = request.format == ExportFormat.safetensors
    settings = snapshot.manifest["settings"]
    header: dict[str, Any] = {"license": "other", "tags": ["empathflow", "dialogue", "emotion"]}
    if not is_tensors:
        header |= _build_dataset_metadata(contents, output_directory)
    card = template.render(
        header={key: json.dumps(value) for key, value in header.items()},
        is_tensors=is_tensors,
        contents=contents,
        splits=HUGGING_FACE_SPLITS,
        sources=[
            (name, publication.contribution, licences.format_license_terms(snapshot, name))
            for name, publication in licences.PUBLICATIONS.items()
        ],
        warning=licences.get_lexicon_warning(snapshot),
        has_labeller=snapshot.settings.corpus.labelled_by or ("labels" in snapshot.tables and not is_tensors),
        counts=snapshot.tables["utterances"]["counts"] | contents.counts,
        settings=flatten_mapping({section: settings[section] for section in CARD_SETTING_SECTIONS}),
        built=snapshot.manifest["built"][:10],
        release=metadata.version("empathflow"),
    )
    (output_directory / "README.md").write_text(card, encoding="utf-8")


def _build_dataset_metadata(contents: ExportContents, output_directory: Path) -> dict[str, Any]:
    """Return the header fields for `datasets`.

    They include a checksum of all files, because `datasets` keys its cache on the directory's name and this header.
    """
    checksum = xxhash.xxh3_64()
    for path in sorted(path for path in output_directory.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: checksum)
    configs = [
        {
            "config_name": subset.name,
            "description": f"{subset.summary} Checksum: {checksum.hexdigest()}",
            "default": subset is contents.subsets[0],
            "data_files": [
                {"split": HUGGING_FACE_SPLITS[name], "path": subset.get_split_path(name)}
                for name in SPLITS
                if subset.row_counts[name]
            ],
        }
        for subset in contents.subsets
    ]
    feature_schemas = [
        {"config_name": subset.name, "features": subset.features} for subset in contents.subsets if subset.features
    ]
    return {"configs": configs} | ({"dataset_info": feature_schemas} if feature_schemas else {})
