"""A loopback relay that behaves like a network: 25 ms a round trip, 80 MB/s a connection."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from multiprocessing import get_context
from urllib.parse import urlsplit

from tests.support.servers import free_port, port_open, wait_until

DELAY = 0.025
BYTES_PER_SECOND = 80e6


def _pump(source, target, turn, asking):
    buffer, free_at = memoryview(bytearray(1 << 18)), 0.0
    with suppress(OSError):
        while size := source.recv_into(buffer):
            if asking and turn["answered"]:  # the client speaks again: one more round trip
                time.sleep(DELAY)
            turn["answered"] = not asking
            # A little credit, so that the time lost in `sleep` does not lower the cap.
            free_at = max(free_at, time.perf_counter() - 0.002) + size / BYTES_PER_SECOND
            time.sleep(max(0.0, free_at - time.perf_counter()))
            target.sendall(buffer[:size])
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _serve(port, upstream):
    with socket.create_server(("127.0.0.1", port), backlog=128) as listener:
        while True:
            client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", upstream))
            turn = {"answered": True}
            for ends in ((client, server, turn, True), (server, client, turn, False)):
                ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_pump, args=ends, daemon=True).start()


@contextmanager
def slow_link(url):
    port = free_port(1)
    relay = get_context("spawn").Process(
        target=_serve, args=(port, urlsplit(url).port), daemon=True
    )
    relay.start()
    try:
        wait_until(lambda: port_open(port))
        yield f"http://127.0.0.1:{port}"
    finally:
        relay.kill()
