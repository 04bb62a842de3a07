"""Sends a DuckDB query as pages to Celery workers, and adds up their sums."""

import os
from collections import Counter

import duckdb
from celery import Celery

from claimcheck import ClaimCheck
from claimcheck.adapters.celery import payload_task

cc = ClaimCheck(os.environ["CLAIMCHECK_STORE"])
app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])

SALES = """
    select range as id, ['north', 'south', 'west'][range % 3 + 1] as region, range % 997 as cents
    from range(2_000_000)
"""
TOTALS = "select region, sum(cents) from sales group by region"


@payload_task(cc, app, "sales", name="add_up")
def add_up(sales):
    with duckdb.connect() as db:
        return dict(db.register("sales", sales).sql(TOTALS).fetchall())


if __name__ == "__main__":
    results = add_up.send_pages(duckdb.sql(SALES))
    totals = Counter()
    for result in results:
        totals.update(result.get(timeout=120))
    print(f"{len(results)} pages:", sorted(totals.items()))
    print("the query:", sorted(duckdb.sql(f"with sales as ({SALES}) {TOTALS}").fetchall()))
