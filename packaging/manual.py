#!/usr/bin/env python3
"""Writes the manual: a page for each command from its --help, and one for each guide and reference page.

usage: manual.py TIERFS LOWDOWN DOCS OUTPUT DEPFILE
"""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

LISTS = ("Commands:", "Subcommands:", "Options:", "Application Options:")


def output_of(*command: str, text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout


def literal(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>])", r"\\\1", text)


def page_of_doc(stem: str) -> tuple[str, int]:
    return ("tierfs.ini", 5) if stem == "configuration" else (f"tierfs-{stem}", 7)


def reference(name: str, section: int) -> str:
    return f"**{name}**({section})"


def rows_of(block: str) -> list[list[str]]:
    """The (term, meaning) rows of a list in --help."""
    return [re.split(r"(?<!,) +", row.strip(), maxsplit=1) for row in block.splitlines()[1:]]


def command_pages(program: str, words: list[str], summary: str, also: list[str]) -> Iterator[tuple[str, str]]:
    """(name, Markdown) for a command and for those below it."""
    name = "-".join(["tierfs", *words])
    usage, *blocks = output_of(program, *words, "--help").strip().split("\n\n")
    synopsis = literal(usage.removeprefix("Usage:").strip())
    text = f"# NAME\n\n{name} - {literal(summary)}\n\n# SYNOPSIS\n\n{synopsis}\n\n# DESCRIPTION\n\n"
    lists = ""
    for block in blocks:
        if not block.startswith(LISTS):
            text += f"```\n{block}\n```\n\n" if "\n  " in block else f"{literal(block)}\n\n"
            continue
        lists += f"# {block.split(':')[0].split()[-1].upper()}\n\n"
        for term, meaning in rows_of(block):
            if term.startswith("-"):
                lists += f"**{literal(term)}**\n: {literal(meaning)}\n\n"
            else:
                lists += f"{reference(f'{name}-{term}', 1)}\n: {literal(meaning)}\n\n"
                yield from command_pages(program, [*words, term], meaning,
                                         [reference(name, 1), reference(*page_of_doc("cli"))])
    yield name, f"{text}{lists}# SEE ALSO\n\n{', '.join(also)}\n"


def table_as_list(table: re.Match[str]) -> str:
    """Cells that hold sentences do not fit side by side in a terminal."""
    head, _, *rows = ([cell.strip().replace("\\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]
                      for line in table[0].splitlines())
    text = ""
    for term, *cells in rows:
        labels = [f"*{label}:* " if len(head) > 2 else "" for label in head[1:]]
        parts = [label + cell for label, cell in zip(labels, cells) if cell]
        text += f"{term or head[0]}\n: " + "  \n  ".join(parts) + "\n\n"
    return text


def link_as_reference(link: re.Match[str]) -> str:
    if not link[2]:
        return link[1]
    page = reference(*page_of_doc(link[2]))
    return page if link[1].endswith(".md") else f"{link[1]} (see {page})"


def doc_page(name: str, markdown: str) -> str:
    title, _, body = markdown.partition("\n")
    body = re.sub(r"!\[.*?\]\(.*?\)", "", body)
    body = re.sub(r"\[([^][]+)\]\(contributing/.*?\)", r"\1", body)  # Those pages are not in the manual.
    body = re.sub(r"\[([^][]+)\]\((?:(?:[\w.]+/)*([\w-]+)\.md)?(?:#[\w-]+)?\)", link_as_reference, body)
    body = re.sub(r"^\|.*\n\|[-|: ]+\n(?:\|.*\n)+", table_as_list, body, flags=re.MULTILINE)
    body = re.sub(r"^## (.*)", lambda heading: f"# {heading[1].upper()}", body, flags=re.MULTILINE)
    body = re.sub(r"^#(##+ )", r"\1", body, flags=re.MULTILINE)
    return f"# NAME\n\n{name} - {title.lstrip('# ')}\n\n# DESCRIPTION\n{body}"


def main(program: str, lowdown: str, folder: str, output: str, depfile: str) -> None:
    os.environ["ASAN_OPTIONS"] = "detect_leaks=0"  # --help exits from the middle of a function.
    program = str(Path(program).resolve())
    version = output_of(program, "--version").strip()
    folders = [Path(folder), Path(folder, "guides")]
    docs = {page_of_doc(path.stem): path for each in folders for path in sorted(each.glob("*.md"))}
    pages = {page: doc_page(page[0], path.read_text("utf-8")) for page, path in docs.items()}
    also = [reference(*page) for page in docs]
    for name, markdown in command_pages(program, [], "A tiered filesystem for training data", also):
        pages[name, 1] = markdown

    shutil.rmtree(output, ignore_errors=True)
    for (name, section), markdown in pages.items():
        path = Path(output, f"man{section}", f"{name}.{section}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(output_of(lowdown, "-s", "-Tman", "--out-no-smarty", "--parse-no-super",
                                  f"-Mtitle={name.upper()}", f"-Msection={section}", f"-Msource={version}",
                                  text=markdown), "utf-8")
    sources = " ".join(str(path).replace(" ", "\\ ") for path in [*folders, *docs.values()])
    Path(depfile).write_text(f"{output}: {sources}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
