"""Rules for the source of `model/` and its users."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from empathflow.model.networks.registry import MODELS

ROOT = Path(__file__).parents[2]
CAPABILITY_FLAGS = {"takes_emotion", "has_classifier", "can_copy", "reads_concepts", "has_ecatm"}
ENVIRONMENT_VARIABLES = ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY", "ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY")


def iter_nodes(*patterns):
    for pattern in patterns:
        for path in ROOT.glob(pattern):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield path.relative_to(ROOT), node


def is_model_specific(node):
    if isinstance(node, ast.Attribute):
        return node.attr in CAPABILITY_FLAGS
    if isinstance(node, ast.Constant):
        return node.value in MODELS
    if isinstance(node, ast.ImportFrom):
        return re.match(r"empathflow\.model\.networks\.(transformer|recurrent|classifiers)", node.module or "")
    if isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "issubclass"):
        return "Network" in ast.unparse(node.args[1])
    return False


def test_only_networks_package_tests_model_names_and_capabilities():
    patterns = ("model/**/*.py", "flows/**/*.py", "src/empathflow/*.py", "src/empathflow/[cw]*/*.py")
    violations = [
        f"{path}:{node.lineno}"
        for path, node in iter_nodes(*patterns)
        if not path.is_relative_to("model/networks") and is_model_specific(node)
    ]
    assert violations == []


@pytest.mark.parametrize(
    "code",
    [
        "import empathflow.model.networks.registry, empathflow.model.train; assert 'torch' not in sys.modules",
        "import empathflow.model.train; assert 'GOMP_SPINCOUNT' not in os.environ",
        "import empathflow; empathflow.Workspace(); assert os.environ['GOMP_SPINCOUNT'] == '15000'",
        "from empathflow.model.runtime.device import choose_device; assert 'LRU_CACHE_CAPACITY' not in os.environ; "
        "choose_device('cpu'); assert os.environ['LRU_CACHE_CAPACITY'] == '512'",
    ],
    ids=["registry-imports-no-torch", "import-sets-nothing", "workspace-limits-spin-count", "device-limits-caches"],
)
def test_import_side_effects(code):
    environment = {name: value for name, value in os.environ.items() if name not in ENVIRONMENT_VARIABLES}
    subprocess.run([sys.executable, "-c", f"import os, sys; {code}"], env=environment, check=True)
