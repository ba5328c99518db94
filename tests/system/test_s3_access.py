"""Finding the bucket and the credentials, and saying what is wrong when that fails."""

import contextlib
import email.utils
import errno
import http.server
import json
import select
import socket
import socketserver
import ssl
import threading
import time
import urllib.parse

import pytest

from s3_proxy import error_reply
from s3_servers import KMS_KEY
from support import (
    DIRECTORY, MIB, Link, assert_tree, fails_with, pattern, read_tree, run, wait_for, write_tree,
)

pytestmark = pytest.mark.s3_only

FILES = {"d/a": b"a", "d/b": b"b"}
ROLE = "arn:aws:iam::123456789012:role/reader"


def serve(rig, handler):
    """Returns the port, on loopback."""
    server = rig.undo.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    rig.undo.callback(server.shutdown)
    return server.server_address[1]


def serve_answers(rig, answer):
    """Returns an endpoint that replies with answer(method, path, headers, body), or with 403 for None."""
    class Handler(http.server.BaseHTTPRequestHandler):
        def reply(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
            text = answer(self.command, self.path, self.headers, body)
            self.send_response(403 if text is None else 200)
            self.end_headers()
            self.wfile.write((text or "").encode())

        do_GET = do_PUT = do_POST = reply

    return f"http://127.0.0.1:{serve(rig, Handler)}"


def take_keys(rig):
    """Takes the keys out of the mount's environment."""
    return rig.environment.pop("AWS_ACCESS_KEY_ID"), rig.environment.pop("AWS_SECRET_ACCESS_KEY")


def write_aws_file(rig, variable, text):
    path = rig.root / variable
    path.write_text(text)
    rig.environment[variable] = str(path)


def assert_works(rig):
    rig.mount(FILES)
    assert (rig / "d/a").read_bytes() == b"a"
    (rig / "new").write_bytes(b"new")
    rig.flush()
    assert rig.cold.read("new") == b"new"


def test_the_endpoint_may_come_from_the_environment(rig):
    del rig.cold.settings["endpoint"]
    assert_works(rig)


def test_virtual_host_addressing(rig, proxy):
    rig.cold.settings |= {"endpoint": f"http://localhost:{proxy.port}", "addressing": "virtual"}
    proxy.inject("503", match=r"\r\n[Hh]ost: ?localhost")
    assert_works(rig)
    assert not proxy.counters()["faults"]


def test_tls_trusts_only_the_given_ca_or_the_systems(rig, cold_s3_server):
    key, certificate = rig.root / "key.pem", rig.root / "ca.pem"
    run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
        "-keyout", key, "-out", certificate, "-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (contextlib.suppress(OSError), context.wrap_socket(self.request, server_side=True) as client,
                  socket.create_connection(("127.0.0.1", cold_s3_server.port)) as server):
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    if not (data := source.recv(1 << 16)):
                        return
                    (server if source is client else client).sendall(data)

    port = serve(rig, Relay)
    rig.cold.settings["endpoint"] = f"https://127.0.0.1:{port}"
    assert "ca_file" in rig.refused_mount()
    rig.cold.settings |= {"endpoint": f"https://localhost:{port}", "ca_file": certificate}
    assert "host name" in rig.refused_mount()
    rig.cold.settings["endpoint"] = f"https://127.0.0.1:{port}"
    assert_works(rig)

    del rig.cold.settings["ca_file"]
    run("mount", "-t", "tmpfs", "none", "/etc/ssl/certs")
    rig.undo.callback(run, "umount", "/etc/ssl/certs")
    run("cp", certificate, "/etc/ssl/certs/ca-bundle.crt")  # Where RHEL has the system's.
    rig.remount()


@pytest.mark.parametrize("told_by", ["the server", "a redirect"])
def test_the_region_is_discovered_unless_the_config_fixes_it(rig, proxy, cold_s3_server, told_by):
    if told_by == "a redirect":
        moved = error_reply(301, "PermanentRedirect", headers="x-amz-bucket-region: us-east-1\r\n")
        proxy.inject(moved, match="/eu-west-1/s3/")
    elif cold_s3_server.kind != "minio":
        pytest.skip(f"{cold_s3_server.kind} accepts any region")
    rig.cold.settings["region"] = "eu-west-1"
    assert "in region us-east-1, not eu-west-1" in rig.refused_mount()
    del rig.cold.settings["region"]
    rig.environment["AWS_REGION"] = "eu-west-1"
    assert_works(rig)


