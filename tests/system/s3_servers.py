"""A real S3 server on loopback: MinIO if there is a `minio` binary, otherwise Ceph RGW.

    with s3_server() as server:
        bucket = server.new_bucket()
        server.client.put_object(Bucket=bucket, Key="a", Body=b"1")
        subprocess.run([...], env=server.env())

TIERFS_MINIO names the MinIO binary, and TIERFS_S3_SERVER=minio|ceph|seaweedfs forces one server.
"""

import base64
import contextlib
import functools
import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

import boto3
import botocore.config
import botocore.handlers

REGION = "us-east-1"
KMS_KEY = "test-key"  # Only MinIO has it.
CEPH_PROGRAMS = ("monmaptool", "ceph-mon", "ceph-osd", "radosgw", "radosgw-admin", "ceph")
START_LIMIT_S = 120

_port_holders = []


class NoServer(Exception):
    """No server is installed; the caller skips, with this as the reason."""


def free_port():
    """It stays bound, so the kernel gives it to nobody else. A server with SO_REUSEADDR can listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _port_holders.append(holder)
    return holder.getsockname()[1]


def clean_env():
    """The environment without anything that could lead a client to another endpoint or account."""
    env = {name: value for name, value in os.environ.items()
           if not name.startswith(("AWS_", "MINIO_")) and not name.lower().endswith("_proxy")}
    return env | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.devnull,
                  "AWS_SHARED_CREDENTIALS_FILE": os.devnull}


class Server:
    """`kind` is minio, ceph or seaweedfs. BUCKET.localhost works as a virtual host."""

    def __init__(self, kind, directory):
        self.kind = kind
        self.directory = directory
        self.port = free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.region = REGION
        self.access_key = "TEST" + secrets.token_hex(8).upper()
        self.secret_key = secrets.token_hex(20)
        self.processes = []

    def env(self, endpoint=None):
        """A whole environment for a client. `endpoint` is that of a proxy, if there is one."""
        return clean_env() | {"AWS_ENDPOINT_URL": endpoint or self.endpoint, "AWS_REGION": self.region,
                              "AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}

    @functools.cached_property
    def client(self):
        config = botocore.config.Config(s3={"addressing_style": "path"}, proxies={}, max_pool_connections=32,
                                        signature_version="s3v4")
        client = boto3.session.Session().client(
            "s3", endpoint_url=self.endpoint, region_name=self.region, config=config,
            aws_access_key_id=self.access_key, aws_secret_access_key=self.secret_key)
        # Debian's botocore misreads the next reply on a connection that got no "100 Continue".
        client.meta.events.unregister("before-call.s3", botocore.handlers.add_expect_header)
        return client

    def new_bucket(self):
        name = "test-" + secrets.token_hex(6)
        self.client.create_bucket(Bucket=name)
        return name

    def scoped_keys(self, bucket, writable):
        """Variables with real keys that read the bucket, and change only keys with these prefixes."""
        if self.kind != "minio":
            raise NoServer(f"this {self.kind} gives out no scoped keys")
        arn = f"arn:aws:s3:::{bucket}"
        grants = [(["s3:ListBucket", "s3:GetObject"], [arn, f"{arn}/*"])]
        grants += [(["s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"], [f"{arn}/{prefix}*"])
                   for prefix in writable]
        policy = {"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow", "Action": actions, "Resource": resources} for actions, resources in grants]}
        sts = boto3.session.Session().client(
            "sts", endpoint_url=self.endpoint, region_name=self.region,
            config=botocore.config.Config(proxies={}),
            aws_access_key_id=self.access_key, aws_secret_access_key=self.secret_key)
        keys = sts.assume_role(RoleArn="arn:aws:iam::123456789012:role/scoped", RoleSessionName="test",
                               Policy=json.dumps(policy))["Credentials"]
        return {"AWS_ACCESS_KEY_ID": keys["AccessKeyId"], "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
                "AWS_SESSION_TOKEN": keys["SessionToken"]}

    def _log(self):
        return (self.directory / "log").read_text(errors="replace")[-3000:]

    def _start(self, *command, env=None):
        with open(self.directory / "log", "ab") as log:
            self.processes.append(subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *map(str, command)], env=clean_env() | (env or {}),
                stdin=subprocess.DEVNULL, stdout=log, stderr=log))

    def _run(self, *command):
        done = subprocess.run(list(map(str, command)), env=clean_env(), capture_output=True, text=True,
                              timeout=START_LIMIT_S)
        if done.returncode:
            raise RuntimeError(f"{command[0]} failed: {done.stderr}\n{self._log()}")

    def _wait_for(self, path):
        deadline = time.monotonic() + START_LIMIT_S
        while time.monotonic() < deadline and all(process.poll() is None for process in self.processes):
            connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
            with contextlib.closing(connection), contextlib.suppress(OSError, http.client.HTTPException):
                connection.request("GET", path)
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.05)
        raise RuntimeError(f"{self.kind} did not start:\n{self._log()}")

    def stop(self):
        for process in self.processes:
            process.kill()
            process.wait()


def _minio_binary():
    return shutil.which(os.environ.get("TIERFS_MINIO") or "minio")


def _start_minio(server):
    server._start(
        _minio_binary(), "server", "--quiet", "--address", f"127.0.0.1:{server.port}",
        "--certs-dir", server.directory / "certs", server.directory / "data",
        env={"MINIO_ROOT_USER": server.access_key, "MINIO_ROOT_PASSWORD": server.secret_key,
             "MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off",
             "MINIO_SITE_REGION": REGION, "MINIO_DOMAIN": "localhost", "MINIO_CI_CD": "on",
             "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(secrets.token_bytes(32)).decode()}",
             "MINIO_SCANNER_SPEED": "slowest", "HOME": str(server.directory)})
    server._wait_for("/minio/health/cluster")


def _start_ceph(server):
    """One monitor, and one OSD that keeps its objects in memory."""
    home, cluster_id = server.directory, uuid.uuid4()
    monitor = f"[v2:127.0.0.1:{free_port()}]"
    conf = home / "ceph.conf"
    conf.write_text(f"""[global]
