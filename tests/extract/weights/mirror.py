"""A loopback server in the place of the published files' hosts, which can be told to misbehave."""

import hashlib
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Mirror(ThreadingHTTPServer):
    """`faults[name]` lists what happens to the next requests for a file: "cut", "stall", "wrong" or "busy"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/files"
        self.files, self.faults, self.requests = {}, defaultdict(list), Counter()
        self.silent, self.stalled, self.released = False, threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, file, content):
        """Serves `content`, and returns `file` with its hash."""
        self.files[file.name] = content
        return file._replace(sha256=hashlib.sha256(content).hexdigest())

    def close(self):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients are killed on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        if self.server.silent:
            self.server.released.wait()
        self.send_error(405)  # as some servers do

    def do_GET(self):
        server, name = self.server, self.path.removeprefix("/files/")
        server.requests[name] += 1
        fault = server.faults[name].pop(0) if server.faults[name] else None
        if fault == "busy" or name not in server.files:
            self.send_error(503 if fault else 404)
            return
        content = memoryview(server.files[name][::-1] if fault == "wrong" else server.files[name])
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2])
        if fault == "stall":
            server.stalled.set()
            server.released.wait()
        if fault != "cut":
            self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass
