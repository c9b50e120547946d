"""Imports point one way, in the order of the table in docs/architecture.md."""

import ast
import re
import subprocess
import sys

from tests.helpers import ROOT
from yolo.__main__ import VERBS

PACKAGE = ROOT / "yolo"
ORDER = re.findall(r"(?m)^\| `(\w+)` \|", (ROOT / "docs/architecture.md").read_text())
ENTRY_POINTS = {*VERBS, "__main__", "__init__"}


def rank(part):
    """The entry points come after the packages. Any other name is one of the root's own, such as __version__."""
    return len(ORDER) if part in ENTRY_POINTS else ORDER.index(part) if part in ORDER else -1


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}:{node.lineno}: write the whole name"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_table_lists_every_package():
    assert sorted(ORDER) == sorted(file.parent.name for file in PACKAGE.glob("*/__init__.py"))


def test_the_root_holds_only_entry_points():
    assert {file.stem for file in PACKAGE.glob("*.py")} == ENTRY_POINTS


def test_imports_point_one_way():
    backwards = []
    for path in PACKAGE.rglob("*.py"):
        own = rank(path.relative_to(PACKAGE).with_suffix("").parts[0])
        for name in imported_by(path):
            root, part, *_ = [*name.split("."), "__init__"]
            if root in ("tests", "benchmarks") or (root == "yolo" and rank(part) > own):
                backwards.append(f"{path}: {name}")
    assert backwards == []


def test_no_verb_loads_a_runtime_before_it_has_read_its_input():
    program = f"import sys, {', '.join(f'yolo.{verb}' for verb in VERBS)}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "yolo.training.planning.plan" in loaded
    assert {"tensorflow", "onnx", "onnxruntime", "cv2", "ai_edge_litert", "coremltools"}.intersection(loaded) == set()
