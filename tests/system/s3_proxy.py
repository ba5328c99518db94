"""A loopback HTTP proxy, in its own process, that makes an S3 server slow or faulty.

    with s3_proxy(server.endpoint, latency_s=0.02, bandwidth_bytes_per_s=80e6) as proxy:
        subprocess.run([...], env=server.env(proxy.endpoint))
        proxy.set(fault_rate=0.05, seed=1)
        proxy.set(outage=True)
        proxy.set(writable=["some/prefix/runs/"])
        proxy.counters()["bytes_down"]

Bodies move by splice(2), so they never enter this process.
"""

import collections
import contextlib
import ctypes
import fcntl
import html
import json
import os
import random
import re
import socket
import subprocess
import sys
import threading
import time
import urllib.parse
import zlib

from s3_http import Request, error_reply, header, whole_reply, with_header, without
from s3_profiles import PROFILES

SETTINGS = {
    "latency_s": 0,  # Added before each reply's first byte.
    "bandwidth_bytes_per_s": 0,  # For each connection and direction; 0 is no limit.
    "outage": False,  # Drops every connection, open or new.
    "fault_rate": 0,  # The share of matching requests that meet one of `faults`.
    # cut: the connection closes partway through the reply. lost: the server acts, and no reply comes.
    # delay: the reply comes delay_s late. 503: SlowDown. error200: a copy or the completion of an upload
    # gets an error inside a 200 (other requests get a 500). reply: the text of `reply` is the answer.
    "faults": ["cut", "delay", "503"],
    "fault_match": "",  # A regular expression, searched for in the request's line and headers.
    "fault_limit": None,  # How many more faults to inject.
    "delay_s": 1,
    "reply": "",
    "seed": 0,
    # As credentials that may change only the keys with these prefixes. [] is read-only, and None allows all.
    "writable": None,
    "profile": "plain",  # One of s3_profiles.PROFILES.
    "secret_key": "",  # Lets a profile sign a request again once it has changed it.
}
LIBC, F_SETPIPE_SZ = ctypes.CDLL(None, use_errno=True), 1031  # For Debian 11, whose Python has no splice.
STEP_BYTES = 1 << 20


class Proxy:
    def __init__(self, process):
        self.process = process
        self.port = int(process.stdout.readline())
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.lock = threading.Lock()

    def _ask(self, **message):
        with self.lock:
            print(json.dumps(message), file=self.process.stdin, flush=True)
            return collections.Counter(json.loads(self.process.stdout.readline()))

    def set(self, **settings):
        """Changes some of SETTINGS; they are in force on return."""
        unknown = settings.keys() - SETTINGS.keys()
        assert not unknown, f"no such settings: {unknown}"
        self._ask(settings=settings)

    def inject(self, fault, match="", limit=None, **settings):
        """Every matching request meets `fault`, until `limit` have. A whole reply is a fault too."""
        if fault.startswith("HTTP/"):
            fault, settings["reply"] = "reply", fault
        self.set(fault_rate=1, faults=[fault], fault_match=match, fault_limit=limit, **settings)

    def heal(self):
        self.set(fault_rate=0, outage=False)

    def counters(self, reset=False):
        """connections, requests, faults, denials, bytes_up and bytes_down (bodies), each method, LIST, and
        most_at_once (replies that were being delayed)."""
        return self._ask(reset=reset)


