from __future__ import annotations

from argparse import Namespace
from datetime import UTC, datetime

from eltmaestro_provider.cli.console import DONE, print_table
from eltmaestro_provider.cli.next_run import hook_for
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.loader import load_job
from eltmaestro_provider.job.row_flow import RowFlow
from eltmaestro_provider.runtime.liveness import make_way
from eltmaestro_provider.runtime.marks import current_marks, names_in
from eltmaestro_provider.steps.base.markers import watermark_name
from eltmaestro_provider.windows.names import SCOPES


def main(options: Namespace) -> int:
    job = load_job(options.job, read_site())
    with hook_for(job) as hook:
        if options.action != "show":
            with hook.host.ledger.write() as ledger:
                changes = _changes(options)
                make_way(hook.host, ledger, job)  # A live run would set its own marks over these.
                for name, value in changes.items():
                    ledger.set_mark(ledger.job_ids(job.names), name, value)
        with hook.host.ledger.read() as reader:
            marks = [current_marks(reader, RowFlow(job), (), datetime.now(UTC), scope) for scope in SCOPES]
    print_table([(f"${name}", value) for found in marks for name, value in found.items()])
    return DONE


def _changes(options: Namespace) -> dict[str, str | None]:
    scope = options.scope.upper()
    if options.action == "reset":
        return dict.fromkeys(names_in(scope))
    if options.high is None and options.low is None:
        raise EltError("there is no mark to set", "give --high or --low")
    sides = {"HIGH": options.high, "LOW": options.low}
    return {watermark_name(scope, side): value for side, value in sides.items() if value is not None}
