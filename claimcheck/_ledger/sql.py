"""The ledger's tables and statements, in SQL that PostgreSQL and SQLite share.

The tables are a stored format: a later version may add to them, but must read these rows.
"""

TABLES = (
    """CREATE TABLE IF NOT EXISTS claimcheck_payloads (
        consumer TEXT NOT NULL,
        payload_id TEXT NOT NULL,
        batch_count BIGINT NOT NULL,
        cut TEXT NOT NULL,
        created BIGINT NOT NULL,
        expires BIGINT NOT NULL,
        completed BIGINT,
        PRIMARY KEY (consumer, payload_id)
    )""",
    """CREATE TABLE IF NOT EXISTS claimcheck_batches (
        consumer TEXT NOT NULL,
        payload_id TEXT NOT NULL,
        batch BIGINT NOT NULL,
        first_item BIGINT NOT NULL,
        item_count BIGINT NOT NULL,
        PRIMARY KEY (consumer, payload_id, batch)
    )""",
    """CREATE TABLE IF NOT EXISTS claimcheck_pruned (
        consumer TEXT NOT NULL PRIMARY KEY,
        created BIGINT NOT NULL
    )""",
)

# The tables are made in one transaction, so the last stands for all.
HAS_TABLES = {
    "postgresql": "SELECT 1 WHERE to_regclass('claimcheck_pruned') IS NOT NULL",
    "sqlite": "SELECT 1 FROM sqlite_master WHERE name = 'claimcheck_pruned'",
}
# On PostgreSQL, IF NOT EXISTS fails when two connections race.
LOCK_FOR_CREATING = "SELECT pg_advisory_xact_lock(hashtext('claimcheck tables'))"

_THIS = "consumer = :consumer AND payload_id = :id"
_SAME_CUT = "batch_count = :batch_count AND cut = :cut"

IS_REGISTERED = f"SELECT 1 FROM claimcheck_payloads WHERE {_THIS} AND {_SAME_CUT}"

STATE = f"""
    SELECT {_SAME_CUT}, created >= :created AND expires >= :expires, completed IS NOT NULL, batch
    FROM claimcheck_payloads LEFT JOIN (
        SELECT batch FROM claimcheck_batches WHERE {_THIS} AND batch >= :first AND batch < :end
    ) AS recorded ON 1 = 1
    WHERE {_THIS}"""

PROGRESS = f"""
    SELECT {_SAME_CUT}, completed IS NOT NULL, batches, items
    FROM claimcheck_payloads, (
        SELECT count(*) AS batches, coalesce(sum(item_count), 0) AS items
        FROM claimcheck_batches WHERE {_THIS}
    ) AS recorded
    WHERE {_THIS}"""

REGISTER = """
    INSERT INTO claimcheck_payloads (consumer, payload_id, batch_count, cut, created, expires)
    VALUES (:consumer, :id, :batch_count, :cut, :created, :expires)
    ON CONFLICT DO NOTHING"""

EXTEND = f"""
    UPDATE claimcheck_payloads SET
        created = CASE WHEN created < :created THEN :created ELSE created END,
        expires = CASE WHEN expires < :expires THEN :expires ELSE expires END
    WHERE {_THIS} AND {_SAME_CUT} AND (created < :created OR expires < :expires)"""

# Looking for the record too makes a snapshot from before a prune see both rows or neither.
RECORD = f"""
    INSERT INTO claimcheck_batches (consumer, payload_id, batch, first_item, item_count)
    SELECT consumer, payload_id, :batch, :first_item, :item_count FROM claimcheck_payloads
    WHERE {_THIS} AND {_SAME_CUT}
        AND NOT EXISTS (SELECT 1 FROM claimcheck_batches WHERE {_THIS} AND batch = :batch)
    ON CONFLICT DO NOTHING"""

# Walks down from :batch, and gives -1 if none is missing. One index look-up a step: with EXISTS
# the planner may read all of the payload's rows instead.
LAST_MISSING = f"""
    WITH RECURSIVE walk (step) AS (
        SELECT CAST(:batch AS BIGINT)
        UNION ALL
        SELECT step - 1 FROM walk
        WHERE (SELECT 1 FROM claimcheck_batches WHERE {_THIS} AND batch = step) IS NOT NULL
    )
    SELECT min(step) FROM walk"""

COMPLETE = f"""
    UPDATE claimcheck_payloads SET completed = :now
    WHERE {_THIS} AND {_SAME_CUT} AND completed IS NULL
        AND batch_count = (SELECT count(*) FROM claimcheck_batches WHERE {_THIS})"""

IS_PRUNED = "SELECT 1 FROM claimcheck_pruned WHERE consumer = :consumer AND created >= :created"

_OLD = "consumer = :consumer AND created < :created AND expires < :expires"

NEWEST_OLD = f"SELECT max(created) FROM claimcheck_payloads WHERE {_OLD}"

MARK_PRUNED = """
    INSERT INTO claimcheck_pruned (consumer, created) VALUES (:consumer, :newest)
    ON CONFLICT (consumer) DO UPDATE SET created = excluded.created
    WHERE claimcheck_pruned.created < excluded.created"""

DROP_PAYLOADS = f"DELETE FROM claimcheck_payloads WHERE {_OLD} AND created <= :newest"

DROP_BATCHES = """
    DELETE FROM claimcheck_batches WHERE consumer = :consumer AND NOT EXISTS (
        SELECT 1 FROM claimcheck_payloads AS kept
        WHERE kept.consumer = :consumer AND kept.payload_id = claimcheck_batches.payload_id
    )"""
