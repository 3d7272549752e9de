"""Killed builds and full disks. `EMPATHFLOW_KILLS=100` adds the long run on the real data."""

import os
import random
import shutil
import subprocess
import time

import pytest

from empathflow import Workspace
from empathflow.pipeline.storage.checksums import compute_digest
from empathflow.pipeline.storage.versions import list_version_directories, open_current_snapshot
from tests.support.builds import SAMPLE_SOURCES, build_tables
from tests.support.commands import (
    CliProcess,
    find_workspace_processes,
    format_source_options,
    run_cli,
    wait_until,
    write_config,
)


def compute_digests(version):
    return {name: compute_digest(path) for name, path in version.paths.items()}


def kill_builds(workspace, sources, kill_count, env):
    """Kill builds that alternate between two settings, and assert that the tables always match exactly one of them."""

    def start_build(per_word):
        options = ("--force", "--set", f"knowledge.per_word={per_word}")
        (marker := workspace / "tables" / ".staging" / "old").parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        process = CliProcess("build", "-w", workspace, *options, env=env, files=[os.devnull] * 2)
        process.stdout.close()
        while marker.exists() and process.wait(0) is None:  # before this, a build has only read
            time.sleep(0.01)
        return process, time.monotonic()

    write_config(workspace, sources)
    expected_digests = {}
    for per_word in (2, 3):
        process, start_time = start_build(per_word)
        assert process.wait() == 0
        seconds = time.monotonic() - start_time
        expected_digests[per_word] = compute_digests(open_current_snapshot(workspace))

    rng = random.Random(0)
    killed_count = 0
    published_count = 0
    while killed_count < kill_count:
        version = open_current_snapshot(workspace)
        number = version.number
        per_word = version.settings.knowledge.per_word
        del version
        process, start_time = start_build(5 - per_word)
        if process.wait(seconds * (killed_count + rng.random()) / kill_count) is None:
            process.kill()
            process.wait()
        else:  # it was faster than the one that was timed, so it does not count
            assert process.wait() == 0
            seconds = 0.95 * (time.monotonic() - start_time)
            continue
        killed_count += 1
        version = open_current_snapshot(workspace)
        assert compute_digests(version) == expected_digests[version.settings.knowledge.per_word]
        assert (
            Workspace(workspace).query("select max(rank) from concepts").item() == version.settings.knowledge.per_word
        )
        assert len(list_version_directories(workspace)) <= 3
        published_count += version.number - number
    print(f"{published_count} of {kill_count} killed builds had published")
    del version
    run_cli("build", "-w", workspace, env=env)
    run_cli("check", "-w", workspace)
    assert len([path for path in (workspace / "tables").iterdir() if path.is_dir()]) == 2


@pytest.mark.long
def test_killed_build_leaves_the_old_or_the_new_tables(tmp_path, ui):
    kill_builds(tmp_path, SAMPLE_SOURCES, 2, ui.env)


@pytest.mark.skipif("EMPATHFLOW_KILLS" not in os.environ, reason="EMPATHFLOW_KILLS is not set")
def test_killed_builds_of_the_real_data_stay_consistent(tmp_path, ui, real_sources):
    kill_builds(tmp_path, real_sources, int(os.environ["EMPATHFLOW_KILLS"]), ui.env)


@pytest.mark.long
def test_server_killed_during_database_creation_restarts_and_stops_with_the_build(tmp_path, closed_port):
    with CliProcess("build", "-w", tmp_path, *format_source_options()) as build:
        wait_until((tmp_path / "prefect" / "prefect.db").exists)
        build.kill()
    for server in find_workspace_processes(tmp_path):
        server.kill()
    wait_until(lambda: not find_workspace_processes(tmp_path))
    proxy = {"http_proxy": f"http://127.0.0.1:{closed_port}", "no_proxy": "", "NO_PROXY": ""}  # which it must not use
    assert (
        "Starting the workspace's Prefect server"
        in run_cli("build", "-w", tmp_path, *format_source_options(), env=proxy, fresh=True).stderr
    )
    assert open_current_snapshot(tmp_path).number == 1
    assert not find_workspace_processes(tmp_path)


@pytest.fixture
def small_disk(tmp_path):
    if (
        not shutil.which("mount")
        or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", tmp_path]).returncode
    ):
        pytest.skip("this user cannot mount a small file system")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.long
def test_full_disk_leaves_tables_and_settings_unchanged(small_disk, ui):
    write_config(small_disk, SAMPLE_SOURCES)
    original_digests = compute_digests(build_tables(small_disk))
    settings = (small_disk / "empathflow.toml").read_text()
    rebuild = ("build", "-w", small_disk, "--force", "--set", "knowledge.per_word=2")
    for free_bytes in (0, 200_000):
        (small_disk / "filler").unlink(missing_ok=True)
        (small_disk / "filler").write_bytes(bytes(shutil.disk_usage(small_disk).free - free_bytes))
        assert "No space left" in run_cli(*rebuild, env=ui.env, fails=True).stderr
        assert compute_digests(open_current_snapshot(small_disk)) == original_digests
        assert (small_disk / "empathflow.toml").read_text() == settings
        assert not (small_disk / "tables" / ".staging").exists()
    (small_disk / "filler").unlink()
    run_cli(*rebuild, env=ui.env)
    assert open_current_snapshot(small_disk).settings.knowledge.per_word == 2
