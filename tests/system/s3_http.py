"""The heads of S3 requests and replies, as text."""

import hashlib
import hmac
import re
import urllib.parse


def whole_reply(status, body="", headers=""):
    """Fit for the `reply` setting."""
    return f"HTTP/1.1 {status} Injected\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}"


def error_reply(status, code, message="Injected by the test proxy", headers=""):
    return whole_reply(status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", headers)


def header(head, name):
    found = re.search(rf"\r\n{name}:[ \t]*([^\r]*)", head, re.IGNORECASE)
    return found[1] if found else ""


def without(head, *names):
    return re.sub(rf"\r\n({'|'.join(names)}):[^\r]*", "", head, flags=re.IGNORECASE) if names else head


def with_header(head, name, value):
    return f"{without(head, name)[:-2]}{name}: {value}\r\n\r\n"


class Request:
    def __init__(self, head):
        self.head = head
        self.method, target, _ = head.split(" ", 2)
        self.path, _, self.query = target.partition("?")
        self.parameters = dict(urllib.parse.parse_qsl(self.query, keep_blank_values=True))
        path = urllib.parse.unquote(self.path).removeprefix("/")
        self.key = path if ".localhost" in self["host"] else path.partition("/")[2]

    def __getitem__(self, name):
        return header(self.head, name)

    def _signature(self, secret, scope, names):
        lines = [self.method, self.path, self.query,
                 *(f"{name}:{' '.join(self[name].split())}" for name in names), "", ";".join(names),
                 self["x-amz-content-sha256"]]
        digest = hashlib.sha256("\n".join(lines).encode("latin-1")).hexdigest()
        key = f"AWS4{secret}".encode()
        for step in *scope.split("/"), f"AWS4-HMAC-SHA256\n{self['x-amz-date']}\n{scope}\n{digest}":
            key = hmac.digest(key, step.encode(), "sha256")
        return key.hex()

    def dropping(self, names, secret):
        """The head without these headers, signed again. One that `secret` did not sign stays as it is."""
        signed = re.search(r"Credential=[^/]*/([^,]*), (SignedHeaders=([^,]*), Signature=(\w*))", self.head)
        if not signed or self._signature(secret, signed[1], signed[3].split(";")) != signed[4]:
            return self.head
        kept = [name for name in signed[3].split(";") if name not in names]
        again = f"SignedHeaders={';'.join(kept)}, Signature={self._signature(secret, signed[1], kept)}"
        return without(self.head, *names).replace(signed[2], again)
