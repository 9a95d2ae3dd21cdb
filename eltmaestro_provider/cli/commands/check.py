from __future__ import annotations

import sys
from argparse import Namespace
from pathlib import Path

from eltmaestro_provider.cli.console import DONE, REFUSED
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.platform import PlatformHook
from eltmaestro_provider.hooks.secrets import SECRETS
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.checks import check_files
from eltmaestro_provider.job.folder import job_files


def main(options: Namespace) -> int:
    found: dict[Path, Path] = {}
    for given in options.paths:
        for path in job_files(given) if given.is_dir() else [given]:
            found.setdefault(path.resolve(), path)
    if not found:
        raise EltError(
            f"no job files in {', '.join(map(str, options.paths))}", "a job is an .xml file that holds <job>"
        )
    site = read_site()
    results = check_files(list(found.values()), site, None if options.offline else PlatformHook(site))
    faults = list(dict.fromkeys(str(fault) for findings in results for fault in findings.faults))
    for caution in dict.fromkeys(str(caution) for findings in results for caution in findings.cautions):
        print(f"warning: {SECRETS.mask(caution)}")
    for fault in faults:
        print(SECRETS.mask(fault))
    sys.stdout.flush()
    print(f"{_counted(len(found), 'job')}, {_counted(len(faults), 'fault')}", file=sys.stderr)
    return REFUSED if faults else DONE


def _counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"
