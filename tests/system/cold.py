"""The cold tier as another program sees it, without going through tierfs."""

import contextlib
import os
import shutil
import tempfile
import uuid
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
        return {path: value for path, value in read_tree(self.path).items() if not is_private(path)}
