"""How some services depart from MinIO, going by their documentation. The proxy acts one of these out."""

import time

from s3_http import error_reply, with_header, without


class Profile:
    mount_settings = {}  # What a user of it has to put in [cold].
    parts_max = 10000
    write_interval_s = 0  # The least time between two changes to one key.
    transcodes = False  # Decompresses an object that was stored with gzip, unless the client accepts that.

    def __init__(self):
        self.written = {}

    @staticmethod
    def changes(request):
        if "uploadId" in request.parameters:
            return request.method == "POST"
        return request.method in ("PUT", "DELETE") and request.key

    def refusal(self, request):
        """The reply, if the request does not reach the server."""
        if int(request.parameters.get("partNumber", 0)) > self.parts_max:
            return error_reply(400, "InvalidArgument",
                               f"Part number must be an integer between 1 and {self.parts_max}, inclusive")
        if self.changes(request) and time.monotonic() < self.written.get(request.path, 0):
            return error_reply(429, "TooManyRequests")

    def ignored(self, request):
        """The headers that have no effect."""
        return []

    def reply(self, request, head):
        if self.write_interval_s and self.changes(request) and head.split()[1].startswith("2"):
            self.written[request.path] = time.monotonic() + self.write_interval_s
        return head


class ScopedAws(Profile):
    """The role may not write under .tierfs/, and the bucket's policy denies an upload that asks for no
    encryption."""

    mount_settings = {"sse": "AES256"}

    def refusal(self, request):
        creates = "uploads" in request.parameters or request.method == "PUT" and not request.query
        private = request.method not in ("GET", "HEAD") and "/.tierfs/" in f"/{request.key}"
        if private or creates and not request["x-amz-server-side-encryption"]:
            return error_reply(403, "AccessDenied")
        return super().refusal(request)


class Gcs(Profile):
    """No part copies, and conditions on ETags only for reads."""

    write_interval_s = 1
    transcodes = True

    def refusal(self, request):
        if "partNumber" in request.parameters and request["x-amz-copy-source"]:
            return error_reply(400, "InvalidArgument")
        return super().refusal(request)

    def ignored(self, request):
        return [] if request.method in ("GET", "HEAD") else ["if-match", "if-none-match"]

    def reply(self, request, head):
        return without(super().reply(request, head), "x-amz-request-id")


class R2(Profile):
    """No condition on the source of a part, and no request ids."""

    write_interval_s = 1
    transcodes = True

    def refusal(self, request):
        if "partNumber" in request.parameters and request["x-amz-copy-source-if-match"]:
            return error_reply(501, "NotImplemented")
        return super().refusal(request)

    def reply(self, request, head):
        return with_header(without(super().reply(request, head), "x-amz-request-id"), "CF-RAY", "0-LHR")


class ThousandParts(Profile):
    """As Scaleway."""

    parts_max = 1000


class TwoParts(Profile):
    """The same limit, within reach of a small file."""

    parts_max = 2


class Seaweedfs(Profile):
    """Only its name. TIERFS_S3_SERVER=seaweedfs runs the real one."""

    def reply(self, request, head):
        return with_header(head, "Server", "SeaweedFS 30GB 4.18")


class Unnamed(Profile):
    """Does not say that it is MinIO."""

    def reply(self, request, head):
        return without(head, "Server")


class AwsWithoutTags(Profile):
    """The role may not read tags."""

    def refusal(self, request):
        return error_reply(403, "AccessDenied") if "tagging" in request.query else None

    def reply(self, request, head):
        return with_header(without(head, "x-amz-tagging-count"), "Server", "AmazonS3")


PROFILES = {"plain": Profile, "aws-scoped": ScopedAws, "gcs": Gcs, "r2": R2, "1000-parts": ThousandParts,
            "2-parts": TwoParts, "seaweedfs": Seaweedfs, "unnamed": Unnamed, "aws-no-tags": AwsWithoutTags}
