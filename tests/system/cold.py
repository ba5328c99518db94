"""The cold tier as another program sees it, without going through tierfs."""

import contextlib
import json
import os
import shutil
import stat
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import DIRECTORY, Link, read_tree, with_parents, write_tree


def is_private(path):
    return path.split("/")[0] == ".tierfs"


class DirectoryCold:
    def __init__(self, path):
        self.path = path
        self.address = str(path)
        self.settings = {}
        self.environment = {}
        path.mkdir(exist_ok=True)

    def put(self, tree):
        """Adds to the tier. A file that exists is replaced in one step."""
        for name, value in tree.items():
            if os.path.lexists(self.path / name) and value != DIRECTORY:
                with tempfile.TemporaryDirectory(dir=self.path.parent) as staging:
                    write_tree(staging, {"new": value})
                    os.replace(Path(staging, "new"), self.path / name)
            else:
                write_tree(self.path, {name: value})

    def read(self, name):
        """A file's bytes, or None."""
        with contextlib.suppress(FileNotFoundError):
            return (self.path / name).read_bytes()

    def version(self, name):
        """Changes whenever the file is stored again."""
        seen = (self.path / name).stat()
        return seen.st_ino, seen.st_mtime_ns

    def remove(self, name):
        """Removes a file or a whole tree."""
        path = self.path / name
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()

    def tree(self):
        """The private folder is never entered: the daemon changes it even when nothing is queued."""
        return read_tree(self.path, leave_out=is_private)


class S3Cold:
    """A prefix in a new bucket, with the same methods."""

    PREFIX = "some/prefix/"

    def __init__(self, server):
        self.client = server.client
        self.bucket = server.new_bucket()
        self.address = f"s3://{self.bucket}/{self.PREFIX.rstrip('/')}"
        self.settings = {"endpoint": server.endpoint}
        self.environment = {name: value for name, value in server.env().items() if name.startswith("AWS_")}

    def _object(self, name):
        return {"Bucket": self.bucket, "Key": self.PREFIX + name}

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket)
        keys = [item["Key"] for page in pages for item in page.get("Contents", [])]
        assert all(key.startswith(self.PREFIX) for key in keys), "an object was put outside the prefix"
        return [key.removeprefix(self.PREFIX) for key in keys]

    def _put(self, name, value):
        if value == DIRECTORY:
            name, value = f"{name}/", b""
        self.client.put_object(**self._object(name), Body=value)

    def _value(self, name):
        if name.endswith("/"):
            return DIRECTORY
        reply = self.client.get_object(**self._object(name))
        body = reply["Body"].read()
        metadata = {key.lower(): value for key, value in reply["Metadata"].items()}
        _format, mode, *_ = metadata.get("tierfs", "1 0").split()
        if mode != "-" and stat.S_ISLNK(int(mode, 8)):
            return Link(os.fsdecode(body.rstrip(b"\0")))
        return body

    def put(self, tree):
        """Takes files and directories; a symlink is made through a mount."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(self._put, tree.keys(), tree.values()))

    def head(self, name):
        return self.client.head_object(**self._object(name))

    def metadata(self, name):
        return {key.lower(): value for key, value in self.head(name)["Metadata"].items()}

    def body(self, name):
        return self.client.get_object(**self._object(name))["Body"].read()

    def allow_anyone(self, *actions):
        rule = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": actions,
                "Resource": [f"arn:aws:s3:::{self.bucket}{keys}" for keys in ("", "/*")]}
        policy = {"Version": "2012-10-17", "Statement": [rule]}
        self.client.put_bucket_policy(Bucket=self.bucket, Policy=json.dumps(policy))

    def uploads(self):
        """The multipart uploads that have begun and not ended. MinIO lists other buckets' too."""
        def is_here(upload):
            with contextlib.suppress(self.client.exceptions.NoSuchUpload):
                return self.client.list_parts(Bucket=self.bucket, Key=upload["Key"],
                                              UploadId=upload["UploadId"])

        return list(filter(is_here,
                           self.client.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])))

    def read(self, name):
        with contextlib.suppress(self.client.exceptions.NoSuchKey):
            return self._value(name)

    def version(self, name):
        reply = self.head(name)
        return reply["ETag"], reply["LastModified"], reply["Metadata"]

    def remove(self, name):
        for other in self.keys():
            if other == name or other.startswith(f"{name}/"):
                self.client.delete_object(**self._object(other))

    def tree(self):
        """A key may go after it is listed: the server can still be acting on a dead daemon's request."""
        values = {name: self.read(name) for name in self.keys() if name and not is_private(name)}
        names = [name for name, value in values.items() if value is not None]
        tree = with_parents({name.rstrip("/"): values[name] for name in names})
        files = {name for name in names if not name.endswith("/")}
        assert not [name for name in names if name.rpartition("/")[0] in files], "a key is also a prefix"
        return tree
