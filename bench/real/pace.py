#!/usr/bin/python3
"""Sends the request in a file to a server on loopback at a fixed rate, until SIGTERM.

It prints "ready" as it begins, and at the end when each request was due, on the monotonic clock,
and its latency from then. So a stall counts against every request that it holds up.
"""

import argparse
import gc
import os
import signal
import socket
import sys
import time
from array import array
from contextlib import suppress
from itertools import cycle
from pathlib import Path

CONNECTIONS = 128
MAX_SILENCE_SECONDS = 2


def length_of_answer(connection: socket.socket, request: bytes) -> int:
    """Later answers are taken to be as long as this one, which spares parsing any protocol."""
    connection.sendall(request)
    time.sleep(0.5)
    return len(connection.recv(1 << 20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("request", type=Path)
    parser.add_argument("rate", type=float, help="per second; inf sends back to back")
    arguments = parser.parse_args()
    request, gap = arguments.request.read_bytes(), 1 / arguments.rate
    connections = [
        socket.create_connection(("127.0.0.1", arguments.port)) for _ in range(CONNECTIONS)
    ]
    answer = bytearray(length_of_answer(connections[0], request))
    try:  # Whatever else runs on this core would otherwise count as the server's latency.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        print("pace: no real-time priority, so latencies include its own delays", file=sys.stderr)
    gc.disable()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print("ready", flush=True)

    times, due = array("d"), time.monotonic()
    with suppress(KeyboardInterrupt):
        for connection in cycle(connections):
            due = due + gap if gap else time.monotonic()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            connection.sendall(request)
            if connection.recv_into(answer, 0, socket.MSG_WAITALL) != len(answer):
                sys.exit("pace: the server closed a connection")
            times.extend((due, time.monotonic()))
    if time.monotonic() - (times[-1] if times else 0) > MAX_SILENCE_SECONDS:
        sys.exit("pace: the server fell silent, or its answers became shorter")
    for due, answered in zip(times[::2], times[1::2], strict=True):
        print(due, answered - due)


if __name__ == "__main__":
    main()
