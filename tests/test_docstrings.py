"""`help()` answers: every public name has a numpydoc docstring, with an example that runs."""

import dataclasses
import doctest
import importlib
import inspect
import re

import pytest

AREAS = [
    "adaptive",
    "codes",
    "constellations",
    "detection",
    "estimation",
    "information",
    "learning",
    "montecarlo",
    "plot",
    "roc",
    "theory",
]
PACKAGES = [importlib.import_module(f"fastinfer.{area}") for area in AREAS]
PUBLIC = {
    f"{area}.{name}": getattr(package, name)
    for area, package in zip(AREAS, PACKAGES, strict=True)
    for name in package.__all__
}
METHODS = {
    f"{title}.{name}": method
    for title, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for name, method in inspect.getmembers(kind, inspect.isroutine)
    if not name.startswith("_") and method.__module__.startswith("fastinfer")
}


def sections(subject):
    """Return the text under each numpydoc heading."""
    _, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(subject) or "", flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.mark.parametrize("name", PUBLIC | METHODS)
def test_parameters_and_results_are_described(name):
    subject = (PUBLIC | METHODS)[name]
    found = sections(subject)
    assert inspect.getdoc(subject)
    text = found.get("Parameters", "") + found.get("Other Parameters", "")
    if dataclasses.is_dataclass(subject):
        text += found.get("Attributes", "")
    entries = re.findall(r"^([\w*, ]+?)(?: :.*)?$", text, re.MULTILINE)
    described = {word.strip("* ") for entry in entries for word in entry.split(",")}
    signature = inspect.signature(subject)
    assert {p for p in signature.parameters if p != "self" and p[0] != "_"} <= described
    if not inspect.isclass(subject) and signature.return_annotation is not None:
        assert "Returns" in found


@pytest.mark.parametrize("name", PUBLIC)
def test_there_is_an_example(name):
    assert ">>>" in sections(PUBLIC[name]).get("Examples", "")


@pytest.mark.parametrize("name", [name for name in METHODS if ">>>" in f"{METHODS[name].__doc__}"])
def test_example_of_a_method_runs(name):
    """pytest's own search misses the methods of a class that `publish` has renamed."""
    examples = doctest.DocTestParser().get_doctest(METHODS[name].__doc__, {}, name, None, None)
    assert not doctest.DocTestRunner().run(examples).failed
