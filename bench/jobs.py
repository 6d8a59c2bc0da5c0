"""Which rows each kind of run times: a case, a size and a form of input."""

import inspect
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bench.registry import Case

GROWTH = 10
FORMS = {
    "array": lambda x: x,
    "list": np.ndarray.tolist,
    "pandas": lambda x: {1: pd.Series, 2: pd.DataFrame}.get(x.ndim, np.asarray)(x),
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "Fortran": np.asfortranarray,
}


@dataclass(frozen=True)
class Job:
    case: Case
    size: tuple
    form: str = "array"
    grown_from: tuple | None = None  # a tenth of this size; such a job has no rivals

    @property
    def name(self) -> str:
        suffix = "-grown" if self.grown_from else "" if self.form == "array" else f"-{self.form}"
        return self.case.name(self.size) + suffix

    def labels(self) -> dict:
        case = self.case
        return {
            "area": case.area,
            "title": case.title,
            "unit": case.unit,
            "size": case.arguments(self.size),
            "on_page": self.size in case.sizes and self == Job(case, self.size),
            "headline": self == Job(case, case.headline),
            "form": self.form,
            "grown_from": self.grown_from and case.name(self.grown_from),
            "note": " ".join((case.build.__doc__ or "").split()),
        }

    def area_labels(self) -> dict:
        """The first line of the module's docstring heads its section, and the rest opens it."""
        title, _, text = inspect.getdoc(inspect.getmodule(self.case.build)).partition("\n")
        return {"title": title.removesuffix("."), "text": text.strip()}


def full(case: Case) -> list[Job]:
    sizes = [*case.sizes, *case.survey[:1]] if case.sizes else case.survey
    return [Job(case, size) for size in dict.fromkeys(sizes)]


def quick(case: Case) -> list[Job]:
    return full(case)[:1]


def headlines(case: Case) -> list[Job]:
    return [Job(case, case.headline)] if case.headline else []


def survey(case: Case) -> list[Job]:
    jobs = [Job(case, size, form) for size in case.survey for form in FORMS]
    if case.survey and case.grows:
        count, *rest = large = case.survey[-1]
        jobs.append(Job(case, (GROWTH * count, *rest), grown_from=large))
    return jobs
