"""Connections, transactions and the clock, alike on SQLite and PostgreSQL."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from filelock import FileLock
from sqlalchemy import URL, Connection, create_engine, event, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session

from bisector.errors import BadInput, Fault
from bisector.store.clock import Now

MIGRATION_LOCK = 0xB15EC7  # any number, as long as every process uses the same
# Without the last two, a connection to a host that has vanished hangs for a quarter of an hour.
POSTGRES_OPTIONS = {"connect_timeout": 10, "keepalives_idle": 10, "tcp_user_timeout": 20_000}
# A process that freezes inside a transaction must lose its row locks before its lease runs out.
RELEASE_LOCKS = text("SET LOCAL idle_in_transaction_session_timeout = '20s'")


class Database:
    """Opening one brings its tables up to date."""

    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.now = Now()
        # Called after a commit that queued a probe. A wake-up sent earlier could find nothing to claim.
        self.on_work: Callable[[], None] = lambda: None
        try:
            if self.is_sqlite:
                self._open_sqlite()
            else:
                self.engine = create_engine(
                    self.url, pool_pre_ping=True, max_overflow=20, connect_args=POSTGRES_OPTIONS
                )
                self._migrate()
        except ImportError:
            raise Fault("PostgreSQL needs the 'postgres' extra: pip install '.[postgres]'") from None
        except (DBAPIError, OSError) as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise Fault(f"cannot open the database {self.url}: {cause}") from None

    @contextmanager
    def read(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            session.connection(execution_options={"writes": True})
            if not self.is_sqlite:
                session.execute(RELEASE_LOCKS)
            yield session
        if session.info.get("queued_work"):
            self.on_work()

    def clock(self, session: Session) -> float:
        return session.execute(select(self.now)).scalar_one()

    def take_turns(self, session: Session, name: str) -> None:
        """Wait for other writers that gave this name. On SQLite all writers take turns anyway."""
        if not self.is_sqlite:
            session.execute(text("SELECT pg_advisory_xact_lock(hashtext(:name))"), {"name": name})

    def close(self) -> None:
        self.engine.dispose()

    def _open_sqlite(self) -> None:
        path = Path(self.url.database or "")
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        self.engine = create_engine(self.url, connect_args={"timeout": 60}, max_overflow=-1)
        event.listen(self.engine, "connect", _configure_sqlite)
        event.listen(self.engine, "begin", _begin_sqlite)
        with FileLock(f"{path}.lock"):
            self._migrate()

    def _migrate(self) -> None:
        folder = resources.files("bisector.migrations")
        known = sorted(file.name[:4] for file in (folder / "versions").iterdir() if file.name[:4].isdigit())
        with self.engine.execution_options(writes=True).begin() as connection:
            if not self.is_sqlite:
                connection.execute(text("SELECT pg_advisory_xact_lock(:key)"), {"key": MIGRATION_LOCK})
            # Importing Alembic would add a quarter of a second to the start, so only an older database gets it.
            if not inspect(connection).has_table("alembic_version"):
                return _create_tables(connection, known[-1])
            if (current := connection.scalar(text("SELECT version_num FROM alembic_version"))) == known[-1]:
                return None
            if current and current not in known:
                raise Fault(f"the database {self.url} was written by a newer Bisector; upgrade this one")
            from alembic import command, config

            alembic = config.Config(attributes={"connection": connection})
            alembic.set_main_option("script_location", str(folder).replace("%", "%%"))
            command.upgrade(alembic, "head")


def _create_tables(connection: Connection, revision: str) -> None:
    from bisector.store import github, tables, watches  # noqa: F401  (each declares tables)

    tables.Base.metadata.create_all(connection, checkfirst=False)
    connection.execute(text("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"))
    connection.execute(text("INSERT INTO alembic_version VALUES (:revision)"), {"revision": revision})


def _parse(url: str) -> URL:
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise BadInput("BISECTOR_DATABASE_URL is not a URL such as postgresql://user@host/bisector") from None
    if parsed.drivername in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() not in ("sqlite", "postgresql") or parsed.database in (None, "", ":memory:"):
        raise BadInput(f"BISECTOR_DATABASE_URL must name a SQLite file or a PostgreSQL database, not {parsed}")
    return parsed


def _configure_sqlite(connection: sqlite3.Connection, _: Any) -> None:
    connection.isolation_level = None  # we say BEGIN ourselves
    for pragma in ("journal_mode=WAL", "foreign_keys=ON", "synchronous=NORMAL"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A plain BEGIN that later writes fails at once on a lock, whatever the timeout.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
