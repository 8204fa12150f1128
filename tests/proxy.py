"""A proxy on loopback that stands between a browser and a page's server, and fails as networks do."""

import math
import socket
import struct
import threading
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingTCPServer

STALL, RESET, BAD_GATEWAY, LOSE_ANSWER = "stall", "reset", "502", "lose answer"

_BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 11\r\nConnection: close\r\n\r\nBad gateway"


class Proxy(ThreadingTCPServer):
    """Passes HTTP from its own `port` to `upstream_port`, which may be changed. Without a server there, it gives 502.

    `struck` lists the first line of each request that has met a fault.
    """

    daemon_threads, request_queue_size = True, 64

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.port, self.upstream_port, self.struck = self.server_address[1], upstream_port, []
        self.changed, self.connections = threading.Condition(), set()
        self._fault, self._match, self._times = None, "", 0
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def fail(self, fault, match="", times=math.inf):
        """Let the next `times` requests whose first line holds `match` meet `fault`.

        STALL holds their traffic, with the connection open, until `mend`, and then delivers it late. RESET cuts the
        connection before the server sees the request, and LOSE_ANSWER after it has acted. Without `times`, STALL and
        RESET strike the transfers that are under way too.
        """
        with self.changed:
            self._fault, self._match, self._times = fault, match, times
            for connection in self.connections if times == math.inf and fault in (STALL, RESET) else ():
                if match in connection.line:
                    connection.strike(fault)

    def mend(self):
        with self.changed:
            self._fault = None
            for connection in self.connections:
                connection.flowing.set()

    def wait_until_struck(self, count=1):
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.struck) >= count, timeout=180)

    def stop(self):
        self.mend()
        self.shutdown()
        self.server_close()

    def admit(self, connection):
        with self.changed:
            self.connections.add(connection)
            if self._fault and self._times and self._match in connection.line:
                self._times -= 1
                connection.strike(self._fault)

    def shutdown_request(self, request):
        request.close()  # the usual shutdown would turn a reset into an orderly end


class _Connection(StreamRequestHandler):
    """Carries one request and its answer, so that each request can meet a fault of its own."""

    def handle(self):
        self.fault, self.flowing = None, threading.Event()
        self.flowing.set()
        with suppress(OSError):
            head = []
            while (line := self.rfile.readline()).strip():
                head += [line] * (not line.lower().startswith(b"connection:"))
            if head:
                self.line = head[0].decode().strip()
                self.server.admit(self)
                self._relay(head)
        with self.server.changed:
            self.server.connections.discard(self)

    def strike(self, fault):
        self.fault = fault
        if fault == STALL:
            self.flowing.clear()
        elif fault == RESET:
            self._reset()
        self.server.struck.append(self.line)
        self.server.changed.notify_all()

    def _reset(self):
        with suppress(OSError):
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.request.shutdown(socket.SHUT_RDWR)

    def _relay(self, head):
        length = next((int(line[15:]) for line in head if line.lower().startswith(b"content-length:")), 0)
        body = self.rfile.read(length)
        self.flowing.wait()
        if self.fault == RESET:
            return
        with socket.socket() as upstream:
            if self.fault == BAD_GATEWAY or upstream.connect_ex(("127.0.0.1", self.server.upstream_port)):
                self.request.sendall(_BAD_GATEWAY)
                return
            upstream.sendall(b"".join([*head, b"Connection: close\r\n\r\n", body]))
            while part := upstream.recv(1 << 16):
                if self.fault == LOSE_ANSWER:
                    self._reset()
                self.flowing.wait()
                self.request.sendall(part)
