"""Accept export jobs, say how they are doing, and stream their results."""

import json
import uuid
from datetime import date, datetime, timezone

from flask import Flask, Response, abort, request, url_for
from werkzeug.exceptions import HTTPException

from claimcheck import ClaimCheck, ClaimCheckError, PayloadMissing

from . import database

MOST_OPEN_JOBS = 1 + 8  # running and waiting
RETRY_AFTER_SECONDS = 5


def requested_days():
    try:
        first, last = (date.fromisoformat(request.json[name]) for name in ("from", "to"))
    except (KeyError, TypeError, ValueError):
        abort(400, 'send JSON like {"from": "2027-01-01", "to": "2027-01-31"}')
    if first > last:
        abort(400, '"from" is after "to"')
    return first.isoformat(), last.isoformat()


def admit(db, key, days):
    """The id of the key's job, which is made if it is new. A repeat is never turned away."""
    if job := db.execute("SELECT * FROM jobs WHERE key = ?", [key]).fetchone():
        if (job["first_day"], job["last_day"]) != days:
            abort(409, "this Idempotency-Key was used with other dates; use a new key")
        return job["id"]
    if db.execute("SELECT count(*) FROM outbox").fetchone()[0] >= MOST_OPEN_JOBS:
        abort(429, "too many exports are waiting", retry_after=RETRY_AFTER_SECONDS)
    job_id = uuid.uuid4().hex
    db.execute(
        "INSERT INTO jobs (id, key, first_day, last_day) VALUES (?, ?, ?, ?)", [job_id, key, *days]
    )
    db.execute("INSERT INTO outbox (job) VALUES (?)", [job_id])
    return job_id


def create_app(path, store):
    database.create(path)
    app, cc = Flask(__name__), ClaimCheck(store)
    app.config["MAX_CONTENT_LENGTH"] = 4096

    def look_up(job_id):
        with database.transaction(path) as db:
            job = db.execute("SELECT * FROM jobs WHERE id = ?", [job_id]).fetchone()
        if job is None:
            abort(404, "there is no such export")
        if job["ticket"] is None:
            return job["status"], None
        ticket = cc.ticket(job["ticket"])
        return "done" if datetime.now(timezone.utc) < ticket.expires else "expired", ticket

    @app.post("/exports")
    def submit():
        key, days = request.headers.get("Idempotency-Key", ""), requested_days()
        if not 0 < len(key) <= 200:
            abort(400, "send an Idempotency-Key header of 1 to 200 characters")
        with database.transaction(path, writes=True) as db:
            job_id = admit(db, key, days)
        return {"id": job_id}, 202, {"Location": url_for("status", job_id=job_id)}

    @app.get("/exports/<job_id>")
    def status(job_id):
        state, ticket = look_up(job_id)
        if state != "done":
            return {"status": state}
        facts = {"rows": ticket.count, "expires": ticket.expires.isoformat()}
        return {"status": state, "result": url_for("result", job_id=job_id), **facts}

    @app.get("/exports/<job_id>/result")
    def result(job_id):
        state, ticket = look_up(job_id)
        if state != "done":
            abort(410 if state == "expired" else 409, f"the export's status is {state}")
        payload = cc.open(ticket)
        try:
            payload.verify()  # while the status code can still say so
        except PayloadMissing:
            abort(410, "the result is gone; export it again under a new key")
        except ClaimCheckError:
            app.logger.exception("cannot read export %s", job_id)
            abort(503, "the result cannot be read now", retry_after=RETRY_AFTER_SECONDS)
        chunks = ("".join(json.dumps(row) + "\n" for row in rows) for rows in payload.batches())
        return Response(chunks, mimetype="application/x-ndjson")

    @app.errorhandler(HTTPException)
    def as_json(error):
        headers = dict(error.get_headers()) | {"Content-Type": "application/json"}
        return {"error": error.description}, error.code, headers

    return app