def test_a_first_mount_says_what_is_wrong(rig, proxy):
    hour_ago = email.utils.formatdate(time.time() - 3600, usegmt=True)
    proxy.inject(error_reply(403, "RequestTimeTooSkewed", headers=f"Date: {hour_ago}\r\n"))
    assert "clock is 60 minutes ahead" in rig.refused_mount()
    proxy.heal()
    secret = rig.environment["AWS_SECRET_ACCESS_KEY"]
    rig.environment["AWS_SECRET_ACCESS_KEY"] = "wrong-secret"
    message = rig.refused_mount()
    assert "refused the credentials" in message and "wrong-secret" not in message + rig.log()
    rig.environment["AWS_SECRET_ACCESS_KEY"] = secret
    rig.cold.address, address = "s3://no-such-bucket/p", rig.cold.address
    assert "no such bucket" in rig.refused_mount()
    rig.cold.address = address
    assert_works(rig)


@pytest.mark.parametrize("code, words", [("InvalidObjectState", "archived"), ("AccessDenied", "denied")])
def test_an_unreadable_object_has_its_own_message(rig, proxy, code, words):
    rig.mount(FILES)
    proxy.inject(error_reply(403, code), match=r"^GET \S*/d/a ")
    with fails_with(errno.EIO):
        (rig / "d/a").read_bytes()
    assert [line for line in rig.log().splitlines() if "d/a" in line and words in line]
    assert words in rig.promote("d/a", expect=1).stderr
    assert (rig / "d/b").read_bytes() == b"b"
    proxy.heal()
    assert (rig / "d/a").read_bytes() == b"a"


def test_a_public_bucket_is_read_anonymously(rig, cold_s3_server):
    take_keys(rig)
    assert "anonymous = true" in rig.refused_mount()
    rig.cold.settings["anonymous"] = True
    assert "denied" in rig.refused_mount()
    if cold_s3_server.kind == "seaweedfs":
        pytest.skip("this SeaweedFS takes no such bucket policy")
    rig.cold.allow_anyone("s3:GetObject", "s3:ListBucket")
    rig.mount(FILES)
    assert (rig / "d/a").read_bytes() == b"a"
    with fails_with(errno.EROFS):
        (rig / "new").write_bytes(b"new")


def test_a_rewritten_credentials_file_is_picked_up(rig):
    key_id, secret = take_keys(rig)
    text = f"[default]\naws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n"
    write_aws_file(rig, "AWS_SHARED_CREDENTIALS_FILE", text)
    rig.mount(FILES)
    rig.wait_scanned()
    write_aws_file(rig, "AWS_SHARED_CREDENTIALS_FILE", text.replace(secret, "revoked"))
    (rig / "new").write_bytes(b"new")
    assert "refused the credentials" in wait_for(lambda: rig.peek()["failing"], "a stuck upload")[0]["error"]
    write_aws_file(rig, "AWS_SHARED_CREDENTIALS_FILE", text)
    assert (rig / "d/a").read_bytes() == b"a"
    wait_for(lambda: rig.cold.read("new"), "the upload to resume")
    assert secret not in rig.log()


def test_refused_credentials_show_in_status_and_pause_the_scan(rig, proxy):
    rig.mount(FILES, options=["no_scan"])
    proxy.inject(error_reply(400, "ExpiredToken"))
    rig.remount(options=[])
    with fails_with(errno.EIO):
        (rig / "d/a").read_bytes()
    assert "refused the credentials" in rig.tier("cold")["error"]
    proxy.counters(reset=True)
    started = time.monotonic()
    for _ in range(20):
        assert rig.status()["scanning"]
    assert proxy.counters()["requests"] < 20 + 2 * (time.monotonic() - started)
    proxy.heal()
    rig.wait_scanned()
    assert rig.tier("cold")["healthy"] and (rig / "d/a").read_bytes() == b"a"


def test_credential_process(rig):
    key_id, secret = take_keys(rig)
    printed = rig.root / "my keys"
    printed.write_text(json.dumps({"Version": 1, "AccessKeyId": key_id, "SecretAccessKey": secret}))
    write_aws_file(rig, "AWS_CONFIG_FILE", f"[profile p]\ncredential_process = cat '{printed}'\n")
    rig.cold.settings["profile"] = "p"
    assert_works(rig)


