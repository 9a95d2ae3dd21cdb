"""A load's statements for people to read. The columns are known only on a connection, so `...` stands for them."""

from __future__ import annotations

from eltmaestro_provider.loading.load import Load
from eltmaestro_provider.loading.statements import Publication, in_window
from eltmaestro_provider.platforms.platform import Platform

_OTHER_COLUMNS = "..."


def preview_statements(platform: Platform, load: Load, query: str) -> list[str]:
    time_sql = platform.quote(load.window.column) if load.window else ""
    if load.window:
        query = f"SELECT * FROM (\n{query}\n) AS input WHERE {in_window(time_sql, load.window)}"
    columns = [*load.keys, _OTHER_COLUMNS]
    publication = Publication(platform, load, "stage", columns, time_sql, [(False,) * len(load.keys)])
    published = (sql.replace(platform.quote(_OTHER_COLUMNS), _OTHER_COLUMNS) for _, sql in publication.statements())
    return [f"CREATE TEMPORARY TABLE stage AS\n{query}\n", *published]
