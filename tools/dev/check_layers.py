"""Checks that includes go only downwards, between layers and between the engine's folders.

A function cannot be called without its header, so calls go the same way. It also checks that each source
file has its own header, that private headers stay private, that libraries stay in the layer that owns them,
and that the state machines' fields are assigned only by their owners.
"""

import os
import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

LOWER = {"base", "index", "store", "policy"}
MAY_USE: dict[str, set[str]] = {
    "base": set(),
    "index": {"base"},
    "store": {"base"},
    "policy": {"base"},
    "manifest": LOWER,
    "engine": LOWER | {"manifest"},
    "fs": {"base", "store", "engine"},
    "tools": {"base", "store", "policy", "manifest", "engine", "fs"},
}
ENGINE = Path("tiering/engine")
ENGINE_FOLDERS = [  # From the top down.
    "api", "mount", "repair", "commands", "access", "prefetch", "writeback", "fetch", "placement", "versions",
    "namespace", "files", "state", "core",
]
LIBRARY_OWNERS = {"rocksdb/": "index", "fuse": "fs", "curl/": "store"}
# The fields of a record that only one file of the engine may assign.
FIELD_OWNERS = {
    ENGINE / "state/content.c": "maybe_changed|fsynced|promised|cold_generation"
                                "|(?:(?<=content.)|(?<=content->))(?:open|generation)",
    ENGINE / "state/queued.c": "(?:(?<=queued.)|(?<=queued->))\\w+",
}
DECLARES = r"^(?:extern |(?!static|typedef)[a-z][^;{}=\n]*\([^;{}]*\);)"
ASSIGNS = r"\s*(?:[-+|&]?=(?!=)|\+\+|--)"


def layer_of(path: Path) -> str:
    return path.parts[1] if path.parts[0] in ("include", "tiering") else path.parts[0]


def engine_folder(path: Path) -> str:
    """A public header is of the folder that implements it. One that only has types is at the bottom."""
    if path.is_relative_to(ENGINE):
        return path.parts[2]
    owners = [folder for folder in ENGINE_FOLDERS if (ENGINE / folder / f"{path.stem}.c").exists()]
    return owners[0] if owners else ENGINE_FOLDERS[-1]


def resolve(source: Path, header: str) -> Path | None:
    folders = source.parent, Path("include"), Path("tiering")
    return next((Path(os.path.normpath(f / header)) for f in folders if (f / header).exists()), None)


def is_open_to(header: Path, source: Path) -> bool:
    """A private header lies beside its sources. Its head comment may name the only files that include it."""
    if header.parts[0] != "include" and layer_of(header) != layer_of(source):
        return False
    named = re.search(r"^ \* Private to +(.+)", header.read_text(), re.MULTILINE)
    patterns = named[1].split() if named else ["*"]
    return any(fnmatch(str(source), f"*{pattern}*") for pattern in patterns)


def include_problems(source: Path, header: Path) -> Iterator[str]:
    layer, used = layer_of(source), layer_of(header)
    if used != layer and used not in MAY_USE[layer]:
        yield f"{layer} may not include {header}"
    elif not is_open_to(header, source):
        yield f"{header} is private"
    elif used == layer == "engine":
        own, other = engine_folder(source), engine_folder(header)
        if other in ENGINE_FOLDERS[:ENGINE_FOLDERS.index(own)]:
            yield f"{own} may not include {header}, as {other} is above it"


def problems(source: Path) -> Iterator[str]:
    layer, text = layer_of(source), source.read_text()
    if layer not in MAY_USE or (layer == "engine" and engine_folder(source) not in ENGINE_FOLDERS):
        yield f"it is in no known layer; add that to {sys.argv[0]}"
        return
    included = []
    for name in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', text, re.MULTILINE):
        if header := resolve(source, name):
            included.append(header)
            yield from include_problems(source, header)
        else:
            yield from (f"only {owner} may include {name}" for prefix, owner in LIBRARY_OWNERS.items()
                        if name.startswith(prefix) and layer != owner)
    if source.suffix == ".c" and source != Path("tools/main.c"):
        if not included or included[0].stem != source.stem:
            yield f"it must include its own header, {source.stem}.h, first"
        if found := re.search(DECLARES, text, re.MULTILINE):
            yield f"a declaration belongs in a header: {found[0].splitlines()[0]}"
    for owner, fields in FIELD_OWNERS.items():
        found = re.search(rf"(?<=[.>])({fields}){ASSIGNS}", text)
        if found and layer == "engine" and source != owner:
            yield f"only {owner} may assign {found[1]}"


def main() -> None:
    sources = [path for top in ("include", "tiering", "fs", "tools") for path in Path(top).rglob("*.[ch]")]
    if not sources:
        sys.exit("no sources here: run this from the repository's root")
    if found := [f"{source}: {problem}" for source in sorted(sources) for problem in problems(source)]:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
