"""What every platform's session must say about names and views."""

from eltmaestro_provider.cancellation import Cancellation
from eltmaestro_provider.dags.local_run import hook_for
from eltmaestro_provider.hooks.settings import read_site
from eltmaestro_provider.job.loader import load_job
from eltmaestro_provider.run.sessions import Sessions
from eltmaestro_provider.sql.dialect import TableName


def assert_finds_views(session, schema, view="recent", table="orders"):
    """The schema holds a table, and a view that reads it."""
    names = (f"{schema}.{view}", f"{schema}.{table}", f"{schema}.absent", f"nowhere.{view}")
    asked = list(map(session.platform.parse_table, names))
    found = session.catalog.view_definitions(asked)
    assert list(found) == asked[:1]
    assert table in found[asked[0]].lower()
    assert session.catalog.view_definitions([]) == {}
    assert_can_be_browsed(session.as_source(), asked[0].schema, asked[:2])


def assert_can_be_browsed(source, schema, tables):
    schemas = source.schema_names()
    assert schema in schemas and not {"information_schema", "system"}.intersection(map(str.lower, schemas))
    assert set(tables) <= set(source.tables_and_views(schema))
    assert all(source.columns(table) for table in tables)


def assert_resolves_names(session):
    database, schema = session.catalog.current_names()
    name = session.platform.fold("orders")
    spellings = (TableName(name), TableName(name, schema), TableName(name, schema, database))
    assert set(map(session.catalog.full_name, spellings)) == {TableName(name, schema)}
    elsewhere = session.catalog.full_name(TableName(name, schema, "mart"))
    assert elsewhere.database == ("mart" if session.platform.names_databases else None)


def assert_reads_postgres_catalog(world, run_sql):
    """For a stand-in that keeps its tables in PostgreSQL, where `run_sql` goes."""
    run_sql("create table orders (id int); create view recent as select * from orders")
    run_sql("create materialized view kept as select * from orders")
    job = load_job(world.job('<sql id="none">select 1</sql>'), read_site())
    with hook_for(job) as hook, Sessions(hook.host, job, Cancellation()) as sessions:
        session = sessions.session(None)
        session.connection.forbid_writes()
        assert_finds_views(session, "public")
        assert_resolves_names(session)
        recent, kept = map(session.platform.parse_table, ("recent", "kept"))
        assert list(session.catalog.view_definitions([recent, kept])) == [recent]
