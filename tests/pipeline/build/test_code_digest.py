import ast
import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from empathflow.pipeline.build.code_digest import (
    PACKAGE_DIRECTORY,
    compute_code_digest,
    find_transitive_imports,
    list_step_modules,
)
from empathflow.pipeline.build.declaration import TableSpec
from empathflow.pipeline.build.registry import TABLES

PRINT_DIGESTS_SCRIPT = """
import json, sys
from empathflow.pipeline.build import code_digest, registry
assert str(code_digest.PACKAGE_DIRECTORY).startswith(sys.argv[1])
print(json.dumps({name: code_digest.compute_code_digest(table) for name, table in registry.TABLES.items()}))
assert not {"polars", "duckdb", "pyarrow", "numpy"} & sys.modules.keys()
"""


@pytest.fixture
def installed_package(tmp_path):
    """A copy of the package with the layout of a wheel, which has no symbolic links."""
    ignore = shutil.ignore_patterns("__pycache__", "examples", "sample")
    return shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "empathflow", ignore=ignore)


def find_changed_tables(package_directory):
    """Return the tables whose code digest in `package_directory` differs from that in this process."""
    root = package_directory.parent
    command = [sys.executable, "-c", PRINT_DIGESTS_SCRIPT, root]
    digests = json.loads(subprocess.check_output(command, cwd=root, env=os.environ | {"PYTHONPATH": str(root)}))
    return {name for name, table in TABLES.items() if digests[name] != compute_code_digest(table)}


def replace_text(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), encoding="utf-8")


def test_code_digest_ignores_the_location_and_line_endings(installed_package):
    for path in installed_package.rglob("*"):
        if path.suffix in (".py", ".sql", ".txt"):
            path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    assert find_changed_tables(installed_package) == set()


@pytest.mark.parametrize(
    ("relative_path", "expected_changed", "expected_unchanged"),
    [
        ("pipeline/graphs/concepts.py", {"concepts", "candidates"}, {"edges", "utterances", "lengths"}),
        ("pipeline/text/tokenizer.py", {"utterances"}, set()),
        ("pipeline/text/wordlists/stop.txt", {"utterances", "concepts", "graphs", "shared_words"}, set()),
        ("pipeline/corpus/published_digests.bin", {"utterances"}, {"edges", "lengths"}),
        ("pipeline/analyses/sql/lengths.sql", {"lengths"}, TABLES.keys() - {"lengths"}),
        ("data_contracts/tables/graphs.py", {"graphs", "situation_graphs"}, {"edges", "utterances"}),
        ("pipeline/export/dataset.py", set(), set(TABLES)),
    ],
)
def test_code_digest_follows_an_edited_file(installed_package, relative_path, expected_changed, expected_unchanged):
    assert (installed_package / relative_path).exists()
    with (installed_package / relative_path).open("ab") as file:
        file.write(b"\n# edited\n")
    changed_tables = find_changed_tables(installed_package)
    assert expected_changed <= changed_tables
    assert not expected_unchanged & changed_tables


def test_code_digest_covers_only_the_tables_own_adapter(installed_package):
    replace_text(installed_package / "pipeline/build/steps.py", "context.settings.vocabulary.min_count", "2")
    assert find_changed_tables(installed_package) == {"vocabulary"}


def test_code_digest_covers_the_order_of_positional_inputs():
    table = TableSpec("topics", "labels.topics:make_topics", ("utterances", "vocabulary"))
    assert compute_code_digest(table) != compute_code_digest(replace(table, inputs=table.inputs[::-1]))


def test_import_scan_finds_every_import_that_the_parser_finds():
    roots = [name for table in TABLES.values() for name in (*list_step_modules(table), table.contract_module_name)]
    for module_name in find_transitive_imports(roots):
        expected_names = set()
        for node in ast.walk(ast.parse(Path(find_spec(module_name).origin).read_bytes())):
            if isinstance(node, ast.Import):
                expected_names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module_name} has a relative import, which the scan does not follow"
                expected_names.add(node.module)
                if node.module.startswith("empathflow") and find_spec(node.module).submodule_search_locations:
                    submodule_names = [f"{node.module}.{alias.name}" for alias in node.names]
                    expected_names |= {name for name in submodule_names if find_spec(name)}
        project_names = {name for name in expected_names if name.startswith("empathflow")}
        project_names -= {name for name in project_names if name.startswith("empathflow.pipeline.build")}
        assert project_names <= find_transitive_imports([module_name]), module_name