def test_a_profile_assumes_a_role(rig, proxy, cold_s3_server):
    if cold_s3_server.kind != "minio":
        pytest.skip(f"this {cold_s3_server.kind} has no STS")
    key_id, secret = take_keys(rig)
    write_aws_file(rig, "AWS_CONFIG_FILE", f"[default]\nrole_arn = {ROLE}\nsource_profile = base\n"
                   f"[profile base]\naws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n")
    proxy.inject(error_reply(403, "AccessDenied"), match=f"Credential={key_id}/[^,]*/s3/")
    assert_works(rig)


def test_web_identity_is_renewed_with_the_current_token(rig):
    key_id, secret = take_keys(rig)
    tokens = []

    def sts(_method, _path, _headers, body):
        form = dict(urllib.parse.parse_qsl(body))
        if form["Action"] == "AssumeRoleWithWebIdentity" and form["RoleArn"] == ROLE:
            tokens.append(form["WebIdentityToken"])
            expiry = time.strftime("%FT%TZ", time.gmtime(time.time() + 3))
            return (f"<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>{key_id}</AccessKeyId>"
                    f"<SecretAccessKey>{secret}</SecretAccessKey><Expiration>{expiry}</Expiration>"
                    "</Credentials></AssumeRoleWithWebIdentityResult></R>")

    rig.environment |= {"AWS_ROLE_ARN": ROLE, "AWS_ENDPOINT_URL_STS": serve_answers(rig, sts)}
    write_aws_file(rig, "AWS_WEB_IDENTITY_TOKEN_FILE", "first+&\n")
    assert_works(rig)
    write_aws_file(rig, "AWS_WEB_IDENTITY_TOKEN_FILE", "second")
    wait_for(lambda: rig.refresh() and tokens[-1] == "second", "a renewal")
    assert tokens[0] == "first+&"


def test_the_container_endpoint(rig):
    keys = json.dumps(dict(zip(["AccessKeyId", "SecretAccessKey"], take_keys(rig))))
    endpoint = serve_answers(rig, lambda _method, _path, headers, _body:
                             keys if headers["authorization"] == "token" else None)
    rig.environment["AWS_CONTAINER_CREDENTIALS_FULL_URI"] = f"{endpoint}/keys"
    assert "container endpoint gave no credentials" in rig.refused_mount()
    write_aws_file(rig, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "token\n")
    assert_works(rig)


def test_for_another_server_instance_metadata_is_asked_only_if_the_config_says_so(rig, proxy):
    roles = "/latest/meta-data/iam/security-credentials/"
    keys = json.dumps(dict(zip(["AccessKeyId", "SecretAccessKey"], take_keys(rig))))
    answers = {("PUT", "/latest/api/token", None): "t", ("GET", roles, "t"): "r",
               ("GET", f"{roles}r", "t"): keys,
               ("GET", "/latest/meta-data/placement/region", "t"): "eu-north-1"}
    asked = []

    def stand_in(method, path, headers, _body):
        asked.append(path)
        return answers.get((method, path, headers["x-aws-ec2-metadata-token"]))

    rig.environment["AWS_EC2_METADATA_SERVICE_ENDPOINT"] = serve_answers(rig, stand_in)
    del rig.environment["AWS_EC2_METADATA_DISABLED"], rig.environment["AWS_REGION"]
    assert "instance_metadata = true" in rig.refused_mount() and not asked
    rig.cold.settings["instance_metadata"] = True
    moved = error_reply(301, "PermanentRedirect", headers="x-amz-bucket-region: us-east-1\r\n")
    proxy.inject(moved, match="/eu-north-1/s3/")
    assert_works(rig)
    assert proxy.counters()["faults"], "the first request did not go to the instance's region"


@pytest.mark.parametrize("named_by", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "the config"])
def test_an_identity_token_goes_to_no_server_that_is_not_named_as_sts(rig, proxy, named_by):
    take_keys(rig)
    del rig.environment["AWS_ENDPOINT_URL"]
    if named_by.startswith("AWS"):
        rig.environment[named_by] = rig.cold.settings.pop("endpoint")
    rig.environment["AWS_ROLE_ARN"] = ROLE
    write_aws_file(rig, "AWS_WEB_IDENTITY_TOKEN_FILE", "token")
    assert "AWS_ENDPOINT_URL_STS" in rig.refused_mount()
    assert not proxy.counters()["connections"]


