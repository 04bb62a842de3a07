"""Publish the outbox and run its jobs, one at a time.

A job keeps its outbox row until it ends, and is published again if that takes too long. So a
crash anywhere, or a queue that loses a message, delays a job and never loses it.
"""

import logging
import queue
import sys
import time
from datetime import date, timedelta

from claimcheck import ClaimCheck

from . import database

RESULT_TTL = "1d"
DAYS_PER_QUERY = 7
PUBLISH_AGAIN_SECONDS = 60
MOST_ATTEMPTS = 5


def relay(path, publish):
    """Publishes first and records it second, so a job may arrive twice."""
    with database.transaction(path) as db:
        due = db.execute("SELECT job FROM outbox WHERE due <= ? ORDER BY rowid", [time.time()])
        job_ids = [row["job"] for row in due]
    for job_id in job_ids:
        publish(job_id)
        with database.transaction(path, writes=True) as db:
            again = time.time() + PUBLISH_AGAIN_SECONDS
            db.execute("UPDATE outbox SET due = ? WHERE job = ?", [again, job_id])


def sales_between(db, first_day, last_day):
    """Each range is one seek in the index; OFFSET would scan all earlier rows again."""
    next_day = "SELECT min(day) FROM sales WHERE day BETWEEN ? AND ? AND day != ?"
    done = ""
    while start := db.execute(next_day, [done or first_day, last_day, done]).fetchone()[0]:
        left = date.fromisoformat(last_day) - date.fromisoformat(start)
        done = str(date.fromisoformat(start) + min(left, timedelta(DAYS_PER_QUERY - 1)))
        yield from db.execute(
            "SELECT * FROM sales WHERE day BETWEEN ? AND ? ORDER BY day, id", [start, done]
        )


def export(path, cc, job_id):
    with database.transaction(path, writes=True) as db:
        job = db.execute("SELECT * FROM jobs WHERE id = ?", [job_id]).fetchone()
        if job["status"] in ("done", "failed"):
            return
        if job["attempts"] == MOST_ATTEMPTS:  # counted up front, so that crashes count too
            finish(db, job_id, "failed")
            return
        db.execute(
            "UPDATE jobs SET status = 'running', attempts = attempts + 1 WHERE id = ?", [job_id]
        )
    try:
        with database.transaction(path) as db:  # all ranges see one snapshot
            ticket = cc.put(sales_between(db, job["first_day"], job["last_day"]))
    except Exception:
        logging.exception("export %s failed, and will be published again", job_id)
        with database.transaction(path, writes=True) as db:
            db.execute("UPDATE jobs SET status = 'waiting' WHERE id = ?", [job_id])
        return
    with database.transaction(path, writes=True) as db:
        finish(db, job_id, "done", str(ticket))


def finish(db, job_id, status, ticket=None):
    db.execute("UPDATE jobs SET status = ?, ticket = ? WHERE id = ?", [status, ticket, job_id])
    db.execute("DELETE FROM outbox WHERE job = ?", [job_id])


def main(path, store):
    database.create(path)
    jobs = queue.SimpleQueue()  # your broker goes here
    with ClaimCheck(store, ttl=RESULT_TTL) as cc:
        while True:
            relay(path, jobs.put)
            while not jobs.empty():
                export(path, cc, jobs.get())
            time.sleep(0.2)


if __name__ == "__main__":
    main(*sys.argv[1:])
