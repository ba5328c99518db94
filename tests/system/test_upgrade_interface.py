"""What the release documents still works: commands, flags, keys, JSON fields, metrics and its Python package.
The lists come from the release's own program and docs."""

import contextlib
import re
import shutil
import sys

import pytest

import release
from cold import DirectoryCold
from disks import block
from rig import BINARY, NEVER, Rig
from support import DIRECTORY, MIB, assert_tree, read_tree, run, wait_for
from upgrade_state import State, ask, below, files, policy

pytestmark = [release.needed, pytest.mark.timeout(300)]


def help_pages(*words):
    """Yields the words and the help of each of the release's commands."""
    text = run(release.PROGRAM, *words, "--help").stdout
    listed = re.search(r"^(?:Subc|C)ommands:\n((?:  .*\n)+)", text, re.MULTILINE)
    if not listed:
        yield words, text
    for name in re.findall(r"^  (\w+)", listed[1] if listed else "", re.MULTILINE):
        yield from help_pages(*words, name)


def flags_in(text):
    """{flag: whether it takes a value}"""
    rows = re.findall(r"^  (?:(-\w), )?(--[\w-]+)(=?)", text, re.MULTILINE)
    return {flag: bool(value) for *flags, value in rows for flag in flags if flag}


def documented_words():
    docs = "".join(path.read_text() for path in (release.SOURCE / "docs").glob("*.md"))
    return set(re.findall(r"`(\w+)`", docs))


def fields_in(value, path=()):
    """Yields the path and the kind of each value in some JSON."""
    kind = "number" if type(value) in (int, float) else type(value).__name__
    yield path, kind
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from fields_in(inner, (*path, name))
    elif isinstance(value, list):
        for inner in value:
            yield from fields_in(inner, path)


def assert_no_field_is_lost(before, after):
    """Each is {command: the objects that it prints}."""
    documented = documented_words()
    for command in before:
        now = set(fields_in(after[command]))
        lost = [(path, kind) for path, kind in set(fields_in(before[command])) - now
                if path[-1] in documented or path[-1].endswith("_per_s")]
        # A figure is null when there is nothing to divide by, which depends on timing.
        lost = [(path, kind) for path, kind in lost
                if not {(path, "number" if kind == "NoneType" else "NoneType")} & now or kind == "str"]
        assert not lost, command


def test_every_command_and_flag_is_still_there():
    pages = dict(help_pages())
    assert {("mount",), ("dataset", "import"), ("policy", "simulate")} <= pages.keys()
    assert flags_in(pages["mount",]).items() >= {"-o": True, "--hot": True, "--foreground": False}.items()
    for words, text in pages.items():
        assert flags_in(text).items() <= flags_in(run(BINARY, *words, "--help").stdout).items(), words


def test_the_example_config_is_accepted_with_every_key_switched_on(tmp_path):
    example = release.SOURCE / "packaging/example.ini"
    (tmp_path / "all.ini").write_text(re.sub(r"^#", "", example.read_text(), flags=re.MULTILINE))
    for config in example, tmp_path / "all.ini":
        run(BINARY, "policy", "check", config)


