"""Builds and runs server/, which leaves nearly all of the CPU to the clients. The tests use a real server."""

import contextlib
import http.client
import socket
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

from s3_servers import Server
from support import run

COUNTERS = ("requests", "GET", "bytes_up", "bytes_down")  # The last three are of objects alone.
PIPELINE = 500


class Link:
    """The slow port."""

    def __init__(self, process):
        self.process = process
        self.endpoint = f"http://127.0.0.1:{int(process.stdout.readline())}"
        self.before = [0] * len(COUNTERS)

    def counters(self, reset=False):
        print(file=self.process.stdin, flush=True)
        totals = list(map(int, self.process.stdout.readline().split()))
        counts = {name: total - before for name, total, before in zip(COUNTERS, totals, self.before)}
        if reset:
            self.before = totals
        return counts


class CheapServer(Server):
    def __init__(self, directory, process):
        super().__init__("cheap", directory)
        self.link, self.port = Link(process), int(process.stdout.readline())
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.connection = http.client.HTTPConnection("127.0.0.1", self.port)

    def put(self, path, body, headers=()):
        """Many times quicker than `client`. One thread at a time."""
        self.connection.request("PUT", urllib.parse.quote(path), body, dict(headers))
        with self.connection.getresponse() as reply:
            assert reply.status == 200, reply.read()
            reply.read()

    def copy(self, source, paths):
        """Quicker again, as it does not wait for each reply."""
        with socket.create_connection(("127.0.0.1", self.port)) as peer:
            for first in range(0, len(paths), PIPELINE):
                batch, replies = paths[first:first + PIPELINE], b""
                peer.sendall("".join(f"PUT {urllib.parse.quote(path)} HTTP/1.1\r\n"
                                     f"x-amz-copy-source: {source}\r\n\r\n" for path in batch).encode())
                while replies.count(b"</CopyObjectResult>") < len(batch):
                    replies += (more := peer.recv(1 << 20))
                    assert more and b"<Error>" not in replies, replies


@contextlib.contextmanager
def cheap_s3(parent, latency_s, bandwidth_bytes_per_s):
    """Keeps the objects in a file under `parent`."""
    with tempfile.TemporaryDirectory(prefix="tierfs-s3-") as folder, \
            tempfile.TemporaryDirectory(prefix="tierfs-s3-", dir=parent) as data:
        program = Path(folder, "server")
        run("cc", "-O1", "-D_GNU_SOURCE", "-o", program, *Path(__file__).with_name("server").glob("*.c"),
            *run("pkg-config", "--cflags", "--libs", "glib-2.0").stdout.split())
        command = [program, f"{data}/objects", str(latency_s * 1e3), str(bandwidth_bytes_per_s / 1e6)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield CheapServer(Path(data), process)
            finally:
                process.kill()
