"""Give an edited text the line endings of the file that it came from, even if that file mixes several kinds."""

from __future__ import annotations

import re
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from itertools import groupby, takewhile

_ENDING = re.compile(r"(\r\n|\r|\n)")


def with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def with_endings_of(original: str, edited: str) -> str:
    """Replace the line feeds of `edited`. A line of `original` keeps its ending, and a new one gets its neighbour's."""
    parts = _ENDING.split(original)
    old_lines, old_endings = parts[:-1:2], parts[1::2]
    if len(set(old_endings)) < 2:
        return edited.replace("\n", old_endings[0]) if old_endings else edited
    *lines, rest = edited.split("\n")
    origins = _origins(old_lines, lines)
    written, ending = [], old_endings[0]
    for number, line in enumerate(lines):
        follows_return = number > 0 and ending == "\r"
        ending = old_endings[origins[number]] if number in origins else ending
        if follows_return and not line and ending == "\n":
            ending = "\r\n"  # A bare line feed would join the carriage return before it, and this line would vanish.
        written.append(line + ending)
    return "".join(written) + rest


def _origins(old: Sequence[str], new: Sequence[str]) -> dict[int, int]:
    """Map the numbers of new lines to those of the old lines that they were.

    This is Heckel's method, which takes linear time, while difflib takes quadratic time on repeated lines. Lines that
    occur once on each side are matched first, and each match then spreads to the equal lines around it.
    """
    origins = {-1: -1, len(new): len(old)}
    free = set(range(len(old)))

    def match(number: int, origin: int) -> bool:
        if is_match := number not in origins and origin in free and new[number] == old[origin]:
            origins[number] = origin
            free.remove(origin)
        return is_match

    def spread() -> None:
        for step, numbers in ((1, range(len(new))), (-1, reversed(range(len(new))))):
            for number in numbers:
                if number - step in origins:
                    match(number, origins[number - step] + step)

    spread()
    old_once = _single_lines(old, sorted(free))
    for line, number in _single_lines(new, [each for each in range(len(new)) if each not in origins]).items():
        match(number, old_once.get(line, -1))
    spread()

    unmatched = [list(run) for is_matched, run in groupby(range(len(new)), origins.__contains__) if not is_matched]
    for run in unmatched:
        after, before = range(origins[run[0] - 1] + 1, len(old)), range(origins[run[-1] + 1] - 1, -1, -1)
        replaced = list(takewhile(free.__contains__, after)) or list(takewhile(free.__contains__, before))[::-1]
        origins |= _origins_in_run(old, new, replaced, run)
    return origins


def _single_lines(lines: Sequence[str], numbers: Sequence[int]) -> dict[str, int]:
    counts = Counter(lines[number] for number in numbers)
    return {lines[number]: number for number in numbers if counts[lines[number]] == 1}


def _origins_in_run(old: Sequence[str], new: Sequence[str], replaced: list[int], run: list[int]) -> dict[int, int]:
    """Match a run of new lines with the old lines that it replaces. Any line that both have is a repeated one."""
    in_place = dict(zip(run, replaced, strict=True)) if len(run) == len(replaced) else {}
    kept = {number: origin for number, origin in in_place.items() if new[number] == old[origin]}
    waiting: dict[str, deque[int]] = defaultdict(deque)
    for origin in sorted(set(replaced) - set(kept.values())):
        waiting[old[origin]].append(origin)
    shifted = {number: waiting[new[number]].popleft() for number in run if number not in kept and waiting[new[number]]}
    return in_place | shifted
