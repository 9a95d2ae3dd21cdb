"""Which rows a table must hold after an ordinary run, worked out from the history of its sources."""

from collections import Counter
from dataclasses import dataclass, field, replace

from tests.rebuild.source import Row, Source


@dataclass
class Feed:
    source: Source
    steps: list[str]
    """The steps that must be in the job, and enabled, for the feed to load."""
    bounded: bool = False
    """Whether it takes only rows from before the window's end."""
    region: str | None = None


@dataclass
class Table:
    name: str
    feeds: list[Feed]
    ddl: str | None = None
    """Set if the user creates the table, at the start and after dropping it."""
    removes: str | None = None
    """What a load removes: nothing, "all" that the source lacks, a "keyed window" or a "keyless window"."""
    versioned: bool = False
    follows: bool = False
    """Whether a new column of its sources must reach its old rows."""
    archives: bool = False
    held: frozenset[Row] = frozenset()
    """The rows that it had to hold after the last ordinary run, unless the user has since removed them."""
    may_be_widened: bool = False
    """Whether anything since that run gives a load a reason to start at the epoch."""


@dataclass
class Expected:
    required: set[Row] = field(default_factory=set)
    history: set[Row] = field(default_factory=set)
    """Rows that the source has purged, and that must survive."""
    allowed: set[Row] = field(default_factory=set)
    """Rows that the law leaves open. The table may hold one version of each."""


def expect(table, running, end):
    """`running` names the steps that ran, and `end` is the end of the run's window."""
    expected = Expected()
    for feed in table.feeds:
        for key, versions in feed.source.versions.items():
            if feed.region not in (None, versions[-1].region):
                continue
            in_reach = [row for row in versions if not feed.bounded or row.at_ < end]
            if not running.issuperset(feed.steps):
                expected.allowed.update(versions)
            elif key in feed.source.purged:
                if table.removes != "all":
                    expected.allowed.update(versions)
                    expected.history.update(table.held & {versions[-1]})
            elif in_reach and (in_reach[-1] == versions[-1] or feed.source.kind == "log"):
                expected.required.add(in_reach[-1])
            else:
                # The row changed after the window's end, so an earlier run may have loaded an old version.
                expected.allowed.update(in_reach)
    return expected


def without_unchanged_feeds(table, rows, rows_before):
    """The table and its rows, less the feeds that a refused run has left as they were. The others may have loaded."""

    def of(feed, some):
        return [row for row in some if row.id in feed.source.versions and feed.region in (None, row.region)]

    unchanged = [feed for feed in table.feeds if of(feed, rows) == of(feed, rows_before)]
    left = {row for feed in unchanged for row in of(feed, rows)}
    changed = [feed for feed in table.feeds if not any(feed is other for other in unchanged)]
    return replace(table, feeds=changed), [row for row in rows if row not in left]


def difference(table, expected, rows, rows_before):
    """The kind of breach and its rows, or None if the table is right."""
    keys = Counter(row.id for row in rows)
    if doubled := [row for row in rows if keys[row.id] > 1]:
        return "doubled rows", doubled
    if lost := [row for row in expected.required if row.id not in keys]:
        return "lost rows", lost
    if stale := expected.required.difference(rows):
        return "stale rows", stale
    if extra := set(rows) - expected.required - expected.allowed:
        return "extra rows", extra
    # Without keys, a load from the epoch cannot tell history from the rows that it replaces. It can only count.
    excused = table.removes == "keyless window" and table.may_be_widened and len(rows) >= len(rows_before)
    if (destroyed := expected.history.difference(rows)) and not excused:
        return "lost history", destroyed
    return None


def wrong_extras(table, expected, records):
    """The required rows that lack the source's further column, or that were loaded with one that had been dropped."""
    wrong = []
    for source in [feed.source for feed in table.feeds]:
        for row in expected.required.intersection(source.rows()):
            record = records[row]
            lacks_value = source.extra and record.get(source.extra) != source.extra_of(row)
            if lacks_value or any(record.get(name) and row not in old for name, old in source.dropped.items()):
                wrong.append(row)
    return wrong


def false_versions(table, closed, current):
    """The closed versions of a history table that are doubled, or that the source never held."""
    true = {row for feed in table.feeds for versions in feed.source.versions.values() for row in versions[:-1]}
    counts = Counter([*closed, *current])
    return [row for row in closed if row not in true or counts[row] > 1]
