"""Generate the results and performance pages in docs/ from the JSON files in `results/`."""

import json
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from empathflow.model.evaluation.formats import COMPARISON_LEGEND, format_metric_cell

BENCHMARKS_DIRECTORY = Path(__file__).parent
RESULTS_DIRECTORY = BENCHMARKS_DIRECTORY / "results"
DOCS_DIRECTORY = BENCHMARKS_DIRECTORY.parent / "docs"
MK_EDG_EXPERIMENT_NAMES = ("minute", "default", "paper", "ablation", "baseline", "concepts")
SHORT_RUN_STEPS = 500


def load_results(name: str) -> Any:
    """Return the contents of `results/{name}.json`, or an empty list if it does not exist."""
    path = RESULTS_DIRECTORY / f"{name}.json"
    return json.loads(path.read_bytes()) if path.exists() else []


def load_performance_results() -> dict[str, Any]:
    """Return each benchmark's measurements by name, and `machines`. The result is empty if none has been run."""
    results = load_results("performance")
    if not results:
        return {}
    measurements = {name: result["figures"] for name, result in results.items()}
    machines = [{"benchmark": name, "machine": result["machine"]} for name, result in results.items()]
    return measurements | {"machines": machines}


def format_duration(seconds: float) -> str:
    if seconds < 0.0995:
        return f"{1000 * seconds:.2g} ms"
    if seconds < 1:
        return f"{seconds:.2f} s"
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds:.0f} s"


def render_pages() -> dict[str, str]:
    """Return the Markdown of each page that has results, by file name."""
    environment = Environment(
        loader=FileSystemLoader(BENCHMARKS_DIRECTORY),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"duration": format_duration, "commas": "{:,.0f}".format}
    environment.globals |= {
        "format_cell": lambda row, metric_name: format_metric_cell(row, metric_name, "<br>").replace("*", "\\*"),
        "legend": COMPARISON_LEGEND,
        "short_steps": SHORT_RUN_STEPS,
    }
    experiments = {name: load_results(name) for name in MK_EDG_EXPERIMENT_NAMES}
    contexts = {
        "results.md": {**experiments, "experiments": experiments},
        "dv-erg-results.md": {"quality": load_results("dv-erg"), "speed": load_results("dv-erg-speed")},
        "performance.md": load_performance_results(),
    }
    return {
        name: environment.get_template(f"{name}.jinja").render(context) for name, context in contexts.items() if context
    }


def write_pages() -> None:
    for name, text in render_pages().items():
        (DOCS_DIRECTORY / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    write_pages()
