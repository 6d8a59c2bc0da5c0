"""A checkpoint knows a function by its code and by what it can reach."""

import sys
import types

import pytest

from fastinfer.montecarlo._engine.identity import identify

HEADER = """
import abc, collections, dataclasses, enum, functools, logging, math, threading
import numba.experimental, numpy as np, scipy.sparse, scipy.stats
from scipy.special import erfc
from fastinfer.adaptive import LMS
from fastinfer.constellations import Constellation
from fastinfer.montecarlo import Rician, noise
"""
# Each defines f, with a setting somewhere. It is run with $ as 1 and as 2.
SOURCES = {
    "constant": "f = lambda x: [$ * y for y in x if y in {'a', 'b', 'c'}]",
    "keyword's name": "f = lambda x: dict(a$=x)",
    "default": "def f(x, p=$): return p",
    "keyword default": "def f(x, *, p=$): return p",
    "closure": "f = (lambda p: lambda x: p)($)",
    "global": "p = $\ndef f(x): return [p for _ in x]",
    "helper": "p = $\ndef g(x): return f(x) + p\ndef f(x): return g(x)",
    "function's attribute": "def f(x): return f.p\nf.p = $",
    "partial": "f = functools.partial(lambda x, p: p, p=$)",
    "library partial": "g = functools.partial(np.round, decimals=$)\nf = lambda x: g(x)",
    "library function": "g = [0, np.linalg.norm, scipy.linalg.norm][$]\nf = lambda x: g(x)",
    "ufunc": "g = [0, erfc, np.sin][$]\nf = lambda x: g(noise(x)) + math.pi",
    "cache": "@functools.cache\ndef g(x): return $\ng(np.random.rand())\nf = lambda x: g(x)",
    "decorator": "def g(x): return $\nf = functools.wraps(np.sin)(lambda x: g(x))",
    "vectorize": "g = np.vectorize(lambda x: $)\nf = lambda x: g(x)",
    "array": "a = np.zeros((99, 99)).T; a[50, 50] = $e-300\nf = lambda x: a",
    "sparse": "a = scipy.sparse.eye(3).tocsr() * $\nf = lambda x: a",
    "containers": "a = {'k': [{'x', 'y', 'z', ($, None)}], 3: range(2)}\nf = lambda x: a",
    "distribution": "d = scipy.stats.norm($)\nlog = logging.getLogger('a')\nf = lambda: (d, log)",
    "constellation": "c = Constellation([0, $]); c.energy\nf = lambda x: c",
    "our objects": "a = Rician(3), LMS(2, 0.$)\nf = lambda x: a",
    "numba": "p = $\ng = numba.njit(lambda x: p)\nf = numba.njit(lambda x: g(x))",
    "numba's ufunc": "g = numba.vectorize(lambda x: $)\nf = lambda x: g(x)",
    "jitclass": "@numba.experimental.jitclass\nclass A:\n def __init__(s): $ + x\nf = lambda: A()",
    "jitclass's field": (
        "class A:\n def __init__(s): s.p = 1\n"
        "B = numba.experimental.jitclass(A, [('p', [0, numba.f4, numba.f8][$])])\nf = lambda: B()"
    ),
    "metaclass": "class M(type): p = $\nclass A(metaclass=M): pass\nf = lambda: A.p",
    "bound method": "class A:\n def m(self): return self.p\na = A(); a.p = $; f = a.m",
    "inherited": "class A(abc.ABC): p = $\nclass B(A):\n def __call__(s): return s.p\nf = B()",
    "property": "class A:\n __slots__ = 'q',\n p = property(lambda s: $)\nf = lambda: A().p",
    "dataclass": "@dataclasses.dataclass\nclass A:\n p: int = $\nf = lambda: A().p",
    "named tuple": "a = collections.namedtuple('A', 'p')($)\nf = lambda: a.p",
    "enum": "class A(enum.Enum): P = $\nf = lambda: A.P.value",
    "module": "import settings; settings.p = $\ng = lambda m: m.p\nf = lambda: g(settings)",
    "inner import": "import settings; settings.p = $\ndef f():\n from settings import p\n return p",
    "getattr": "import settings; settings.p = $\nf = lambda name: getattr(settings, name)",
}


def defined(source, setting=1, *, shift=0):
    sys.modules["settings"] = types.ModuleType("settings")
    namespace = {"__name__": "__main__", "unread": object(), "also_unread": shift}
    text = "\n" * shift + HEADER + source.replace("$", str(setting))
    exec(compile(text, f"script{shift}.py", "exec"), namespace)
    try:
        return identify(namespace["f"])
    finally:
        del sys.modules["settings"]


@pytest.mark.parametrize("name", SOURCES)
def test_a_setting_counts_wherever_it_is_and_the_place_of_the_code_does_not(name):
    first = defined(SOURCES[name])
    assert first.obstacle is None
    assert defined(SOURCES[name], shift=7) == first
    assert defined(SOURCES[name], 2).digest != first.digest


def test_a_new_process_agrees_whatever_its_hash_seed(python):
    script = f"""
import runpy
tests = runpy.run_path({__file__!r})
print(*(tests["defined"](source).digest for source in tests["SOURCES"].values()))
"""
    digests = python("-c", script, PYTHONHASHSEED="12345").split()
    assert dict(zip(SOURCES, digests, strict=True)) == {
        name: defined(source).digest for name, source in SOURCES.items()
    }


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("lock = threading.Lock()\nf = lambda: lock", "reads 'lock', which holds a lock"),
        ("a = {'b': threading.Lock()}\nf = lambda: a", "reads 'a' -> 'b', which holds a lock"),
        ("g = (x for x in 'ab')\nf = lambda: next(g)", "reads 'g', which holds a generator"),
        ("g = np.frompyfunc(abs, 1, 1)\nf = lambda: g", "whose code is not Python"),
        ("f = lambda: eval('p')", "calls eval"),
        ("a = []\nfor _ in range(9999): a = [a]\nf = lambda: a", "nested too deeply"),
    ],
)
def test_what_cannot_be_known_is_named(source, reason):
    assert reason in defined(source).obstacle


def test_using_a_sparse_matrix_makes_no_other_job():
    source = "a = scipy.sparse.csr_array(([1, 2], [1, 0], [0, 2]))\nf = lambda: a.max()\n"
    assert defined(source + "f()") == defined(source)


def test_the_value_that_differs_is_named():
    first, second = (defined(SOURCES["helper"], setting) for setting in (1, 2))
    assert first.difference(first.to_record()) is None
    assert second.difference(first.to_record()) == "the value of 'p'"
