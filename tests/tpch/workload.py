"""TPC-H's data and queries, and the jobs that answer the same questions."""

import json
import re
import subprocess
import sysconfig
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import duckdb
import psycopg

HERE = Path(__file__).parent
QUERIES = dict(re.findall(r"^-- (q\d+)\n([^;]+);", (HERE / "queries.sql").read_text(), re.MULTILINE))
PRIMARY_KEYS = {
    "region": "r_regionkey",
    "nation": "n_nationkey",
    "supplier": "s_suppkey",
    "customer": "c_custkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}


@dataclass
class Warehouse:
    platform: str
    address: str

    @property
    def airflow_connection(self):
        return json.dumps({"conn_type": "duckdb", "host": self.address}) if self.platform == "DUCKDB" else self.address

    def connect(self):
        if self.platform == "DUCKDB":
            return duckdb.connect(self.address)
        return psycopg.connect(self.address, autocommit=True, prepare_threshold=None)

    def job(self, name):
        return (HERE / "jobs" / f"{name}.xml").read_text().replace("POSTGRES", self.platform)


def warehouses(folder, postgres, scale):
    """The same generated rows on each platform."""
    generator = Path(sysconfig.get_path("scripts")) / "tpchgen-cli"
    options = [f"--scale-factor={scale}", f"--tables={','.join(PRIMARY_KEYS)}", f"--output-dir={folder}", "--quiet"]
    subprocess.run([generator, "parquet", *options], check=True)
    both = Warehouse("DUCKDB", str(folder / "tpch.duckdb")), Warehouse("POSTGRES", postgres.new_database())
    with both[0].connect() as duck, both[1].connect() as pg:
        for table, key in PRIMARY_KEYS.items():
            duck.execute(f"create table {table} as from '{folder / table}.parquet'")
            duck.execute(f"copy {table} to '{folder / table}.csv' (header false)")
            columns = ", ".join(f"{name} {kind}" for name, kind, *_ in duck.execute(f"describe {table}").fetchall())
            pg.execute(f"create table {table} ({columns})")
            with (folder / f"{table}.csv").open("rb") as rows, pg.cursor().copy(f"copy {table} from stdin csv") as copy:
                while block := rows.read(1 << 20):
                    copy.write(block)
            pg.execute(f"alter table {table} add primary key ({key})")
            pg.execute(f"vacuum analyze {table}")
    return {warehouse.platform: warehouse for warehouse in both}


def answer(connection, query):
    """The rows, whatever their order and that of the columns."""
    cursor = connection.execute(query)
    names = [column[0] for column in cursor.description]
    return Counter(frozenset(zip(names, row, strict=True)) for row in cursor.fetchall())
