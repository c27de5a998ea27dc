from prism_core import tables


def test_two_migrations_at_once_and_a_third_all_succeed(stack):
    env = {"DATABASE_URL": stack.new_database(), "TOPIC_PREFIX": f"{stack.name}.other"}
    both = [stack.start("migrate", **env) for _ in range(2)]
    assert [process.wait_exit() for process in both] == [0, 0]
    assert "up to date" in stack.run("migrate", **env)


def test_the_declared_tables_have_the_migrated_columns(stack):
    sql = "SELECT column_name FROM information_schema.columns WHERE table_name = %s"
    for name, table in tables.metadata.tables.items():
        assert {row["column_name"] for row in stack.query(sql, name)} == set(table.c.keys()), name


def test_event_tables_are_partitioned(stack):
    rows = stack.query("SELECT relname FROM pg_class WHERE relkind = 'p'")
    events = {"transactions", "failed_transactions", "memos", "large_transfers", "blocks"}
    assert events <= {row["relname"] for row in rows}
