"""The commands, flags and keys that the program has."""

import re

from rig import BINARY
from support import REPOSITORY, run


def helps(*words):
    """(words, --help) for a command and all below it."""
    text = run(BINARY, *words, "--help").stdout
    yield words, text
    for listed in re.findall(r"^(?:Subc|C)ommands:\n((?:  .*\n)+)", text, re.MULTILINE):
        for line in listed.splitlines():
            yield from helps(*words, line.split()[0])


def flags_in(text):
    return set(re.findall(r"^  (?:-., )?(--[\w-]+)", text, re.MULTILINE))


def config_keys():
    """{(section, key): the rest of its row in the source} for each key of a config file."""
    table = (REPOSITORY / "tiering/base/config_keys.c").read_text()
    rows = re.findall(r'\{(?:KEY\("(\w+)", |RULE_\w+\()"(\w+)"([^}]*)\}', table)
    return {(section or "rule", key): rest for section, key, rest in rows if "not_in_file" not in rest}
