"""A TCP relay between two of the tests' own processes, which can lose what comes back."""

import socket
import socketserver
import threading
import time
from contextlib import suppress
from select import select


class Relay(socketserver.ThreadingTCPServer):
    """Passes every request on. Where `loses(request)`, it hangs up in place of the answer.

    Each new connection first waits for `connecting_seconds`, as for a distant TLS handshake.
    """

    daemon_threads = True
    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port = self.server_address[1]
        self.loses = lambda request: False
        self.connecting_seconds = 0
        self._target = port

    def finish_request(self, caller, _):
        doomed = False
        time.sleep(self.connecting_seconds)
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target)) as target:
            for end in (caller, target):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := (sender := select([caller, target], [], [])[0][0]).recv(2**16):
                if sender is caller:
                    doomed = doomed or self.loses(data)
                    target.sendall(data)
                elif doomed:
                    return
                else:
                    caller.sendall(data)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,)).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
