"""Builds without Prefect: the same sequence as the build flow, with the tables computed serially."""

import shutil
from dataclasses import replace

from empathflow.cli.demo import SAMPLE_DIRECTORY, SAMPLE_FILE_NAMES
from empathflow.pipeline.build.plan import plan_build
from empathflow.pipeline.build.registry import TABLES
from empathflow.pipeline.build.sequence import BuildStages, run_build
from empathflow.pipeline.storage.config_file import load_config
from empathflow.pipeline.storage.versions import open_current_snapshot

SAMPLE_SOURCES = {name: SAMPLE_DIRECTORY / file_name for name, file_name in SAMPLE_FILE_NAMES.items()}


def copy_sample(directory):
    """Copy the bundled sample to `directory`, where a test may modify it, and return its four source paths."""
    shutil.copytree(SAMPLE_DIRECTORY, directory)
    return {name: directory / file_name for name, file_name in SAMPLE_FILE_NAMES.items()}


def load_sample_config(workspace, settings=None, **sources):
    overrides = {f"sources.{name}": str(path) for name, path in (SAMPLE_SOURCES | sources).items()}
    return load_config(workspace, overrides | (settings or {}))


def build_tables(
    workspace, settings=None, *, gated=False, accept_drift=False, map_shards=map, labeller=None, **sources
):
    """Build the bundled sample, with `sources` overriding its paths, and return the current snapshot."""
    config = load_sample_config(workspace, settings, **sources)

    def build_serially(build):
        build.map_shards = map_shards
        for name in build.stale_reasons:
            build.build_table(name)

    def run_quality_gates(build):
        if gated:
            build.run_quality_gates(accept_drift=accept_drift)

    stages = BuildStages(
        create_plan=lambda: plan_build(workspace, config),
        load_labeler=lambda _: labeller,
        build_tables=build_serially,
        run_quality_gates=run_quality_gates,
    )
    run_build(workspace, stages)
    return open_current_snapshot(workspace)


def patch_build_step(monkeypatch, tables, name, step):
    """Replace a table's step with `step(original_step, context)`, which also changes the table's code digest."""
    original = tables[name]
    patched = replace(original, step=lambda context: step(original.run_step, context))
    monkeypatch.setitem(tables, name, patched)
    monkeypatch.setitem(TABLES, name, patched)
