"""What a section finds: tables of figures, and targets that are met or missed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

Cell = str | float


@dataclass
class Table:
    title: str
    columns: list[str]
    rows: list[list[Cell]]


@dataclass
class Target:
    name: str
    measured: float
    wanted: str
    met: bool


@dataclass
class Result:
    tables: list[Table] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class UnavailableError(Exception):
    """A section cannot run on this machine; the message says why."""


def medians(runs: Sequence[Sequence[float]]) -> list[float]:
    """The median of each figure, over runs that all give the same figures."""
    return [median(figures) for figures in zip(*runs, strict=True)]


def at_least(name: str, measured: float, bound: float) -> Target:
    return Target(name, measured, f"at least {bound:g}", measured >= bound)


def at_most(name: str, measured: float, bound: float) -> Target:
    return Target(name, measured, f"at most {bound:g}", measured <= bound)


def none(name: str, count: int) -> Target:
    return Target(name, count, "0", count == 0)
