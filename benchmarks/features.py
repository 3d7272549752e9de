"""The benchmarked features, and how each interface invokes them. `{out}` is a new path, and `{name}` a new name."""

from typing import Any, NamedTuple

SMALL_NETWORK_OVERRIDES = {
    "network.width": 32,
    "network.head_width": 8,
    "network.feed_forward": 64,
    "train.max_steps": 60,
}
"""A small network, so that the timings show the overhead around it."""
RUN_NAME = "CLI-1"  # created by the "Train" feature through the CLI
LABELER_RUN_NAME = "CLI-2-cnn"  # created by the "Sweep one cnn" feature through the CLI
HISTORY_COUNT = 1000
SMALL_QUERY = "from utterances limit 5"
LARGE_QUERY = "from samples"


class Feature(NamedTuple):
    title: str
    cli_arguments: str = ""
    python_expression: str = ""  # can use `workspace`, its loaded `run`, `histories`, and `turns` (the first history)
    ui_deployment: tuple[str, dict[str, Any]] | None = None
    duckdb_copy_arguments: tuple[str, ...] = ()  # the DuckDB baseline: an output format, then the queries to copy
    is_repeatable: bool = True
    is_slow: bool = False  # takes many minutes on a large corpus, where only the command line is timed


FEATURES = (
    Feature("Build", "build --force", "workspace.build(force=True)", ("build", {"force": True}), is_repeatable=False),
    Feature("Build, with nothing to do", "build", "workspace.build()", ("build", {})),
    Feature("Tables", "tables", "workspace.tables()"),
    Feature("Check", "check", "workspace.check()", ("check", {})),
    Feature(
        "Query, 5 rows",
        f"query '{SMALL_QUERY}'",
        f"workspace.query('{SMALL_QUERY}')",
        duckdb_copy_arguments=("csv", SMALL_QUERY),
    ),
    Feature(
        "Query, all samples",
        f"query '{LARGE_QUERY}' --format json",
        f"workspace.query('{LARGE_QUERY}')",
        duckdb_copy_arguments=("json", LARGE_QUERY),
    ),
    Feature("Explain", "explain {turns}", "workspace.explain(turns)"),
    Feature(
        "Export a dataset",
        "export {out}",
        "workspace.export(out)",
        duckdb_copy_arguments=("parquet", "from graphs", LARGE_QUERY, "from utterances"),
    ),
    Feature(
        "Export chats",
        "export {out} --format chat",
        "workspace.export(out, 'chat')",
        duckdb_copy_arguments=("json", "from utterances"),
    ),
    Feature(
        "Export tensors",
        "export {out} --format safetensors",
        "workspace.export(out, 'safetensors')",
        duckdb_copy_arguments=("parquet", "from graphs"),
    ),
    Feature(
        "Export graphs as CSV",
        "export {out} --format csv --query 'from graphs'",
        "workspace.export(out, 'csv', query='from graphs')",
        duckdb_copy_arguments=("csv", "from graphs"),
    ),
    Feature("A pass of the dataloader", python_expression="sum(1 for _ in workspace.dataloader('train'))"),
    Feature(
        "Train", "train --name {name}", "workspace.train(name)", ("train", {"name": "{name}"}), is_repeatable=False
    ),
    Feature(
        "Sweep one cnn",
        "sweep train.model cnn --name {name}",
        "workspace.sweep('train.model', ['cnn'], name=name)",
        ("sweep", {"setting": "train.model", "values": "cnn", "name": "{name}"}),
        is_repeatable=False,
    ),
    Feature(
        "Evaluate",
        f"evaluate {RUN_NAME}",
        "compare([workspace.evaluate(run)])",
        ("evaluate", {"run": RUN_NAME}),
        is_slow=True,
    ),
    Feature("Reply", f"reply {RUN_NAME} {{turns}}", "run.reply(turns)"),
    Feature(f"{HISTORY_COUNT:,} replies", f"reply {RUN_NAME} --input {{histories}}", "run.replies(histories)"),
    Feature("Analyze, and label the turns", f"analyze --labeller {LABELER_RUN_NAME}", is_repeatable=False),
    Feature(
        "Analyze",
        f"analyze --force --labeller {LABELER_RUN_NAME}",
        f"workspace.analyze(labeller='{LABELER_RUN_NAME}', force=True)",
        ("analyze", {"labeller": LABELER_RUN_NAME, "force": True}),
    ),
    Feature(
        "New study",
        f"rate new {{name}} {RUN_NAME} --dialogues 10",
        f"workspace.new_study(name, ['{RUN_NAME}'], dialogues=10)",
        is_repeatable=False,
    ),
)
