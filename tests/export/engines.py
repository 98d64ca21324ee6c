"""Running an export on a frame, in Polars and in real databases."""

import datetime as dt
import io
import os
import sqlite3
import warnings
from contextlib import closing
from decimal import Decimal

import duckdb
import numpy as np
import polars as pl
import pytest

SERVER = os.environ.get("GLMPY_TEST_POSTGRES")  # a connection string
DIALECTS = [
    "duckdb",
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.skipif(not SERVER, reason="no GLMPY_TEST_POSTGRES")),
]
ENGINES = ["polars", *DIALECTS]
TYPES = {
    **{pl.Float64: "float8", pl.Float32: "real", pl.Int64: "bigint", pl.Int32: "integer"},
    **{pl.Boolean: "boolean", pl.Date: "date", pl.Datetime: "timestamp", pl.Time: "time"},
    **{pl.Duration: "interval", pl.Decimal: "numeric"},
}


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_duckdb(frame, sql):
    with duckdb.cursor() as database:
        database.execute("SET TimeZone = 'America/Denver'")  # which must not matter
        database.register("t", frame.to_arrow())
        return database.execute(f"SELECT {sql} FROM t").fetchall()


def in_sqlite(frame, sql):
    def stored(value):
        return (
            str(value) if isinstance(value, dt.date | dt.time | Decimal | dt.timedelta) else value
        )

    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({', '.join(map(quoted, frame.columns))})")
        rows = [list(map(stored, row)) for row in frame.rows()]
        database.executemany(f"INSERT INTO t VALUES ({', '.join('?' * frame.width)})", rows)
        return database.execute(f"SELECT {sql} FROM t").fetchall()


def in_postgres(frame, sql, settings="SET TimeZone = 'America/Denver'"):
    import psycopg

    def declared(name, dtype):
        zoned = getattr(dtype, "time_zone", None)
        return f"{quoted(name)} {'timestamptz' if zoned else TYPES.get(type(dtype), 'text')}"

    columns = ", ".join(declared(*item) for item in frame.schema.items())
    with psycopg.connect(SERVER) as database, database.cursor() as cursor:
        cursor.execute(f"CREATE TEMPORARY TABLE t ({columns}); {settings}")
        with cursor.copy("COPY t FROM STDIN") as copy:
            for row in frame.rows():
                copy.write_row(row)
        return cursor.execute(f"SELECT {sql} FROM t").fetchall()


RUN = {"duckdb": in_duckdb, "sqlite": in_sqlite, "postgres": in_postgres}


def exported(engine, fit, frame, s, type="response", **options):
    """[row, output], with None for null."""
    if engine == "polars":
        found = fit.to_expr(s, type, **options)
        stored = [
            e.meta.serialize() for e in (found.values() if isinstance(found, dict) else [found])
        ]
        rows = frame.select(pl.Expr.deserialize(io.BytesIO(e)) for e in stored).rows()
    else:
        found = fit.to_sql(s, type, engine, **options)
        rows = RUN[engine](frame, ", ".join(found.values()) if isinstance(found, dict) else found)
    return np.array(rows, object)


def assert_agrees(engine, fit, frame, s, type="response", **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = fit.predict(frame, s, type, **options).reshape(len(frame), -1)
    found = exported(engine, fit, frame, s, type, **options)
    assert np.isfinite(expected).any()
    np.testing.assert_allclose(found.astype(float), expected, rtol=1e-9, atol=1e-11)
    assert (np.equal(found, None) == np.isnan(expected)).all()  # null, and never NaN
