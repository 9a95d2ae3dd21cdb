"""These are the errors that a person can act on. Each says where, why and what to do next."""

from __future__ import annotations

import difflib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

MAX_FAULTS = 100
_MOST_COMPARED = 50


@dataclass(frozen=True)
class Location:
    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    def down(self, lines: int) -> Location:
        return self if self.line is None else Location(self.file, self.line + lines)


class EltError(Exception):
    """This error is shown as `file:line: cause; remedy`, and never with a traceback."""

    trail: tuple[Location, ...] = ()
    """These places led to the error, innermost first. For a fault in an SQL file, one is the step that names it."""

    def __init__(self, cause: str, remedy: str = "", where: Location | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.where = where

    def __str__(self) -> str:
        text = f"{self.cause}; {self.remedy}" if self.remedy else self.cause
        return f"{self.where}: {text}" if self.where else text


class PastLimit(EltError):
    """The input is larger than docs/limits.md allows."""


class Misspelt(EltError):
    """This error carries the text at fault, so that a caller that knows the lines can place it."""

    def __init__(self, cause: str, remedy: str, written: str) -> None:
        super().__init__(cause, remedy)
        self.written = written


class Faults(EltError):
    """This reports several errors at once, in the order of their lines."""

    def __init__(self, errors: Iterable[EltError]) -> None:
        distinct = {str(error): error for error in errors}.values()
        self.errors = sorted(distinct, key=lambda e: (e.where.file, e.where.line or 0) if e.where else ("", 0))
        super().__init__("\n".join(map(str, self.errors)))


def are_enough(errors: Sequence[EltError]) -> bool:
    """Tell whether to stop looking for faults, since each further one could cost as much as these did."""
    return len(errors) >= MAX_FAULTS or any(isinstance(error, PastLimit) for error in errors)


@contextmanager
def located(where: Location | None) -> Iterator[None]:
    """Give this location to an error that is raised in the block without one."""
    try:
        yield
    except EltError as error:
        if error.where is None and not isinstance(error, Faults):
            error.where = where
        for each in error.errors if isinstance(error, Faults) else [error]:
            each.trail += (where,) if where else ()
        raise


@contextmanager
def collected(errors: list[EltError], where: Location | None = None) -> Iterator[None]:
    """Add an error to the list and go on, so that one pass reports every fault."""
    try:
        with located(where):
            yield
    except Faults as faults:
        errors.extend(faults.errors)
    except EltError as error:
        errors.append(error)


def nearest(name: str, known: Iterable[str], similarity: float = 0.6) -> str | None:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    folded = name[:200].casefold()
    if folded in by_folded:
        return by_folded[folded]
    # difflib is slow, so it gets only the names that share the most pairs of letters with this one.
    pairs = set(pairwise(folded))
    likely = heapq.nsmallest(_MOST_COMPARED, by_folded, key=lambda other: len(pairs ^ set(pairwise(other))))
    matches = difflib.get_close_matches(folded, likely, n=1, cutoff=similarity)
    return by_folded[matches[0]] if matches else None


def suggest(name: str, known: Iterable[str], template: str = "{}") -> str:
    """Return the remedy for a misspelt name: the nearest known one, or else the choices."""
    choices = list(known)
    if match := nearest(name, choices):
        return f"did you mean {template.format(match)}?"
    if not choices:
        return "remove it"
    shown = ", ".join(template.format(choice) for choice in choices[:40])
    return f"use one of {shown}{', ...' if len(choices) > 40 else ''}"


def printable(text: str) -> str:
    """Escape the control characters in text from a job, a commit or a row, since a terminal would obey them."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
