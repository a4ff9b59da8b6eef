import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pyg_setpool.data.io import download


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        reply = self.server.replies.get(self.path, b"HTTP/1.0 404 Not Found\r\n\r\n")
        self.wfile.write(reply(self) if callable(reply) else reply)


@pytest.fixture(autouse=True)
def collection(monkeypatch):
    """A loopback server instead of the TU collection.

    `replies` maps a path to raw HTTP, or to a function of the request handler that returns it.
    """
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.replies, server.requests = {}, []
        monkeypatch.setattr(download, "TU_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(download, "BACKOFF_SECONDS", 0)
        monkeypatch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=(0.001,), daemon=True).start()
        yield server
        server.shutdown()
