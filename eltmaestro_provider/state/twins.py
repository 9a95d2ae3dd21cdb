"""Two feeds are twins if they take the same rows into one table, as a job and its copy do.

The second one starts from the checkpoint of the first, whose origin it then shares. Both may go on running, so a
keyless append starts wherever either has got to. A load with keys needs none of this, since it may read rows again.
"""

from __future__ import annotations

from dataclasses import replace

from eltmaestro_provider.errors import EltError
from eltmaestro_provider.state.checkpoints import NOTHING, Checkpoint
from eltmaestro_provider.state.feed import BatchTasks, Feed, is_twin
from eltmaestro_provider.state.position import PositionKind


def follow_twins(feed: Feed, batch: BatchTasks) -> None:
    """Move the feed's checkpoint past what its twins have loaded. Call this outside any transaction."""
    if not (feed.checkpoint and (_must_load_once(feed) or feed.kind is PositionKind.FILES)):
        return
    # Another task of this batch is no twin: `check` lets it be alike only if it allows duplicates.
    present = {digest for digests, _ in batch.other_feeds(feed.role) for digest in digests}
    feed.take_over(lambda: _latest_of_twins(feed, present))


def refuse_concurrent_twin(feed: Feed) -> None:
    """Call this with the table locked. No lock of the ledger keeps two jobs from reading one window at once."""
    newest = feed.state.newest
    if not (_must_load_once(feed) and newest and newest.number > feed.opened_at):
        return
    for other in feed.store.current(item=feed.key.item):
        is_new = other.number > feed.opened_at and other.batch not in feed.key.batches
        if is_new and _takes_same_rows(other, feed) and _has_loaded_since(feed, other, feed.opened_at):
            raise EltError(
                f"{_name_of(other)} has loaded the same rows into {feed.store.table} meanwhile, so they would be "
                "appended twice",
                "nothing was written; run again to go on from where it stopped",
            )


def _must_load_once(feed: Feed) -> bool:
    return feed.role.doubles_rows and feed.kind is not PositionKind.ALL


def _has_loaded_since(feed: Feed, other: Checkpoint, number: int) -> bool:
    return any(each.run_uuid != NOTHING and each.number > number for each in _entries_since(feed, other, number))


def _entries_since(feed: Feed, other: Checkpoint, number: int) -> list[Checkpoint]:
    """Return the other feed's checkpoints, newest first, down to the one that it had at this number."""
    entries = []
    for each in feed.store.newest_first(other.feed, other.item):
        entries.append(each)
        if each.number < number:
            break
    return entries


def _latest_of_twins(feed: Feed, present: set[str]) -> Checkpoint | None:
    own, found = feed.checkpoint, []
    if own is None or (feed.state.last_number == own.number and not feed.role.has_disjoint_ranges):
        return None
    for other in feed.store.current(item=own.item):
        if other.feed == own.feed or other.feed in present or not other.adds_rows:
            continue
        if other.origin != own.origin:
            _refuse_other_history(feed, other)
        elif other.number > own.number:
            found += [other] if other.feed in feed.key.digests else _alike_checkpoints(feed, own, other)
    if not (found and _must_load_once(feed)):
        return None
    latest = max(found, key=lambda each: each.number)
    # The clock of another job must not make this run a replay, and its hand-set watermarks have other numbers.
    clock = own.end.clock if feed.kind is PositionKind.WINDOW else latest.end.clock
    return replace(latest, end=replace(latest.end, clock=clock, mark_edits=own.end.mark_edits))


def _alike_checkpoints(feed: Feed, own: Checkpoint, other: Checkpoint) -> list[Checkpoint]:
    """Return those since the feed's own. Raise if a twin was edited meanwhile, and may still have taken its rows."""
    if _takes_same_rows(other, feed):
        return [other]
    entries = _entries_since(feed, other, own.number)
    alike = [each for each in entries if _takes_same_rows(each, feed)]
    was_twin = bool(alike) or any(is_twin(each, feed.node) for each in entries)
    edited = [each for each in entries if each.number > own.number and each.rows != 0 and each not in alike]
    if any(not set(each.sources).isdisjoint(feed.node.sources) for each in edited):
        if feed.kind is PositionKind.FILES:
            raise EltError(
                f"{_name_of(other)} shares this step's record of the files in {feed.store.table}, and has been edited "
                "to load them in another way, so only some rows of each file might arrive",
                "make the two alike, or give one a table of its own; if it is this one renamed, say so with formerly=",
            )
        if was_twin and feed.role.has_disjoint_ranges:
            raise EltError(
                f"{_name_of(other)} used to take the same rows as this step, and has loaded {feed.store.table} since "
                "it was edited, so some could load twice",
                "make the two alike; if it is this one renamed, say so with formerly=; "
                'if it takes other rows now, say duplicates="allow" for one run',
            )
    return [each for each in alike if each.number > own.number]


def _refuse_other_history(feed: Feed, other: Checkpoint) -> None:
    """A feed that became alike only later may have gaps in this one's rows, so its checkpoint cannot be taken."""
    if not (feed.role.has_disjoint_ranges and other.steps_digest and is_twin(other, feed.node)):
        return
    if other.end.through > feed.position.through:
        raise EltError(
            f"{_name_of(other)} takes the same rows as this step, and has loaded {feed.store.table} further, so they "
            "could load twice",
            "run only one of the two, or add keys; or empty the table to load it anew",
        )


def _takes_same_rows(other: Checkpoint, feed: Feed) -> bool:
    """An edit applies from the next window on, so the feed is compared both as it is and as it last loaded."""
    if not other.steps_digest or other.chosen_by != feed.kind:
        return False
    # Two calls of one step in a child job read one file, so only their variables can tell them apart.
    is_same_step = other.job in feed.key.jobs and other.step in feed.key.steps
    return any(
        is_twin(other, own)
        or (is_same_step and other.values_digest == own.values_digest and set(other.sources) == set(own.sources))
        for own in (feed.node, feed.checkpoint)
        if own and own.steps_digest
    )


def _name_of(checkpoint: Checkpoint) -> str:
    call = "" if checkpoint.batch == checkpoint.job else f", as {checkpoint.batch} calls it,"
    return f"step {checkpoint.step} of job {checkpoint.job}{call}"
