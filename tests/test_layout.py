"""Imports point down only."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "fastinfer"
MODULES = sorted(PACKAGE.rglob("*.py"))

# A part may import itself and the parts in earlier rows.
LAYERS = [
    ["__init__", "_kernels", "_checks", "_extras", "_files", "_results"],
    ["_parallel", "_progress"],
    ["constellations", "estimation", "roc"],
    ["theory", "detection", "information"],
    ["montecarlo", "adaptive", "learning"],
    ["plot"],
    ["cli"],
    ["__main__"],
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(PACKAGE)))
def test_imports_point_down(path):
    part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    for name in imported(path):
        assert name[0] not in ("numba", "llvmlite") or part == "_kernels"
        if name[0] != "fastinfer" or name[1] == part:
            continue
        assert part not in ("_kernels", "reference"), f"{part} stands alone"
        assert name[1] != "reference", "the twins are for tests and benchmarks"
        assert LEVEL.get(name[1], 0) < LEVEL[part], ".".join(name)


def test_extras_are_imported_only_where_they_are_used(python):
    areas = [part for part in LEVEL if part[0] != "_" and any(PACKAGE.glob(f"{part}*"))]
    script = f"import sys, {', '.join(f'fastinfer.{a}' for a in areas)}; print(*sys.modules)"
    slow = {"distributed", "matplotlib", "numba.cuda", "pandas", "sklearn", "soundfile", "tqdm"}
    assert not (slow | {"scipy.signal", "scipy.stats"}) & set(python("-c", script).split())
