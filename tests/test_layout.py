"""Imports point down only, and take only what another part exports."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "fastinfer"
MODULES = sorted(PACKAGE.rglob("*.py"))

# A part may import itself and the parts in earlier rows.
LAYERS = [
    ["_migration"],
    ["_stored"],
    ["__init__", "_kernels", "_checks", "_extras", "_files", "_results"],
    ["_fading", "_parallel", "_progress"],
    ["_numerics"],
    ["codes", "constellations", "estimation", "roc"],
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


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


each_module = pytest.mark.parametrize("path", MODULES, ids=lambda p: str(p.relative_to(PACKAGE)))


@each_module
def test_imports_point_down(path):
    part = part_of(path)
    for name in imported(path):
        assert name[0] not in ("numba", "llvmlite") or part == "_kernels"
        assert name[0] != "sklearn" or part == "learning"
        if name[0] != "fastinfer" or name[1:2] in ([], [part]):
            continue
        assert part not in ("_kernels", "reference"), f"{part} stands alone"
        assert name[1] != "reference", "the twins are for tests and benchmarks"
        assert LEVEL.get(name[1], LEVEL["__init__"]) < LEVEL[part], ".".join(name)


@each_module
def test_no_part_imports_the_private_names_of_another(path):
    part = part_of(path)
    for name in imported(path):
        if name[0] == "fastinfer" and name[1:2] != [part]:
            assert not any(word.startswith("_") for word in name[2:]), ".".join(name)


def test_extras_are_imported_only_where_they_are_used(python):
    areas = [part for part in LEVEL if part[0] != "_" and any(PACKAGE.glob(f"{part}*"))]
    areas.remove("learning")  # scikit-learn imports much of the rest
    script = f"import sys, {', '.join(f'fastinfer.{a}' for a in areas)}; print(*sys.modules)"
    slow = {"distributed", "matplotlib", "numba.cuda", "pandas", "sklearn", "soundfile", "tqdm"}
    assert not (slow | {"scipy.signal", "scipy.stats"}) & set(python("-c", script).split())
