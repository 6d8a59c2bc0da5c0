"""The kernel cache, tried on a small copy of the kernels' package in fresh processes."""

from pathlib import Path

import pytest

from fastinfer._kernels.core import jit, target

RULES = """
from package.core.jit import inline, specialised

@inline
def double(x):
    return 2 * x

@inline
def square(x):
    return x * x

def after(rule, factor):
    @inline
    @specialised
    def scaled(x):
        return factor * rule(x)
    return scaled
"""
LOOPS = """
from package.core import jit

def make(rule, dtype):
    @jit.kernel(jit.scalar(dtype))
    def apply(x):
        return rule(x)
    return apply
"""
SCRIPT = """
from package import loops, rules
made = [loops.make(r, t) for r in (rules.double, rules.square) for t in ("i8", "f8")]
print(*(kernel(3) for kernel in made), sum(len(kernel.stats.cache_hits) for kernel in made))
"""
PLAIN = {"NUMBA_CACHE_DIR": "", "PYTHONDONTWRITEBYTECODE": "1"}


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "package"
    (folder / "core").mkdir(parents=True)
    for module in jit, target:
        source = Path(module.__file__)
        text = source.read_text(encoding="utf-8").replace("fastinfer._kernels", "package")
        (folder / "core" / source.name).write_text(text, encoding="utf-8")
    for name, text in ("__init__", ""), ("rules", RULES), ("loops", LOOPS):
        (folder / f"{name}.py").write_text(text)
    return folder


def test_cache_survives_two_cold_starts_edits_and_damage(package, start_python, python):
    for process in [start_python("-c", SCRIPT, **PLAIN) for _ in range(2)]:
        assert process.communicate()[0].startswith("6 6.0 9 9.0")
    assert python("-c", SCRIPT, **PLAIN) == "6 6.0 9 9.0 4\n"
    (package / "rules.py").write_text(RULES.replace("2 * x", "5 * x"))
    assert python("-c", SCRIPT, **PLAIN) == "15 15.0 9 9.0 0\n"
    for pattern, kept in ("*.nb?", 20), ("*.nbi", 0):
        for path in package.glob(f"__pycache__/{pattern}"):
            path.write_bytes(path.read_bytes()[:kept])
        assert python("-c", SCRIPT, **PLAIN) == "15 15.0 9 9.0 0\n"
        assert python("-c", SCRIPT, **PLAIN) == "15 15.0 9 9.0 4\n"


def test_a_cached_kernel_is_found_whatever_the_process_made_before(package, python):
    script = """
from package import loops, rules
first, *later = (rules.after(rules.square, factor) for factor in {})
kernel = loops.make(first, "i8")
print(kernel(3), len(kernel.stats.cache_hits))
"""
    assert python("-c", script.format([2, 2, 3]), **PLAIN) == "18 0\n"
    assert python("-c", script.format([2]), **PLAIN) == "18 1\n"
    assert python("-c", script.format([3, 2]), **PLAIN) == "27 0\n"


def test_foreign_rules_of_one_name_stay_apart(package, python):
    script = """
from package import loops, rules
from package.core.jit import inline
mine = [inline(rule) for rule in (lambda x: x + 1, lambda x: x + 2)]
print(*(loops.make(rules.after(rule, 2), "i8")(3) for rule in mine))
"""
    assert python("-c", script, **PLAIN) == "8 10\n"


def test_a_read_only_install_compiles_uncached(package, python):
    # Files in place of the folders stop even root from writing a cache.
    blocked = package / "__pycache__"
    blocked.touch()
    nowhere = {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked)}
    assert python("-c", SCRIPT, **PLAIN, **nowhere) == "6 6.0 9 9.0 0\n"
