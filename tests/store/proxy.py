"""An HTTP proxy on loopback that fails, cuts or holds back chosen requests."""

import http.client
import re
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import rocprof_pipeline as rp

WRITES = "PUT|POST|DELETE"
_SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Reduce your rate.</Message></Error>"
_DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied.</Message></Error>"


class Proxy(ThreadingHTTPServer):
    """`rule` is called with "METHOD /path?query" before each request, and may name a fault:

    "503" or "403" to refuse it, "lost" to carry it out and answer 503, or "cut" to stop halfway
    through the answer.
    """

    request_queue_size = 64

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.url = port, f"http://127.0.0.1:{self.server_port}"
        self.follow(lambda request: None)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def follow(self, rule):
        self.rule, self.requests = rule, []

    def fail(self, number, fault="503", times=None):
        """The request of that number, and its repeats: `times` in all, or for good."""
        numbers, failed, lock = iter(range(1 << 30)), [], threading.Lock()

        def rule(request):
            with lock:
                if next(numbers) == number or (failed[:1] == [request] and len(failed) != times):
                    failed.append(request)
                    return fault
            return None

        self.follow(rule)
        return failed


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = f"{self.command} {self.path}"
        self.server.requests.append(request)
        fault = self.server.rule(request)
        if fault not in ("503", "403"):
            with closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as store:
                store.request(self.command, self.path, body, dict(self.headers))
                answer = store.getresponse()
                status, headers, content = answer.status, dict(answer.headers), answer.read()
        if fault in ("503", "403", "lost"):
            status, headers, content = (
                (403, {}, _DENIED) if fault == "403" else (503, {}, _SLOW_DOWN)
            )
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if fault == "cut":
            content, self.close_connection = content[: len(content) // 2], True
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def handle(self):
        with suppress(ConnectionError):
            super().handle()


def at_each_request(proxy, prepare, act, befall, kinds="", least=3):
    """`befall(place, is_later)` is the rule for one request like `kinds`, and for all after it."""
    for number in count():
        proxy.follow(lambda request: None)
        place, seen, lock = prepare(), [], threading.Lock()

        def rule(request, place=place, seen=seen, lock=lock, number=number):
            with lock:
                is_counted = bool(re.match(kinds, request))
                seen += [request] * is_counted
                is_due = len(seen) == number + 1 and is_counted
                return befall(place, not is_due) if len(seen) > number else None

        proxy.follow(rule)
        is_done = False
        with suppress(rp.ProfilerError):
            is_done = "failed" not in act(place)["status"]
        proxy.follow(lambda request: None)
        if len(seen) <= number:
            assert is_done and number > least
            return
        yield place, is_done
