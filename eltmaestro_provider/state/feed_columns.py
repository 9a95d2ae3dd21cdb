"""The columns that a feed has loaded, by which it sees its input change shape. The JSON is a stored format."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from eltmaestro_provider.platforms.columns import Column


@dataclass(frozen=True)
class FeedColumns:
    """All names are in lower case."""

    loaded: tuple[str, ...] = ()
    """Those of the last input, in its order."""
    keys: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()
    """Those that the table still has, and the input no longer."""
    unfilled: tuple[str, ...] = ()
    """Those that the input has gained, and that the table's old rows still lack."""
    has_new_keys: bool = False
    """Whether the keys have changed since the table's old rows were loaded."""
    former_keys: tuple[tuple[str, str], ...] = ()
    """Then, if the old rows can be matched: each column of their key, with the input's that has its values now."""

    def following(self, arriving: Sequence[Column], keys: Sequence[str], stored: Sequence[Column]) -> FeedColumns:
        """The record once these columns are loaded by these keys into a table that has the `stored` ones."""
        given, kept = ({column.name.casefold(): column for column in side} for side in (arriving, stored))
        now = replace(self, loaded=tuple(given), keys=tuple(map(str.casefold, keys)))
        if not stored:
            return FeedColumns(now.loaded, now.keys)
        known = [name for name in self.loaded or kept if name in kept]
        gained = [name for name in given if name not in known]
        lost = (name for name in (*self.dropped, *self.loaded) if name in kept and name not in given)
        unfilled = (name for name in (*self.unfilled, *gained) if name in given)
        now = replace(now, dropped=tuple(dict.fromkeys(lost)), unfilled=tuple(dict.fromkeys(unfilled)))
        has_other_keys = bool(self.keys) and set(self.keys) != set(now.keys)
        if not now.keys or not (has_other_keys or set(gained) & set(now.keys)):
            return now
        renamed = {old: new for old, new in _renames(known, now.loaded) if kept[old].family is given[new].family}
        by_new_name = {new: old for old, new in renamed.items()}
        old_keys = self.keys or [by_new_name.get(key, key) for key in now.keys if key in (*known, *by_new_name)]
        pairs = self.former_keys if self.has_new_keys else tuple((key, key) for key in old_keys)
        pairs = tuple((old, renamed.get(new, new)) for old, new in pairs)
        can_match = all(old in kept and new in given for old, new in pairs)
        return replace(now, has_new_keys=True, former_keys=pairs if can_match else ())

    def filled(self) -> FeedColumns:
        """The record once the feed has read all its rows again."""
        return FeedColumns(self.loaded, self.keys, self.dropped)

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value}

    @classmethod
    def of_json(cls, data: Mapping[str, Any]) -> FeedColumns:
        loaded, keys, dropped, unfilled = (tuple(data.get(n, ())) for n in ("loaded", "keys", "dropped", "unfilled"))
        former_keys = tuple((old, new) for old, new in data.get("former_keys", ()))
        return cls(loaded, keys, dropped, unfilled, data.get("has_new_keys", False), former_keys)


def _renames(before: Sequence[str], after: Sequence[str]) -> list[tuple[str, str]]:
    """A renamed column keeps its place among the others, while one that replaces another is added at the end."""
    old_runs, new_runs = _runs(before, after), _runs(after, before)
    return [pair for place, run in old_runs.items() for pair in zip(run, new_runs.get(place, ()), strict=False)]


def _runs(names: Sequence[str], others: Sequence[str]) -> dict[str | None, list[str]]:
    """The names that the others lack, under the last shared name before them."""
    runs: dict[str | None, list[str]] = {}
    shared, place = set(others), None
    for name in names:
        if name in shared:
            place = name
        else:
            runs.setdefault(place, []).append(name)
    return runs