@pytest.mark.once
def test_every_mount_option_is_accepted(rig):
    table = re.search(r"\| Option \| Meaning \|\n((?:\|.*\n)+)", (release.SOURCE / "docs/cli.md").read_text())
    options = [word for row in table[1].splitlines() for word in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert {"ro", "no_scan", "defaults"} <= set(options)
    rig.cold.put({"f": b"f"})
    for option in options:
        rig.mount(options=[option])
        assert (rig / "f").read_bytes() == b"f", option
        rig.umount()


def answers(rig, name):
    """{command: the objects that it prints}, after work that gives each something to say."""
    trace = rig.root / f"{name}.trace"
    with rig.tracing(trace):
        rig.demote("cold")
        for _ in range(2):
            (rig / "cold/unread").read_bytes()
        for path in rig / "set" / name, rig / "ruled.log":
            path.write_bytes(b"new")
        rig.wait_closed()
    rig.tierfs("backup", rig.mnt)
    version = rig / f"set@{name}"
    found = {"dataset create": ask(rig, "dataset", "create", rig / "set", name)}
    rig.tierfs("dataset", "request", "--for", "1d", version)
    (rig.hot / "copies/00").mkdir(exist_ok=True)
    (rig.hot / "copies/00/stray").touch()
    found["fsck"] = ask(rig, "fsck", rig.mnt, expect=1)
    rig.promote("hot")
    copy, = (path for path in rig.copies("hot") if path.read_bytes() == (rig / "hot/small").read_bytes())
    copy.write_bytes(bytes(copy.stat().st_size))
    for command, *words in [
        ("scrub", rig / "hot"), ("status", rig.mnt), ("top", "--once", "--interval", "100ms", rig.mnt),
        ("explain", rig / "hot/small", rig / "pinned", rig / "ruled.log"),
        ("where", "-r", rig.mnt), ("policy show", rig.mnt),
        ("policy simulate", trace), ("dataset list", rig.mnt), ("dataset show", version),
        ("dataset diff", rig / "set@v1", name), ("dataset verify", version),
        ("bench", "--load", "tiny", "--files", "8", "--epochs", "1", "--cached", rig.root),
    ]:
        found[command] = ask(rig, *command.split(), *words)
    found["doctor"] = ask(rig, "doctor", rig.mnt, expect=None)
    rig.tierfs("dataset", "release", "--all", version)
    found["dataset delete"] = ask(rig, "dataset", "delete", version)
    assert all(found.values()), found
    return found


def metrics(path):
    """Each metric's name and type, and the names of its labels. It waits for a fresh reading."""
    for _ in range(2):
        path.unlink(missing_ok=True)
        wait_for(path.exists, "the metrics to be written")
    text = path.read_text()
    series = re.findall(r"^(\w+)\{(.*)\}", text, re.MULTILINE)
    return {*re.findall(r"^# TYPE (\w+) (\w+)", text, re.MULTILINE),
            *((name, *sorted(re.findall(r'(\w+)="', labels))) for name, labels in series)}


def test_json_fields_and_metrics_keep_their_names_and_types(rig):
    release.install(rig, release.PROGRAM)
    state, textfile = State(rig), rig.root / "tierfs.prom"
    state.settings["sections"]["metrics"] = {"textfile": textfile, "textfile_names": 1, "interval": "100ms"}
    state.store_flushed()
    state.freeze("set", "v1")
    before, measured = answers(rig, "before"), metrics(textfile)
    assert {words for words, text in help_pages() if "--json" in flags_in(text)} - {("recover",)} == {
        tuple(command.split()) for command in before}
    assert ("tierfs_job_cold_wait_seconds_total", "counter") in measured

    release.upgrade_by_remount(rig)
    assert_no_field_is_lost(before, answers(rig, "after"))
    assert measured - metrics(textfile) == set()


def answers_in_trouble(rig):
    rig.mount(files("set/lost", "both") | {"stuck": DIRECTORY}, writeback_delay=NEVER)
    rig.tierfs("dataset", "create", rig / "set", "v1")
    rig.cold.remove("set/lost")
    found = {"dataset verify": ask(rig, "dataset", "verify", rig / "set@v1", expect=1)}

    (rig / "both").write_bytes(b"ours")
    rig.cold.put({"both": b"theirs"})
    rig.flush()
    block(rig, "stuck")
    (rig / "stuck/f").write_bytes(b"f")
    rig.flush(timeout="1s", expect=1)
    wait_for(lambda: rig.peek()["failing"], "the upload to fail")
    found["status"] = ask(rig, "status", rig.mnt)

    rig.umount()
    shutil.rmtree(rig.hot / "index")
    found["recover"] = ask(rig, "recover", *rig.mount_arguments()[1:])
    return found


@pytest.mark.once
def test_so_do_the_fields_that_only_trouble_shows(rig):
    with contextlib.closing(Rig(DirectoryCold, rig.passthrough, rig.timeout)) as old:
        release.install(old, release.PROGRAM)
        before = answers_in_trouble(old)
    assert {path for path, kind in fields_in(before) if kind != "list"} >= {
        ("dataset verify", "error"), ("status", "failing", "attempts"), ("status", "recent_conflicts"),
        ("recover", "remedy")}
    assert_no_field_is_lost(before, answers_in_trouble(rig))


@pytest.mark.once
@release.with_each_program
def test_a_script_written_for_the_release_does_the_same(rig, program):
    """It has the commands that the other upgrade tests give only to the release, or to neither."""
    release.install(rig, program)
    tree = files("a/f", "b/f", "c/f", "set/f", "set/sub/g")
    rig.mount(tree)

    rig.tierfs("pin", "--to", "warm", "--null", "-", input=f"{rig / 'a'}\0")
    assert rig.where("a/f")["tier"] == "warm" and len(policy(rig)[1]) == 1
    rig.tierfs("unpin", rig / "a")
    rig.tierfs("promote", "--dry-run", rig / "a")
    assert rig.where("a/f")["tier"] == "warm" and not policy(rig)[1]
    rig.tierfs("plan", rig.mnt, input="b/f\nc/f\n")
    wait_for(lambda: rig.peek()["plans"]["staged_files"] == 2, "the plan to be staged")

    rig.tierfs("policy", "set", rig.mnt, "hot.capacity=32M")
    assert rig.tier("hot")["capacity_bytes"] == 32 * MIB
    rig.tierfs("policy", "reset", rig.mnt, "hot.capacity")
    assert rig.tier("hot")["capacity_bytes"] == 64 * MIB
    with open(rig.root / "tierfs.ini", "a") as config:
        config.write("[rule keep]\nmatch = /a\npin = hot\n")
    rig.tierfs("policy", "reload", rig.mnt)
    rig.wait_tier("a/f", "hot")

    version, bundle = rig / "set@v1", rig.root / "set.tar.zst"
    rig.tierfs("dataset", "create", rig / "set", "v1")
    rig.tierfs("dataset", "run", version, "--", "sh", "-c", 'test -s "$0"/f && exit 7', version, expect=7)
    fingerprint = rig.tierfs("dataset", "export", version, bundle).stdout.strip()
    rig.tierfs("dataset", "delete", version)
    rig.tierfs("dataset", "import", "--expect", fingerprint, bundle, rig.mnt)
    assert_tree(read_tree(version), below("set", tree))

    rig.tierfs("where", rig / "absent", expect=1)
    rig.tierfs("where", "--absent", expect=2)
    (rig / "last").write_bytes(b"last")
    rig.tierfs("umount", "--flush", rig.mnt)
    assert rig.cold.read("last") == b"last" and not rig.is_mounted()


@pytest.mark.once
def test_the_releases_python_package_still_plans(rig):
    """It is installed with pip, in environments that are not upgraded with the mount."""
    rig.mount({"a": b"a", "b": b"b"})
    run(sys.executable, "-B", "-W", "error", "-c", "import sys, tierfs; assert tierfs.plan(sys.argv[1:])",
        rig / "b", rig / "a", cwd=release.SOURCE / "tools/python")
    wait_for(lambda: rig.peek()["plans"]["staged_files"] == 2, "the plan to be staged")
