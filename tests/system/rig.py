"""One mount with its tiers, in a scratch folder, driven through the `tierfs` command."""

import contextlib
import functools
import json
import os
import pty
import platform
import re
import select
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from support import MIB, REPOSITORY, run, wait_for

BINARY = Path(os.environ.get("TIERFS_BINARY", REPOSITORY / "build/tierfs")).resolve()
KERNEL = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
KERNEL_HAS_PASSTHROUGH = KERNEL_RESENDS = KERNEL >= (6, 9)
NEVER = "1h"  # A delay that no test outlasts.

# A thread that waits for a stuck daemon cannot be interrupted, so another process cuts the connection. It
# also unmounts if the test process dies.
WATCHDOG = 'read -r -t "$1" _ || umount --force --lazy --no-canonicalize "$2"'


def mounts_under(folder):
    """{mount point: source}, in the order of mounting."""
    rows = (line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines())
    return {row[4]: row[row.index("-") + 2] for row in rows if row[4].startswith(f"{folder}/")}


def is_running(pid):
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return False
    poller = select.poll()
    poller.register(handle, select.POLLIN)
    exited = poller.poll(0)
    os.close(handle)
    return not exited


def send_signal(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_for(lambda: is_stopped(pid), "the process to stop")
        yield
    finally:
        send_signal([pid], signal.SIGCONT)


def is_stopped(pid):
    with contextlib.suppress(OSError):
        return "State:\tT" in Path(f"/proc/{pid}/status").read_text()


@functools.cache
def flags_to_keep_queue(binary, _changed_ns):
    """The released program never writes back as it stops, and has no flag for that."""
    return ["--no-flush"] if "--no-flush" in run(binary, "umount", "--help").stdout else []


class Rig:
    def __init__(self, make_cold, passthrough, timeout):
        self.root = Path(tempfile.mkdtemp(prefix="tierfs-")).resolve()
        self.root.chmod(0o755)
        self.mnt, self.hot, self.warm = self.root / "mnt", self.root / "hot", self.root / "warm"
        self.index = None
        self.drives = {}  # The directories of each tier that has several.
        self.mnt.mkdir()
        self.cold = make_cold(self.root / "cold")
        self.passthrough, self.timeout = passthrough, timeout
        self.binary = BINARY
        self.expected_restarts = 0
        self.mount_defaults = {"writeback_delay": "100ms"}
        self.mount_wrapper = []  # A command that runs `tierfs mount`.
        self.undo = contextlib.ExitStack()  # Runs once the daemon is gone.
        self._reports = self.root / "reports"
        self._reports.mkdir()
        self._reports.chmod(0o1777)
        self._settings = {}
        self._earlier_logs = ""
        self._children = []
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root),
            "TIERFS_STATE_DIR": str(self.root / "state"),
            "LC_ALL": "C.UTF-8",
            "AWS_EC2_METADATA_DISABLED": "true",
            # GCC's UBSan ignores log_path beside ASan, so it aborts and ASan reports that.
            "ASAN_OPTIONS": f"log_path={self._reports}/asan:handle_abort=1:quarantine_size_mb=32",
            "UBSAN_OPTIONS": f"log_path={self._reports}/ubsan:halt_on_error=1:abort_on_error=1",
            "TSAN_OPTIONS": f"log_path={self._reports}/tsan:suppressions={REPOSITORY}/tests/soak/tsan.supp",
            "G_SLICE": "always-malloc",
            "G_DEBUG": "fatal-criticals",
        } | self.cold.environment
        self._watchdog = subprocess.Popen(
            ["bash", "-c", WATCHDOG, "watchdog", str(timeout + 5), self.mnt],
            stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True,
        )

    def __truediv__(self, name):
        return self.mnt / name

    def neighbour(self):
        """Another node, over the same cold tier. The caller closes it."""
        other = Rig(lambda _path: self.cold, self.passthrough, self.timeout)
        other.mount_defaults = dict(self.mount_defaults)
        return other

    # The command

    def tierfs(self, *arguments, **options):
        __tracebackhide__ = True
        return run(self.binary, *arguments, env=self.environment, **options)

    def on_terminal(self, *arguments, **options):
        """Runs tierfs with a terminal as its stderr. Returns the process, and all that it showed there."""
        screen, terminal = pty.openpty()
        process = self.spawn(self.binary, *arguments, stderr=terminal, **options)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # How a terminal says that it has closed.
            while more := os.read(screen, 4096):
                shown += more
        os.close(screen)
        return process, shown

    def share_binary(self):
        """Lets other users run the command, wherever it was built. Call it before mounting."""
        self.binary = Path(shutil.copy(BINARY, self.root / "tierfs"))
        self.binary.chmod(0o755)

    def spawn(self, *command, **options):
        """Starts a program that is killed, at the latest, when the test ends."""
        words = [str(word) for word in command]
        child = subprocess.Popen(words, env=self.environment, start_new_session=True, **options)
        self._children.append(child)
        return child

    def mount_arguments(self, hot=64 * MIB, warm=64 * MIB, options=(), flags=(), sections=(), **mount_keys):
        """`hot` and `warm` are each drive's capacity, and warm may be None. `sections` are more of the config
        file, as {name: {key: value}}. Other keywords go under [mount]."""
        sections = {"mount": self.mount_defaults | mount_keys, "cold": self.cold.settings, **dict(sections)}
        config = self.root / "tierfs.ini"
        config.write_text("".join(
            f"[{section}]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())
            for section, keys in sections.items()
        ))
        arguments = ["mount", "--config", config]
        for tier, size in ("hot", hot), ("warm", warm):
            for path in self.directories(tier) if size else []:
                arguments += [f"--{tier}", f"{path}:{size}"]
        arguments += ["--cold", self.cold.address]
        if self.index:
            arguments += ["--index", self.index]
        if options := [*options, *([] if self.passthrough else ["no_passthrough"])]:
            arguments += ["-o", ",".join(options)]
        return [*arguments, *flags, self.mnt]

    def mount(self, tree=None, **settings):
        """Puts `tree` in the cold tier and mounts. Settings carry over to the next mount."""
        self.cold.put(tree or {})
        self._settings |= settings
        run(*self.mount_wrapper, self.binary, *self.mount_arguments(**self._settings), env=self.environment)
        assert self.is_mounted()
        self.expected_restarts = 0

    def refused_mount(self, **settings):
        """Returns the message."""
        result = self.tierfs(*self.mount_arguments(**self._settings | settings), expect=1)
        assert not self.is_mounted()
        return result.stderr

    def _umount_keeping_queue(self, **options):
        flags = flags_to_keep_queue(self.binary, os.stat(self.binary).st_ctime_ns)
        self.tierfs("umount", *flags, self.mnt, **options)

    def umount(self):
        """Leaves what is unflushed for the next mount."""
        self._check_restarts()
        daemon = self.processes()
        self._umount_keeping_queue()
        assert not self.is_mounted()
        assert not [pid for pid in daemon if is_running(pid)], "umount returned before the daemon exited"

    def remount(self, **settings):
        self.umount()
        self.mount(**settings)

    def status(self):
        return json.loads(self.tierfs("status", "--json", self.mnt).stdout)

    def peek(self):
        """Like status(), without starting a process: for polling."""
        return json.loads(os.getxattr(self.mnt, "system.tierfs.status"))

    def tier(self, name):
        return next(tier for tier in self.peek()["tiers"] if tier["name"] == name)

    def flash(self, field):
        """A figure of status, summed over hot and warm."""
        return sum(tier[field] for tier in self.peek()["tiers"] if tier["name"] != "cold")

    def where(self, name):
        return json.loads(self.tierfs("where", "--json", self / name).stdout)

    def tiers(self, name=""):
        """{path: tier} for each file in a tree."""
        rows = map(json.loads, self.tierfs("where", "-r", "--json", self / name).stdout.splitlines())
        return {os.path.relpath(row["path"], self.mnt): row["tier"] for row in rows}

    def promote(self, name="", to="hot", **options):
        return self.tierfs("promote", "--to", to, self / name, **options)

    def demote(self, name="", to="cold", **options):
        return self.tierfs("demote", "--to", to, self / name, **options)

    def demote_everything(self):
        """A demotion passes over bytes that have been read and are not stored yet. A remount ends that."""
        self.wait_closed()
        wait_for(lambda: not self.peek()["prefetch"]["busy"], "prefetch to finish")
        self.demote()
        self.remount()
        self.demote()

    def flush(self, name="", timeout="60s", **options):
        return self.tierfs("flush", "--timeout", timeout, self / name, **options)

    def refresh(self, name="", **options):
        return self.tierfs("refresh", self / name, **options)

    @contextlib.contextmanager
    def tracing(self, path):
        """Records the accesses that are made in a with block."""
        child = self.spawn(self.binary, "trace", "-o", path, self.mnt, stderr=subprocess.PIPE, text=True)
        assert "tracing" in child.stderr.readline()
        yield child
        child.send_signal(signal.SIGINT)
        messages = child.communicate(timeout=30)[1]
        assert child.returncode == 0, messages

    def simulate(self, *arguments):
        return json.loads(self.tierfs("policy", "simulate", "--json", *arguments).stdout)

    # Waiting

    def wait_status(self, **wanted):
        wait_for(lambda: wanted.items() <= self.peek().items(), f"status to show {wanted}")

    def wait_scanned(self):
        self.wait_status(scanning=False, unlisted_directories=0)

    def wait_closed(self):
        """The kernel tells the daemon of a close some time after close() returns."""
        self.wait_status(open_handles=0)

    def wait_tier(self, name, *tiers):
        wait_for(lambda: self.where(name)["tier"] in tiers, f"{name} to be on {' or '.join(tiers)}")

    # The daemon and its disks

    def is_mounted(self):
        return str(self.mnt) in mounts_under(self.root)

    def processes(self):
        """The tierfs processes that were started on this rig's folder, then their children."""
        ours, parents = [], {}
        for entry in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                parents[int(entry.name)] = int((entry / "stat").read_bytes().rpartition(b")")[2].split()[1])
                if os.readlink(entry / "exe").removesuffix(" (deleted)") == str(self.binary):
                    if os.fsencode(f"{self.root}/") in (entry / "cmdline").read_bytes():
                        ours.append(int(entry.name))
        return ours + [pid for pid, parent in parents.items() if parent in ours and pid not in ours]

    def kill(self, unmount=True):
        """SIGKILL for supervisor and worker at one moment, with no chance for either to react."""
        send_signal(self.processes(), signal.SIGSTOP)
        daemon = self.processes()
        send_signal(daemon, signal.SIGKILL)
        wait_for(lambda: not any(map(is_running, daemon)), "the daemon to die")
        if unmount and self.is_mounted():
            run("umount", "--lazy", "--no-canonicalize", self.mnt)

    def kill_worker(self):
        worker = self.peek()["pid"]
        self.expected_restarts += 1
        os.kill(worker, signal.SIGKILL)
        wait_for(lambda: not is_running(worker), "the worker to die")
        self.wait_status(restarts=self.expected_restarts)

    def spread(self, count=3):
        """Gives hot and warm that many drives each."""
        for tier in "hot", "warm":
            self.drives[tier] = [getattr(self, tier), *(self.root / f"{tier}{n}" for n in range(1, count))]

    def directories(self, tier):
        return self.drives.get(tier, [getattr(self, tier)])

    def drive(self, path):
        """Its row in status."""
        rows = (row for tier in self.peek()["tiers"] for row in tier.get("drives", []))
        return next(row for row in rows if row["path"] == str(path))

    def copies(self, tier):
        found = (path for top in self.directories(tier) for path in (top / "copies").rglob("*"))
        return [path for path in found if path.is_file()]

    def wipe(self, *tiers):
        """Empties tiers, as a cloud does to local disks at every stop."""
        self._earlier_logs = self.log()
        for path in (path for tier in tiers for path in self.directories(tier)):
            shutil.rmtree(path)
            path.mkdir()

    def log(self):
        with contextlib.suppress(OSError):
            path = (self.index or self.hot / "index") / "tierfs.log"
            return self._earlier_logs + path.read_text(errors="replace")
        return self._earlier_logs

    # The end of a test

    def _check_restarts(self):
        assert self.peek()["restarts"] == self.expected_restarts, "the worker died by itself"

    def close(self):
        """Leaves no mount, process or file. Fails if the daemon crashed or a sanitizer spoke."""
        try:
            for child in self._children:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
            if self.is_mounted():
                self._check_restarts()
                # A clean exit lets LeakSanitizer look. It fails if a failed test left a file open.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._umount_keeping_queue(expect=None, timeout=30)
        finally:
            self.kill()
            for child in self._children:
                child.wait()
            self._watchdog.communicate(b"\n")
            print(self.log()[-8000:], end="")
            reports = [path.read_text(errors="replace") for path in self._reports.iterdir()]
            self.undo.close()
            for point in reversed(mounts_under(self.root)):
                run("umount", "--lazy", "--no-canonicalize", point)
            shutil.rmtree(self.root)
            assert not reports, "sanitizer report:\n" + "\n".join(reports)[:12000]
