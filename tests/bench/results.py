"""What a section finds: tables of figures, and targets that are met or missed."""

from dataclasses import dataclass, field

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


def at_least(name: str, measured: float, bound: float) -> Target:
    return Target(name, measured, f"at least {bound:g}", measured >= bound)


def at_most(name: str, measured: float, bound: float) -> Target:
    return Target(name, measured, f"at most {bound:g}", measured <= bound)


def none(name: str, count: int) -> Target:
    return Target(name, count, "0", count == 0)
