"""Every page twice, through the ledger, on Celery workers that keep being killed."""

import random
from contextlib import closing

from tests.ledger import crashes
from tests.support.servers import wait_until
from tests.tasks.workers import Site


def run(broker, database, folder, pages, kills):
    """Kills pool processes in mid-page, and once the whole worker. Gives the number of kills."""
    ticket, queue = crashes.doubled_pages(folder, pages, random.Random(1))
    with closing(Site("celery", broker, folder)) as site:
        unfinished = {site.app.tasks["save_once"].delay(page, database, kills).id for page in queue}
        with site.worker(processes=4):
            wait_until(lambda: crashes.kills_in(folder) >= kills // 2, seconds=240)
        with site.worker(processes=4):
            seen = []
            while unfinished - {done["task"] for done in seen}:
                seen = site.wait_for("pages", len(seen) + 1)
        crashes.assert_exactly_once(database, ticket)
        return crashes.kills_in(folder)
