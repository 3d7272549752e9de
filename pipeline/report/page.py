"""Output of the self-contained `report.html`, and of each chart as SVG and PNG files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup

from empathflow.data_contracts.codes import MODEL_LABELED
from empathflow.data_contracts.settings import flatten_mapping
from empathflow.pipeline.build.registry import DERIVED_TABLES
from empathflow.pipeline.report.charts import CHARTS
from empathflow.pipeline.report.findings import (
    CORPUS_ORIGIN_TEXT,
    describe_findings,
    get_listener_label_origin,
)
from empathflow.pipeline.storage.check_history import read_check_history
from empathflow.pipeline.storage.filesystem import write_file_atomically
from empathflow.pipeline.storage.locks import acquire_file_lock
from empathflow.pipeline.storage.parquet import scan_table
from empathflow.pipeline.storage.versions import TableSnapshot

REPORT_TABLES = (
    *(chart.name for chart in CHARTS),
    "overlap_readings",
    "mirroring",
    "moves",
    "labeller_accuracy",
    "corpus_statistics",
    "coverage",
    "uncovered_words",
)
EMOTION_TABLES = ("overlap_by_emotion", "transitions", "mirroring", "moves", "labeller_accuracy")
CONCEPT_TABLES = ("overlap_by_rank", "funnel", "intensities")


@dataclass(frozen=True)
class SavedChart:
    title: str
    sentence: str
    svg: Path
    png: Path


@dataclass(frozen=True)
class Report:
    path: Path
    findings: dict[str, str]
    charts: dict[str, SavedChart]


def list_report_tables(snapshot: TableSnapshot) -> list[str]:
    """Return the names of the tables in the report, omitting those that need missing labels or edges."""
    has_labels = scan_table(snapshot.get_path("samples")).select(pl.count("emotion")).collect().item()
    omitted_tables: set[str] = set()
    if not has_labels:
        omitted_tables.update(EMOTION_TABLES)
    if not snapshot.tables["edges"]["rows"]:
        omitted_tables.update(CONCEPT_TABLES)
    return [name for name in REPORT_TABLES if name not in omitted_tables]


def write_report(workspace: Path, snapshot: TableSnapshot) -> Report:
    tables = {name: scan_table(snapshot.get_path(name)).collect() for name in list_report_tables(snapshot)}
    if "transitions" in tables:
        tables["labels"] = scan_table(snapshot.get_path("labels")).head(1).collect()
    speaker_origin = MODEL_LABELED if snapshot.settings.corpus.labelled_by else CORPUS_ORIGIN_TEXT
    report_directory = workspace / "reports"
    chart_directory = report_directory / "charts"
    chart_directory.mkdir(parents=True, exist_ok=True)
    report = Report(report_directory / "report.html", describe_findings(tables, speaker_origin), {})
    inline_svgs = {}
    with acquire_file_lock(report_directory / ".lock"):
        for chart in CHARTS:
            svg_path = chart_directory / f"{chart.name}.svg"
            png_path = chart_directory / f"{chart.name}.png"
            if chart.name not in tables:  # files from a previous corpus would be mistaken for current ones
                svg_path.unlink(missing_ok=True)
                png_path.unlink(missing_ok=True)
                continue
            images, caption = chart.render(tables)
            _write_bytes_atomically(svg_path, images.svg.encode())
            _write_bytes_atomically(png_path, images.png)
            report.charts[chart.name] = SavedChart(chart.title, caption, svg_path, png_path)
            inline_svgs[chart.name] = Markup(images.svg[images.svg.index("<svg") :])  # matplotlib escapes the text
        page = _load_template().render(
            report=report,
            inline_svgs=inline_svgs,
            speaker_origin=speaker_origin,
            listener_origin=get_listener_label_origin(tables) if "labels" in tables else None,
            tables={name: frame.to_dicts() for name, frame in tables.items()},
            sql={name: table.sql for name, table in DERIVED_TABLES.items()},
            checks=_read_latest_checks(workspace),
            manifest=snapshot.manifest,
            settings={
                key: value
                for key, value in flatten_mapping(snapshot.manifest["settings"] | {"sources": {}}).items()
                if value not in ("", [], None)
            },
        )
        _write_bytes_atomically(report.path, page.encode())
    return report


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_value"] = _format_value
    return environment.get_template("report.html.jinja")


def _format_value(value: Any, format_spec: str) -> str:
    if format_spec == "count or mean":
        format_spec = ",.0f" if value.is_integer() else ",.2f"
    return "" if value is None else format(value, format_spec)


def _read_latest_checks(workspace: Path) -> list[dict[str, object]]:
    """Return the latest check results for a published version. Those of a failed build describe other tables."""
    published_results = read_check_history(workspace).drop_nulls("version")
    return published_results.filter(pl.col("checked_at") == pl.col("checked_at").max()).to_dicts()


def _write_bytes_atomically(path: Path, content: bytes) -> None:
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