@contextlib.contextmanager
def s3_proxy(upstream, **settings):
    """`upstream` is the endpoint of a server on loopback."""
    command = [sys.executable, __file__, str(urllib.parse.urlsplit(upstream).port)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            proxy = Proxy(process)
            proxy.set(**settings)
            yield proxy
        finally:
            process.kill()


class State:
    def __init__(self):
        self.lock = threading.Lock()
        self.settings = dict(SETTINGS)
        self.random = random.Random(0)
        self.counters = collections.Counter()
        self.clients = set()
        self.delayed = 0
        self.profile = PROFILES["plain"]()

    def count(self, name, amount=1):
        with self.lock:
            self.counters[name] += amount

    def delay(self, seconds):
        with self.lock:
            self.delayed += 1
            self.counters["most_at_once"] = max(self.counters["most_at_once"], self.delayed)
        time.sleep(seconds)
        with self.lock:
            self.delayed -= 1

    def draw_fault(self, head):
        """Returns a fault or None, and the share of the reply that a cut lets through."""
        with self.lock:
            settings = self.settings
            if (settings["fault_limit"] == 0 or not re.search(settings["fault_match"], head)
                    or self.random.random() >= settings["fault_rate"]):
                return None, 1
            if settings["fault_limit"]:
                settings["fault_limit"] -= 1
            self.counters["faults"] += 1
            return self.random.choice(settings["faults"]), self.random.random()

    def obey(self, message):
        with self.lock:
            changes = message.get("settings", {})
            self.settings.update(changes)
            if "profile" in changes:
                self.profile = PROFILES[changes["profile"]]()
            if "seed" in changes:
                self.random.seed(changes["seed"])
            for client in self.clients if self.settings["outage"] else ():
                with contextlib.suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)
            answer = json.dumps(self.counters)
            if message.get("reset"):
                self.counters.clear()
            return answer


