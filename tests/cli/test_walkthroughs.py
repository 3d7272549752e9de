"""The shell commands of the README and the tutorial, run verbatim."""

import re
import shlex
import signal
from pathlib import Path

import httpx
import pytest

from tests.support.builds import SAMPLE_SOURCES
from tests.support.commands import CliProcess, run_cli, write_config

ROOT = Path(__file__).parents[2]


def extract_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)
    return [shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", "").splitlines()]


def test_tutorial_commands_produce_the_documented_reply(tmp_path, ui):
    for name in ("docs", "src"):
        (tmp_path / name).symlink_to(ROOT / name)
    build_output, query_output, _, reply_output = (
        " ".join(run_cli(*arguments, env=ui.env, cwd=tmp_path).stdout.split())
        for _, *arguments in extract_commands("docs/tutorial.md")
    )
    assert "16 e-mail addresses masked" in build_output
    assert "Hello. The lamp is broken" in query_output
    assert "Call me on _phone_" in query_output
    assert "wonderful to hear" in reply_output


@pytest.mark.long
def test_readme_commands_run_in_order_on_the_sample(tmp_path, ui):
    """Servers listen on a free port. `make` targets are not run, but must appear in `.ci/run`."""
    write_config(tmp_path / "workspace", SAMPLE_SOURCES)
    results = {}
    for program, name, *arguments in extract_commands("README.md"):
        if program == "make":
            assert f"make {name}" in (ROOT / ".ci" / "run").read_text()
        elif name in ("serve", "ui"):
            options = ("--port", 0, *(("--label", "readme") if name == "ui" else ()))
            with CliProcess(name, *arguments, *options, env=ui.env, cwd=tmp_path, fresh=name == "ui") as process:
                try:
                    results[name] = httpx.get(process.stdout.readline().split()[1], trust_env=False).status_code
                finally:
                    process.kill(signal.SIGINT)
        else:
            results[name] = run_cli(name, *arguments, env=ui.env, cwd=tmp_path).stdout
    assert "thunder" in results["query"]
    assert "first" in results["evaluate"]
    assert "Wrote 324 rows" in results["export"]
    assert (results["serve"], results["ui"]) == (200, 200)
