"""Webhooks' secrets, and the paths of their URLs, are only for roles that may change webhooks.

A grant of all tables, or pg_read_all_data, covers `webhook_secrets` too, but not a hidden row.
"""

from alembic import op

revision = "16"
down_revision = "15"

SECRETS = """
ALTER TABLE webhook_secrets ENABLE ROW LEVEL SECURITY;
CREATE POLICY writers ON webhook_secrets
USING (has_any_column_privilege('webhook_secrets'::regclass, 'INSERT, UPDATE'))
"""

# Many services put the token in the path.
URLS = r"""
UPDATE webhooks SET url = substring(url FROM '^\w+://[^/]*');
COMMENT ON COLUMN webhooks.url IS 'Only its origin; the whole is in webhook_secrets';

CREATE FUNCTION webhook_url(hook integer) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT has_table_privilege('webhook_secrets', 'SELECT') THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT regexp_replace(split_part(url, '?', 1), '://[^/]*@', '://')
        FROM webhook_secrets WHERE webhook = hook);
END $$;
COMMENT ON FUNCTION webhook_url IS 'Without user, password and query. Null for a reading role'
"""


def upgrade() -> None:
    for statements in (SECRETS, URLS):
        op.execute(statements)
