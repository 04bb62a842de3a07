"""Deploy with the handler `on_lambda.handle`, or try it here: STORE=/tmp/s python on_lambda.py"""

import os

from claimcheck import ClaimCheck
from claimcheck.adapters import aws_lambda

cc = ClaimCheck(os.environ["STORE"])


@aws_lambda.handler(cc)
def handle(payload):
    print(f"order {payload.header['order']}: {sum(1 for _ in payload)} lines")


if __name__ == "__main__":
    ticket = cc.put(({"line": n} for n in range(100_000)), header={"order": 42})
    record = {"eventSource": "aws:sqs", "messageId": "1", "body": str(ticket)}
    handle({"Records": [record]}, None)
