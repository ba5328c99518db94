"""The reference pages against the code. test_guides.py runs the commands of the guides."""

import re

import pytest

from interface import config_keys, flags_in, helps
from support import REPOSITORY

pytestmark = pytest.mark.once
DOCS = REPOSITORY / "docs"
PAGES = [*REPOSITORY.glob("*.md"), *DOCS.rglob("*.md")]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere_and_every_page_is_linked():
    broken, reached = [], set()
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
            target = (page.parent / name).resolve() if name else page
            reached |= {target} - {page}
            if not target.exists() or anchor and anchor not in anchors_of(target):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert not broken
    assert set(PAGES) - reached <= {REPOSITORY / "README.md"}


def test_every_key_has_its_default_and_says_whether_it_is_live():
    rows = {}
    for heading, body in re.findall(r"^## (\[.*)\n((?:(?!## ).*\n)*)", prose_of(DOCS / "configuration.md"),
                                    re.MULTILINE):
        for names, second in re.findall(r"^\| (`.*?) \|(.*?)\|", body, re.MULTILINE):
            for section in re.findall(r"\[(\w+)", heading):
                rows |= {(section, key): (names, second) for key in re.findall(r"`(\w+)`", names)}
    known = config_keys()
    assert set(known) <= set(rows)
    for (section, key), rest in known.items():
        names, default = rows[section, key]
        assert ("†" in names) == (section == "rule" or ".live = true" in rest), key
        if (initial := re.search(r'\.initial = "(.*?)"', rest)) and default.strip():
            assert f"`{initial[1]}`" in default, key


def test_every_command_and_flag_is_in_the_reference():
    page = (DOCS / "cli.md").read_text()
    named = set(re.findall(r"[\w-]+", page))
    for words, text in helps():
        assert not {*words, *flags_in(text)} - named, words


def fields_of(value):
    if isinstance(value, dict):
        for name, inner in value.items():
            yield name
            if name not in ("s3_requests", "features"):  # Their keys are data.
                yield from fields_of(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from fields_of(inner)


@pytest.mark.also_with_defaults
def test_every_field_of_status_is_in_the_reference(rig):
    rig.mount({"set/a": b"a"})
    (rig / "set/b").write_bytes((rig / "set/a").read_bytes())
    rig.flush()
    named = set(re.findall(r"`(\w+)`", (DOCS / "json.md").read_text()))
    assert not set(fields_of([rig.status(), rig.where("set/a")])) - named