fsid = {cluster_id}
mon host = {monitor}
public addr = 127.0.0.1
cluster addr = 127.0.0.1
auth cluster required = none
auth service required = none
auth client required = none
ms mon client mode = crc
run dir = {home}
crash dir = {home}
admin socket =
log file = {home}/log
mon cluster log file = /dev/null
mon data = {home}/mon
mon data avail crit = 0
paxos propose interval = 0.01
paxos min wait = 0.001
osd data = {home}/osd
osd objectstore = memstore
memstore device bytes = {16 << 30}
osd crush chooseleaf type = 0
osd pool default size = 1
osd pool default pg num = 1
osd pool default pgp num = 1
osd pool default pg autoscale mode = off
rgw data = {home}
rgw frontends = beast endpoint=127.0.0.1:{server.port} tcp_nodelay=1
rgw dns name = localhost
rgw thread pool size = 64
rgw override bucket index max shards = 1
rgw enable gc threads = false
rgw enable lc threads = false
rgw run sync thread = false
""")
    (home / "osd").mkdir()
    osd_id = uuid.uuid4()
    server._run("monmaptool", "--create", "--addv", "a", monitor, "--fsid", cluster_id, home / "monmap")
    server._run("ceph-mon", "-c", conf, "-i", "a", "--mkfs", "--monmap", home / "monmap")
    server._start("ceph-mon", "-c", conf, "-i", "a", "-f")
    server._run("/usr/bin/python3", shutil.which("ceph"), "-c", conf, "osd", "new", osd_id)
    server._run("ceph-osd", "-c", conf, "-i", "0", "--mkfs", "--osd-uuid", osd_id, "--no-mon-config")
    server._start("ceph-osd", "-c", conf, "-i", "0", "-f")
    server._start("radosgw", "-c", conf, "-f", "--ms-mon-client-mode=crc")
    server._wait_for("/")
    server._run("radosgw-admin", "-c", conf, "user", "create", "--uid=test", "--display-name=test",
                "--max-buckets=0", f"--access-key={server.access_key}", f"--secret-key={server.secret_key}")


def _start_seaweedfs(server):
    keys = {"accessKey": server.access_key, "secretKey": server.secret_key}
    identities = server.directory / "identities.json"
    identities.write_text(json.dumps({"identities": [
        {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}]}))
    ports = [f"-{part}.port{kind}={free_port()}" for part in ("master", "volume", "filer")
             for kind in ("", ".grpc")]
    server._start(
        "weed", "-logtostderr", "server", f"-dir={server.directory}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
        *ports, "-master.telemetry=false", "-master.raftHashicorp", "-master.volumeSizeLimitMB=1024",
        "-volume.max=10000", "-volume.minFreeSpace=0", f"-filer.localSocket={server.directory}/filer.sock",
        "-s3", f"-s3.port={server.port}", f"-s3.port.grpc={free_port()}", "-s3.port.iceberg=0",
        f"-s3.localSocket={server.directory}/s3.sock", f"-s3.config={identities}", "-s3.domainName=localhost",
        env={"HOME": str(server.directory), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"})
    server._wait_for("/healthz")


def server_kind():
    """The server that s3_server() would start. Raises NoServer if there is none."""
    installed = {"minio": bool(_minio_binary()), "ceph": all(map(shutil.which, CEPH_PROGRAMS)),
                 "seaweedfs": bool(shutil.which("weed"))}
    forced = os.environ.get("TIERFS_S3_SERVER")
    if forced and not installed.get(forced):
        raise RuntimeError(f"TIERFS_S3_SERVER={forced}: it must be installed, and one of {[*installed]}")
    if not forced and not installed["minio"] and not installed["ceph"]:
        raise NoServer("no S3 server: put minio on PATH, or install radosgw, ceph-mon and ceph-osd")
    return forced or ("minio" if installed["minio"] else "ceph")


@contextlib.contextmanager
def s3_server(parent=None):
    """Keeps its data in a new directory under `parent`. The server dies with the calling thread."""
    kind = server_kind()
    with tempfile.TemporaryDirectory(prefix="tierfs-s3-", dir=parent) as directory:
        server = Server(kind, Path(directory))
        try:
            {"minio": _start_minio, "ceph": _start_ceph, "seaweedfs": _start_seaweedfs}[kind](server)
            yield server
        finally:
            server.stop()
