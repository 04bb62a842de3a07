"""Anything that carries text will do. Run with a store: python on_any_transport.py /tmp/store"""

import queue
import sys

from claimcheck import ClaimCheck

cc, transport = ClaimCheck(sys.argv[1]), queue.Queue()

send = cc.wrap(transport.put)  # the function must return only once the broker has the message
send(({"line": n} for n in range(100_000)), header={"order": 42})

payload, lines = cc.open(transport.get()), 0
for batch in payload.batches():
    lines += len(batch)  # renew the message's lease here
transport.task_done()  # ack last
print(f"order {payload.header['order']}: {lines} lines")
