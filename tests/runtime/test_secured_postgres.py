"""TLS, ordinary roles and a streaming replica, on real servers."""

import asyncio
import json
from urllib.parse import quote, urlencode, urlsplit

import psycopg
import pytest
from sqlalchemy import text

from prism_api.database import Database
from prism_core.errors import PrismError
from prism_dev.simulator.chain import SeededChain
from prism_ops import migrate
from prism_runtime.health import Health
from prism_runtime.kafka.clients import Publisher
from prism_runtime.settings import Settings
from tests.support.recorded import assert_truth_matches
from tests.support.secured import PASSWORD, primary_and_replica
from tests.support.stack import Stack
from tests.support.storing import records_of
from tests.support.tables import snapshot
from tests.support.waiting import wait_for, wait_until_equal

pytestmark = [pytest.mark.integration, pytest.mark.long]

CHAIN = SeededChain(seed=7, transactions_per_block=30, skip_rate=0)
IN_SCHEMA = {"options": "-csearch_path=chain"}


class Pair:
    def __init__(self, primary, replica, files):
        self.primary, self.replica, self.files = primary, replica, files

    def url(self, role, server=None, database="postgres", host="127.0.0.1", **query):
        port = urlsplit((server or self.primary).url).port
        query = {"sslmode": "verify-full", "sslrootcert": self.files / "ca.pem"} | query
        login = f"{role}:{quote(PASSWORD, safe='')}"
        return f"postgres://{login}@{host}:{port}/{database}?{urlencode(query, quote_via=quote)}"

    def sql(self, *statements, server=None):
        """As the superuser. Returns the last statement's rows."""
        with psycopg.connect((server or self.primary).url, autocommit=True) as connection:
            cursor = [connection.execute(statement) for statement in statements][-1]
            return cursor.fetchall() if cursor.description else []

    def replicated(self):
        ((position,),) = self.sql("SELECT pg_current_wal_lsn()::text")
        reached = f"SELECT pg_last_wal_replay_lsn() >= '{position}'"
        wait_until_equal(lambda: self.sql(reached, server=self.replica), [(True,)])


@pytest.fixture(scope="module")
def pair():
    with primary_and_replica() as servers:
        pair = Pair(*servers)
        for role in ("indexer", "reader", "guest"):
            pair.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        pair.sql("CREATE SCHEMA chain AUTHORIZATION indexer")
        pair.replicated()
        yield pair


def publish(stack, *blocks):
    """What a refractor would, without the cost of starting one."""
    publisher = Publisher(stack.settings)
    for block in blocks:
        for topic, record in records_of(stack, block):
            publisher.send(topic, str(getattr(record, topic.key)), record.SerializeToString())
    publisher.flush()


def test_a_schemas_owner_writes_and_rebuilds_and_the_api_reads_a_replica(pair, servers, tmp_path):
    with Stack(servers, tmp_path, DATABASE_URL=pair.url("indexer", **IN_SCHEMA)) as stack:
        replica = pair.url("reader", pair.replica, **IN_SCHEMA)
        pair.sql("GRANT USAGE ON SCHEMA chain TO reader")
        pair.replicated()
        api = stack.start("api", DATABASE_URL="", DATABASE_READ_URL=replica)
        writer = stack.start("writer")
        assert "up to date" in stack.run("migrate")

        api.wait_output("may not read Prism's tables, such as accounts; grant it SELECT")
        assert api.probe("/ready") == 503
        assert "permission denied" in api.http.get("/api/memos").json()["error"]
        # Before the first partition exists: the grant on its parent must do.
        pair.sql("GRANT SELECT ON ALL TABLES IN SCHEMA chain TO reader")
        api.wait_ready()

        with api.http.stream("GET", "/api/stream?events=memo&last_event_id=0") as stream:
            publish(stack, CHAIN.block(1000), CHAIN.block(1001))
            data = next(line for line in stream.iter_lines() if line.startswith("data: "))
        assert json.loads(data.removeprefix("data: "))["slot"] in (1000, 1001)
        tables = ["transactions", "failed_transactions", "memos"]
        assert_truth_matches(stack, CHAIN, [1000, 1001], tables)
        wait_until_equal(lambda: stack.count("blocks"), 2)

        before = snapshot(stack, tables)
        stack.query("DELETE FROM memos")
        stack.run("rebuild")
        assert snapshot(stack, tables) == before
        wait_until_equal(
            lambda: api.http.get("/api/stats").json()["total_memos"], len(before["memos"])
        )
        for route in ("status", "transactions", "slots/1000", "transfers", "memos", "failures"):
            assert api.probe(f"/api/{route}") == 200, route
        assert "Traceback" not in api.output
        assert pair.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []

        pair.sql("REVOKE CREATE ON SCHEMA chain FROM indexer")
        publish(stack, CHAIN.block(900_000))  # which needs a new partition
        assert writer.wait_exit() != 0
        assert "permission denied for schema chain" in writer.output.splitlines()[-1]
        assert "Traceback" not in writer.output