def splice(source, sink, size):
    if (moved := LIBC.splice(source, None, sink, None, ctypes.c_size_t(size), 0)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return moved


def read_until(source, end):
    """Takes no byte past `end`, which leaves the body in the socket for splice."""
    taken = b""
    while not taken.endswith(end):
        seen = source.recv(4096, socket.MSG_PEEK)
        if not seen:
            raise ConnectionError
        at = (taken + seen).find(end)
        taken += source.recv(len(seen) if at < 0 else at + len(end) - len(taken))
    return taken.decode("latin-1")


def denial(writable, request, batch):
    """The reply to a change outside the `writable` prefixes, or None. `batch` is a batch delete's body."""
    if writable is None or request.method in ("GET", "HEAD"):
        return None
    keys = [html.unescape(key) for key in re.findall("<Key>([^<]*)", batch.decode())] or [request.key]
    denied = [key for key in keys if not key.startswith(tuple(writable))]
    if not denied:
        return None
    if not batch:
        return error_reply(403, "AccessDenied")
    # The batch is signed as a whole, so its other keys are left for the client to send again.
    errors = "".join(f"<Error><Key>{html.escape(key).encode('ascii', 'xmlcharrefreplace').decode()}</Key>"
                     f"<Code>{'AccessDenied' if key in denied else 'InternalError'}</Code></Error>"
                     for key in keys)
    return whole_reply(200, f"<DeleteResult>{errors}</DeleteResult>")


class Connection:
    def __init__(self, state, client, server, pipe):
        self.state, self.client, self.server, self.pipe = state, client, server, pipe

    def move(self, source, sink, left, counter):
        due = time.monotonic()
        while left:
            rate = self.state.settings["bandwidth_bytes_per_s"]
            step = min(left, STEP_BYTES, int(rate / 100) + 1 if rate else left)
            held = splice(source.fileno(), self.pipe[1], step)
            if not held:
                raise ConnectionError
            left -= held
            self.state.count(counter, held)
            if rate:
                # A little credit makes up for oversleeping, without allowing a burst after a stall.
                due = max(due, time.monotonic() - 0.02) + held / rate
                time.sleep(max(0, due - time.monotonic()))
            while held:
                held -= splice(self.pipe[0], sink.fileno(), held)

    def move_body(self, head, source, sink, counter):
        if header(head, "transfer-encoding").lower() != "chunked":
            return self.move(source, sink, int(header(head, "content-length") or 0), counter)
        size = None
        while size != 0:
            line = read_until(source, b"\r\n")
            size = int(line.split(";")[0], 16)
            sink.sendall(line.encode("latin-1"))
            self.move(source, sink, size + 2, counter)

    def fault_reply(self, request, fault):
        slow = header(request, "x-amz-copy-source") or re.match(r"POST \S*uploadId=", request)
        return {"503": error_reply(503, "SlowDown"), "reply": self.state.settings["reply"],
                "error200": error_reply(200 if slow else 500, "InternalError")}.get(fault)

    def answer_in_place(self, request, left, reply):
        while left:
            dropped = len(self.client.recv(min(left, STEP_BYTES)))
            if not dropped:
                raise ConnectionError
            left -= dropped
        if request.startswith("HEAD"):
            reply = "".join(reply.partition("\r\n\r\n")[:2])
        time.sleep(self.state.settings["latency_s"])
        self.client.sendall(reply.encode("latin-1"))

    def read_reply(self):
        while (reply := read_until(self.server, b"\r\n\r\n")).split()[1] == "100":
            pass
        return reply

    def read_body(self, request, reply):
        length = 0 if request.method == "HEAD" else int(header(reply, "content-length"))
        return self.server.recv(length, socket.MSG_WAITALL) if length else b""

    def answer_decompressed(self, request, reply):
        """With the whole object, whatever range was asked for, and no length."""
        self.read_body(request, reply)
        self.server.sendall(request.dropping(["range"], self.state.settings["secret_key"]).encode("latin-1"))
        reply = self.read_reply()
        body = self.read_body(request, reply)
        reply = with_header(without(reply, "content-length", "content-encoding"), "Connection", "close")
        self.client.sendall(reply.encode("latin-1") + (body and zlib.decompress(body, wbits=31)))

    def exchange(self):
        """Carries one request and its reply. Returns whether the connection stays open."""
        request = read_until(self.client, b"\r\n\r\n")
        method, target, _ = request.split(" ", 2)
        self.state.count("requests")
        self.state.count("LIST" if "list-type=" in target else method)
        fault, share = self.state.draw_fault(request)
        if header(request, "expect"):
            self.client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        length = int(header(request, "content-length") or 0)
        batch = self.client.recv(length, socket.MSG_WAITALL) if "?delete" in target else b""
        reply = self.fault_reply(request, fault)
        settings, profile, parsed = self.state.settings, self.state.profile, Request(request)
        if not reply and (reply := denial(settings["writable"], parsed, batch) or profile.refusal(parsed)):
            self.state.count("denials")
        if reply:
            self.answer_in_place(request, length - len(batch), reply)
            return True

        if ignored := [name for name in profile.ignored(parsed) if parsed[name]]:
            request = parsed.dropping(ignored, settings["secret_key"])
        self.server.sendall(request.encode("latin-1") + batch)
        if batch:
            self.state.count("bytes_up", len(batch))
        else:
            self.move_body(request, self.client, self.server, "bytes_up")
        reply = profile.reply(parsed, self.read_reply())
        if length and int(reply.split()[1]) >= 400:
            # MinIO may now hang up without saying so. The next request would be lost, and counted twice.
            reply = with_header(reply, "Connection", "close")
        compressed = header(reply, "content-encoding") == "gzip"
        if profile.transcodes and compressed and not parsed["accept-encoding"]:
            self.answer_decompressed(parsed, reply)
            return False
        self.state.delay(settings["latency_s"] + (settings["delay_s"] if fault == "delay" else 0))
        has_body = method != "HEAD" and reply.split()[1] not in ("204", "304")
        length = int(header(reply, "content-length") or 0) if has_body else 0
        if fault == "lost" or (fault == "cut" and not length):
            return False
        self.client.sendall(reply.encode("latin-1"))
        if fault == "cut":
            self.move(self.server, self.client, int(length * share), "bytes_down")
            return False
        if has_body:
            self.move_body(reply, self.server, self.client, "bytes_down")
        return header(reply, "connection").lower() != "close"


def serve(state, client, upstream_port):
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        stack.enter_context(client)
        with state.lock:
            if state.settings["outage"]:
                return
            state.clients.add(client)
            state.counters["connections"] += 1

        @stack.callback
        def forget():
            with state.lock:
                state.clients.remove(client)

        server = stack.enter_context(socket.create_connection(("127.0.0.1", upstream_port)))
        pipe = os.pipe()
        for end in pipe:
            stack.callback(os.close, end)
        with contextlib.suppress(PermissionError):  # Past a user's pipe quota, steps are merely smaller.
            fcntl.fcntl(pipe[1], F_SETPIPE_SZ, STEP_BYTES)
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = Connection(state, client, server, pipe)
        while connection.exchange():
            pass


def main(upstream_port):
    state = State()
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)

    def accept():
        while True:
            client, _ = listener.accept()
            threading.Thread(target=serve, args=(state, client, upstream_port), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    for line in sys.stdin:
        print(state.obey(json.loads(line)), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
