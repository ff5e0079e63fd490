"""Where PostgreSQL, MySQL and SQLite differ: how to connect, and what their errors mean."""

from math import ceil
from typing import Any

import sqlalchemy as sa

from echoless.delivery.calls import Kind
from echoless.errors import EcholessError
from echoless.topology.deliver import DRIVERS

CONNECTIONS = 4
LOCK_WAIT = 1
"""Seconds. A locked row is tried again later, so that it holds up neither its batch nor a connection."""

# A missing parent row passes too: it is another record, and may be only just behind.
POSTGRESQL_BUSY = ("23503", "40001", "40P01", "55P03")
POSTGRESQL_REFUSED = ("22", "23", "P0", "44", "428C9", "54000")
MYSQL_BUSY = (1205, 1213, 1451, 1452)
MYSQL_REFUSED = (1265, 1292, 1364, 1366, 1644, 1906, 3105, 3140, 3819, 4025)


def connect(url: str, timeout: float, system: str) -> sa.Engine:
    seconds = ceil(timeout)
    try:
        address = sa.make_url(url)
        address = address.set(drivername=DRIVERS[address.drivername.partition("+")[0]])
        backend = address.get_backend_name()
        arguments: dict[str, Any] = {
            "postgresql": {"connect_timeout": seconds, "tcp_user_timeout": 1000 * seconds, "keepalives_idle": seconds},
            "mysql": {"connect_timeout": seconds, "read_timeout": seconds, "write_timeout": seconds},
            "sqlite": {"timeout": LOCK_WAIT, "isolation_level": None},
        }[backend]  # type: ignore[assignment]
        # Above this level MySQL locks the gaps between rows, and batches of inserts would deadlock.
        level = {} if backend == "sqlite" else {"isolation_level": "READ COMMITTED"}
        engine = sa.create_engine(address, connect_args=arguments, pool_pre_ping=True, hide_parameters=True, **level)
    except ImportError:
        raise EcholessError(
            f"{system} needs a database driver: pip install '.[{backend}]' in Echoless's folder"
        ) from None
    except (sa.exc.ArgumentError, ValueError):
        raise EcholessError(f"the database address of {system} cannot be read; percent-encode its password") from None

    @sa.event.listens_for(engine, "begin")
    def begin(connection: sa.Connection) -> None:
        # For each transaction, so that a pooler in between changes nothing.
        connection.exec_driver_sql(
            {
                "postgresql": "SELECT set_config('timezone', 'UTC', true),"
                f" set_config('lock_timeout', '{LOCK_WAIT}s', true),"
                f" set_config('statement_timeout', '{seconds}s', true),"
                f" set_config('idle_in_transaction_session_timeout', '{seconds}s', true)",
                "mysql": f"SET time_zone = '+00:00', innodb_lock_wait_timeout = {LOCK_WAIT}, wait_timeout = {seconds},"
                " sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')",
                "sqlite": "BEGIN IMMEDIATE",
            }[backend]
        )

    return engine


def meaning(error: sa.exc.DBAPIError) -> tuple[Kind, str]:
    """What an error says of the write, and its code. Most say nothing of it: the database is at fault."""
    cause: Any = error.orig
    number = cause.args[0] if cause.args and isinstance(cause.args[0], int) else None
    state = "" if number else getattr(cause, "sqlstate", None) or ""
    name = getattr(cause, "sqlite_errorname", "")
    code = f"{type(cause).__name__} {number or state or name}".strip()
    if state in POSTGRESQL_BUSY or number in MYSQL_BUSY or name == "SQLITE_CONSTRAINT_FOREIGNKEY":
        return Kind.BUSY, code
    is_bad = isinstance(error, sa.exc.IntegrityError | sa.exc.DataError)
    refused = is_bad or state.startswith(POSTGRESQL_REFUSED) or number in MYSQL_REFUSED
    return Kind.REFUSED if refused else Kind.UNAVAILABLE, code
