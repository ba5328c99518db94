"""Checks that includes go one way between layers, and that libraries stay in the layer that owns them."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

LOWER = {"base", "index", "store", "policy"}
TIERING = LOWER | {"mover", "catalog"}
MAY_USE: dict[str, set[str]] = {
    "base": set(),
    "index": {"base"},
    "store": {"base"},
    "policy": {"base"},
    "mover": LOWER | {"catalog"},
    "catalog": LOWER,
    "fs": TIERING,
    "tools": TIERING | {"fs"},
}
LIBRARY_OWNERS = {"rocksdb/": "index", "fuse": "fs", "curl/": "store"}


def layer_of(path: Path) -> str:
    return path.parts[1] if path.parts[0] in ("include", "tiering") else path.parts[0]


def layer_included(source: Path, header: str) -> str | None:
    for folder in source.parent, Path("include"):
        if (folder / header).exists():
            return layer_of(Path(os.path.normpath(folder / header)))
    return None


def problems(source: Path) -> Iterator[str]:
    layer = layer_of(source)
    if layer not in MAY_USE:
        yield f"{source}: {layer} is not a known layer; add it to {sys.argv[0]}"
        return
    for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', source.read_text(), re.MULTILINE):
        if used := layer_included(source, header):
            if used != layer and used not in MAY_USE[layer]:
                yield f"{source}: {layer} may not include {header}"
            continue
        for prefix, owner in LIBRARY_OWNERS.items():
            if header.startswith(prefix) and layer != owner:
                yield f"{source}: only {owner} may include {header}"


def main() -> None:
    sources = [path for top in ("include", "tiering", "fs", "tools") for path in Path(top).rglob("*.[ch]")]
    if not sources:
        sys.exit("no sources here: run this from the repository's root")
    if found := [problem for source in sorted(sources) for problem in problems(source)]:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