def test_a_databases_owner_migrates_once_nothing_is_in_its_way(pair):
    pair.sql(
        "CREATE DATABASE own OWNER guest", "REVOKE TEMPORARY ON DATABASE own FROM PUBLIC, guest"
    )
    url = pair.url("guest", database="own")
    with pytest.raises(PrismError, match="run GRANT TEMPORARY ON DATABASE own TO guest"):
        migrate.upgrade_tables(url)
    pair.sql("GRANT TEMPORARY ON DATABASE own TO guest")
    migrate.upgrade_tables(url)
    with psycopg.connect(url) as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'from the future'")
    with pytest.raises(PrismError, match="is a newer Prism's, or another program's"):
        migrate.upgrade_tables(url)


def test_migrate_names_what_is_wrong_with_the_server_or_the_role(pair, monkeypatch):
    cases = {
        pair.url("guest"): "run GRANT CREATE ON SCHEMA public TO guest",
        pair.url("guest", **IN_SCHEMA): r"search_path \(chain\) names no schema that role guest",
        pair.url("indexer", pair.replica): "a replica belongs in DATABASE_READ_URL",
        pair.url("indexer", sslmode="disable"): "no encryption",
        pair.url("indexer", sslrootcert=pair.files / "stranger.pem"): "certificate verify failed",
        pair.url("indexer", host="localhost"): "does not match host name",
    }
    for url, words in cases.items():
        with pytest.raises(Exception, match=words):
            migrate.upgrade_tables(url)
    monkeypatch.setattr(migrate, "OLDEST_POSTGRES", 99)
    with pytest.raises(PrismError, match=r"is PostgreSQL \d\d; Prism needs 99 or later"):
        migrate.upgrade_tables(pair.url("indexer"))


def test_a_query_that_a_recovery_conflict_cancels_is_run_again(pair, caplog):
    pair.sql("CREATE TABLE chain.busy AS SELECT 1 AS n", "GRANT pg_read_all_data TO guest")
    pair.replicated()
    waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    # It sleeps on the old row only, so it ends only if the replica cancels it and it is run again.
    query = text("SELECT n, pg_sleep(CASE n WHEN 1 THEN 50 ELSE 0 END) FROM chain.busy")

    def conflict():
        wait_for(lambda: pair.sql(waiting, server=pair.replica))
        pair.sql("BEGIN; LOCK chain.busy; UPDATE chain.busy SET n = 2; COMMIT")

    async def ask():
        url = pair.url("guest", pair.replica)
        database = Database(
            Settings(database_read_url=url, api_statement_timeout_ms=60_000), Health(60)
        )
        try:
            return (await asyncio.gather(database.value(query), asyncio.to_thread(conflict)))[0]
        finally:
            await database.close()

    try:
        assert asyncio.run(ask()) == 2
    finally:
        pair.sql("REVOKE pg_read_all_data FROM guest")
    assert "unavailable" not in caplog.text
