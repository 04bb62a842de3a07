"""A loopback HTTP proxy that records requests and injects faults.

    with Proxy(bucket.endpoint) as proxy:
        proxy.decide = lambda request: "cut" if request.method == "GET" else None
        store = bucket.via(proxy.url).store()

`decide` gives None, a `Reply` to send in the server's place, or the name of a fault:

    500, 503, 403    an S3 error; the server never sees the request
    reset            the connection is reset before the server sees the request
    lost             the server does the work, then the connection is reset
    lost-500         the server does the work, then the client is told that it failed
    cut              the reply's body ends early
    altered          one byte of the reply's body changes
    altered-upload   one byte of the request's body changes
    slow             the reply's body comes in a few pieces, with pauses
    drip             the reply's body comes a byte at a time, ten a second
    stall            no reply, until the client hangs up
"""

import http.client
import random
import select
import socket
import struct
import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

_PER_CONNECTION = {"connection", "content-length", "expect", "keep-alive", "transfer-encoding"}


class Request(NamedTuple):
    method: str
    path: str
    query: str
    headers: dict
    body: bytes


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple = (("Content-Type", "application/xml"),)


def s3_error(status, code):
    return Reply(status, f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode())


_ERRORS = {
    "500": s3_error(500, "InternalError"),
    "503": s3_error(503, "SlowDown"),
    "403": s3_error(403, "AccessDenied"),
}


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream, decide=lambda request: None, seed=0):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}{urlsplit(upstream).path}"
        self.decide = decide
        self.rewrite = lambda request, reply: reply
        self.requests = []
        self.random = random.Random(seed)
        self.ended = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.ended.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.upstream = http.client.HTTPConnection(self.server.upstream)
        with closing(self.upstream), suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, *self.path.partition("?")[::2], headers, body)
        self.server.requests.append(request)
        fault = self.server.decide(request)
        if isinstance(fault, Reply) or fault in _ERRORS:
            return self.send(fault if isinstance(fault, Reply) else _ERRORS[fault])
        if fault == "stall":
            while not (self.server.ended.is_set() or self.client_has_left()):
                pass
        if fault in ("reset", "stall"):
            return self.reset()
        reply = self.forward(headers, self.altered(body) if fault == "altered-upload" else body)
        if fault == "lost" or (fault == "cut" and not reply.body):
            return self.reset()
        reply = _ERRORS["500"] if fault == "lost-500" else self.server.rewrite(request, reply)
        self.send(reply, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def client_has_left(self):
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return poll.poll(100)

    def forward(self, headers, body):
        headers = {name: value for name, value in headers.items() if name != "expect"}
        self.upstream.request(self.command, self.path, body or None, headers)
        reply = self.upstream.getresponse()
        return Reply(reply.status, reply.read(), tuple(reply.getheaders()))

    def altered(self, body):
        changed = bytearray(body)
        if changed:
            changed[self.server.random.randrange(len(body))] ^= self.server.random.randrange(1, 256)
        return bytes(changed)

    def send(self, reply, fault=None):
        body = self.altered(reply.body) if fault == "altered" else reply.body
        length = len(body)
        self.send_response_only(reply.status)
        for name, value in reply.headers:
            if name.lower() not in _PER_CONNECTION:
                self.send_header(name, value)
            elif name.lower() == "content-length" and self.command == "HEAD":
                length = value
        self.send_header("Content-Length", length)
        self.end_headers()
        if self.command == "HEAD":
            return
        if fault == "cut":
            body, self.close_connection = body[: self.server.random.randrange(len(body))], True
        size = {"drip": 1, "slow": len(body) // 3 + 1}.get(fault, len(body) + 1)
        for start in range(0, len(body), size):
            if start:
                time.sleep(0.1)
            if self.server.ended.is_set():
                return self.reset()
            self.wfile.write(body[start : start + size])

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()
        self.close_connection = True