def test_a_profile_role_ranks_above_the_web_identity_of_the_environment(rig):
    key_id, secret = take_keys(rig)
    asked = []

    def sts(_method, _path, _headers, body):
        form = dict(urllib.parse.parse_qsl(body))
        asked.append((form["Action"], form["RoleArn"]))
        return (f"<R><AssumeRoleResult><Credentials><AccessKeyId>{key_id}</AccessKeyId>"
                f"<SecretAccessKey>{secret}</SecretAccessKey></Credentials></AssumeRoleResult></R>")

    rig.environment |= {"AWS_ROLE_ARN": f"{ROLE}-of-the-pod", "AWS_PROFILE": "data",
                        "AWS_ENDPOINT_URL_STS": serve_answers(rig, sts)}
    write_aws_file(rig, "AWS_WEB_IDENTITY_TOKEN_FILE", "token")
    write_aws_file(rig, "AWS_CONFIG_FILE", f"[profile data]\nrole_arn = {ROLE}\nsource_profile = base\n"
                   "[profile base]\naws_access_key_id = a\naws_secret_access_key = b\n")
    assert_works(rig)
    assert set(asked) == {("AssumeRole", ROLE)}


def test_flags_and_mount_options_name_the_server_and_the_profile(rig, proxy):
    key_id, secret = take_keys(rig)
    write_aws_file(rig, "AWS_SHARED_CREDENTIALS_FILE",
                   f"[p]\naws_access_key_id = {key_id}\naws_secret_access_key = {secret}\n")
    rig.environment |= {"AWS_REGION": "eu-west-1"}
    proxy.inject(error_reply(403, "AccessDenied"), match="/eu-west-1/s3/")
    flags = ["--endpoint", rig.cold.settings.pop("endpoint"), "--region", "us-east-1"]
    assert "denied" in rig.refused_mount(flags=[*flags, "--anonymous"])
    assert "cold.profile" in rig.refused_mount(flags=[*flags, "--anonymous", "--profile", "p"])
    rig.mount(FILES, flags=[*flags, "--profile", "p"])
    assert (rig / "d/a").read_bytes() == b"a"
    rig.umount()

    helper = rig.root / "mount.tierfs"
    helper.symlink_to(rig.binary)
    options = (f"hot={rig.hot},warm={rig.warm},endpoint={proxy.endpoint},region=us-east-1,profile=p,"
               "requester_pays,sse=aws:kms,sse_kms_key_id=a_b")
    proxy.counters(reset=True)
    run(helper, rig.cold.address, rig.mnt, "-o", options, env=rig.environment)
    assert (rig / "d/b").read_bytes() == b"b" and proxy.counters()["GET"]


def test_a_requester_pays_bucket(rig, proxy):
    proxy.inject(error_reply(403, "AccessDenied"), match="(?s)^(?!.*x-amz-request-payer: ?requester)")
    assert "denied" in rig.refused_mount()
    rig.cold.settings["requester_pays"] = True
    proxy.counters(reset=True)
    assert_works(rig)
    assert not proxy.counters()["faults"]


@pytest.mark.parametrize("flags, mode", [(["--sse", "AES256"], "AES256"),
                                         (["--sse-kms-key-id", KMS_KEY], "aws:kms")], ids=["s3", "kms"])
def test_every_new_object_is_encrypted_as_asked(rig, cold_s3_server, flags, mode):
    if cold_s3_server.kind != "minio":
        pytest.skip(f"this {cold_s3_server.kind} has no KMS")
    rig.cold.client.put_object(Bucket=rig.cold.bucket, Key=f"{rig.cold.PREFIX}old", Body=b"old",
                               ServerSideEncryption="AES256")
    rig.cold.settings.pop("sse", None)
    rig.mount(flags=flags)
    tree = {"small": b"small", "large": pattern("large", 9 * MIB), "link": Link("small"), "d": DIRECTORY}
    write_tree(rig.mnt, tree)
    (rig / "old").rename(rig / "renamed")
    rig.flush()
    assert_tree(rig.cold.tree(), tree | {"renamed": b"old"})
    for name in "small", "large", "link", "renamed":
        assert rig.cold.head(name)["ServerSideEncryption"] == mode
        assert mode == "AES256" or rig.cold.head(name)["SSEKMSKeyId"].endswith(KMS_KEY)
    rig.demote()
    rig.refresh()
    assert_tree(read_tree(rig.mnt), tree | {"renamed": b"old"})
