"""A job's notes as the DAG's documentation. They are shown as text, whatever Markdown or HTML they hold."""

from __future__ import annotations

import re
import textwrap
from urllib.parse import quote

from eltmaestro_provider.job.model import Job
from eltmaestro_provider.windows.cycles import DEFAULT_CYCLE

_PUNCTUATION = re.compile(r"[!-/:-@\[-`{-~]")


def _text(note: str) -> str:
    return _PUNCTUATION.sub(r"\\\g<0>", "\n".join(map(str.strip, textwrap.dedent(note).splitlines())))


def _link(url: str) -> str:
    is_web = re.match(r"https?://", url, re.IGNORECASE)
    return f"- [{_text(url)}]({quote(url, safe=':/?#@!$&*+,;=%')})" if is_web else f"- {_text(url)}"


def documentation(job: Job) -> str:
    head = job.head
    cycle = job.cycle.code if job.cycle else DEFAULT_CYCLE
    facts = f"{job.platform.code} on {head.platform_id or 'the embedded database'}; cycle {cycle}; zone {job.zone.key}"
    sections = {
        "Comments": "\n\n".join(map(_text, head.comments)),
        "Service notes": "\n\n".join(map(_text, head.service_notes)),
        "Links": "\n".join(map(_link, head.service_urls)),
    }
    parts = (
        _text(head.description),
        _text(facts),
        *(f"### {title}\n\n{text}" for title, text in sections.items() if text),
    )
    return "\n\n".join(filter(None, parts))
