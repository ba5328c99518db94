"""What `meson install` puts in place. tests/install/run tries the package itself, under a real systemd."""

import os
import re
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from interface import config_keys, flags_in, helps
from rig import BINARY, mounts_under
from support import REPOSITORY, run, wait_for

pytestmark = pytest.mark.once
PACKAGING = REPOSITORY / "packaging"
ON_PATH = os.environ | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not (BINARY.parent / "build.ninja").exists():
        pytest.skip("TIERFS_BINARY is not in a build directory")
    root = tmp_path_factory.mktemp("installed")
    run("meson", "install", "-C", BINARY.parent, "--no-rebuild", "--destdir", root)
    return next(root.rglob("bin/tierfs")).parent.parent


def bash_offers(*words):
    script = """. "$0"; COMP_WORDS=(tierfs "$@") COMP_CWORD=$#
        _tierfs tierfs "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    said = run("bash", "-c", script, PACKAGING / "completion/tierfs.bash", *words, env=ON_PATH).stdout
    return set(said.split())


def test_every_command_and_flag_is_in_the_manual(prefix):
    found = dict(helps())
    assert ("dataset", "create") in found and "--hot" in flags_in(found["mount",])
    for words, text in found.items():
        page = (prefix / "share/man/man1" / "-".join(["tierfs", *words])).with_suffix(".1").read_text()
        assert not [flag for flag in flags_in(text) if flag not in page.replace("\\-", "-")], words
    assert "writeback_delay" in (prefix / "share/man/man5/tierfs.ini.5").read_text()
    guide = (prefix / "share/man/man7/tierfs-team.7").read_text().replace("\\-", "-")
    assert "tierfs-cluster" in guide and ".md" not in guide
    assert "tierfs@.service" in os.listdir(prefix / "lib/systemd/system")


def test_help_keeps_to_one_vocabulary():
    for words, text in helps():
        assert text.isascii(), words
        assert not re.search(r"\b(MOUNT|DURATION|DIRECTORY)\b", text), f"{words}: say MOUNTPOINT, TIME or DIR"


def test_bash_completes_commands_flags_and_choices():
    assert bash_offers("mo") == {"mount"}
    assert bash_offers("dataset", "re") == {"request", "release"}
    flags = {"--to", "--shard", "--for", "--id", "--no-wait", "--help"}
    assert bash_offers("dataset", "request", "--") == flags
    assert bash_offers("pin", "--to", "") == bash_offers("pin", "--to", "=") == {"hot", "warm"}
    assert bash_offers("status", "") == set()  # Left to the shell, which offers paths.


def test_zsh_completes_commands_flags_and_choices():
    script = """zmodload zsh/zpty; zpty shell zsh -f -i
        zpty -w shell "fpath=($0 \\$fpath); autoload compinit; compinit -u -D; bindkey -e"
        for typed; do
            zpty -w shell "$typed"$'\\t\\C-e :\\C-aecho RAN\\\\:'
            zpty -r shell line '*RAN:tierfs* :*'
            print -r -- ${line##*RAN:}
        done"""
    typed = ["tierfs umo", "tierfs dataset expo", "tierfs mount --foreg", "tierfs pin --to w"]
    said = run("zsh", "-fc", script, PACKAGING / "completion", *typed, env=ON_PATH, timeout=60).stdout
    assert re.findall(r"(tierfs.*?) +:", said) == [
        "tierfs umount", "tierfs dataset export", "tierfs mount --foreground", "tierfs pin --to warm"]


def test_the_example_config_is_accepted_and_names_every_key(tmp_path):
    run(BINARY, "policy", "check", PACKAGING / "example.ini")
    everything = re.sub(r"^#", "", (PACKAGING / "example.ini").read_text(), flags=re.MULTILINE)
    (tmp_path / "all.ini").write_text(everything)
    run(BINARY, "policy", "check", tmp_path / "all.ini")

    named = {(section, key): (value.strip(), comment)
             for section, body in re.findall(r"^\[(\w+).*\n((?:(?!\[).*\n)*)", everything, re.MULTILINE)
             for key, value, comment in re.findall(r"^(\w+) = ([^;\n]*)(.*)", body, re.MULTILINE)}
    known = config_keys()
    assert set(named) == set(known), "packaging/example.ini must name every key"
    for key, rest in known.items():
        if (initial := re.search(r'\.initial = "(.*?)"', rest)) and "For example" not in named[key][1]:
            assert named[key][0] == initial[1], key


@pytest.mark.parametrize("before", ['PRUNEFS="NFS afs"\n', '#PRUNEFS="x"\nPRUNEFS = ""\n', '# none'])
def test_updatedb_is_told_once_and_that_can_be_undone(tmp_path, before):
    file = tmp_path / "updatedb.conf"
    file.write_text(before)
    for _ in range(2):
        run(PACKAGING / "exclude-from-updatedb", file)
    assert len(re.findall(r'^PRUNEFS ?= ?"fuse\.tierfs[ "]', file.read_text(), re.MULTILINE)) == 1
    assert file.read_text().count("tierfs") == 1
    run(PACKAGING / "exclude-from-updatedb", "--undo", file)
    assert file.read_text() in (before, before + '\nPRUNEFS=""\n')


def test_pip_installs_the_python_package_from_a_git_url(tmp_path):
    shutil.copytree(REPOSITORY / "tools/python", tmp_path / "source/tools/python")
    git = ["git", "-C", tmp_path / "source", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in ["init"], ["add", "."], ["commit", "-m", "Add"]:
        run(*git, *words)
    run("/usr/bin/python3", "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target",
        tmp_path / "site", f"git+file://{tmp_path}/source#subdirectory=tools/python")
    said = run("/usr/bin/python3", "-c", "import tierfs; print(tierfs.__file__)", cwd=tmp_path / "site")
    assert said.stdout.startswith(str(tmp_path / "site")) and (tmp_path / "site/tierfs/py.typed").exists()


def cover(rig, folder, *how):
    """Hides a system folder, from this test process alone."""
    run("mount", *how, "none", folder)
    rig.undo.callback(run, "umount", "--lazy", folder)


@pytest.fixture
def helper(rig):
    sbin = Path("/sbin").resolve()
    (rig.root / "sbin").mkdir()
    (rig.root / "sbin/mount.tierfs").symlink_to(BINARY)
    cover(rig, sbin, "-t", "overlay", "-o", f"lowerdir={rig.root}/sbin:{sbin}")


def test_fstab_mounts_once_however_often_it_is_asked(rig, helper):
    rig.cold.put({"a": b"cold"})
    fstab = rig.root / "fstab"
    fstab.write_text(f"{rig.cold.address} {rig.mnt} tierfs hot={rig.hot}:8M,ro,local_only,_netdev,nofail,"
                     "x-systemd.mount-timeout=5min,comment=x 0 0\n")
    for _ in range(2):
        run("mount", "--fstab", fstab, "--all", env=rig.environment)
    assert Path("/proc/self/mountinfo").read_text().count(f" {rig.mnt} ") == 1
    assert (rig / "a").read_bytes() == b"cold"
    assert rig.status()["read_only"] and rig.status()["local_only"]
    assert rig.tier("hot")["capacity_bytes"] == 8 << 20


def test_mount_t_takes_a_config_file_and_refuses_what_it_cannot_do(rig, helper):
    config = rig.root / "data.ini"
    config.write_text(f"[hot]\npath = {rig.hot}\n[cold]\npath = {rig.cold.address}\n")

    def mount(*words, expect=0):
        return run("mount", "-t", "tierfs", *words, rig.mnt, env=rig.environment, expect=expect).stderr

    assert "unknown mount option 'hott'" in mount("-o", "hott=/x", config, expect=1)
    assert "'warm' needs a path" in mount("-o", "warm", config, expect=32)
    assert "does not exist" in mount(rig.root / "none.ini", expect=32)
    assert "Try 'mount.tierfs --help'" in run(rig.root / "sbin/mount.tierfs", expect=1).stderr
    mount("--fake", config)
    assert not rig.is_mounted()
    mount(config)
    assert "cannot be remounted" in mount("-o", "remount,ro", config, expect=32)
    run("umount", rig.mnt)
    mount(config)
    assert rig.status()["mountpoint"] == str(rig.mnt)


def serve_command(rig, mountpoint):
    script, config = rig.root / "serve", rig.root / "data.ini"
    script.write_text((PACKAGING / "serve.in").read_text().replace("@bindir@", str(BINARY.parent)))
    config.write_text(f"[hot]\npath = {rig.hot}\n[cold]\npath = {rig.cold.address}\n")
    return ["bash", script, config, mountpoint]


def start_until_ready(rig, *command, **options):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address := str(rig.root / "notify"))
        manager.settimeout(30)
        child = rig.spawn("env", f"NOTIFY_SOCKET={address}", *command, **options)
        assert manager.recv(100) == b"READY=1"
    os.unlink(address)
    return child


def test_a_service_says_when_it_is_ready_and_logs_for_the_journal(rig):
    cover(rig, "/run", "-t", "tmpfs")
    os.makedirs("/run/systemd/journal")
    with socket.create_server("/run/systemd/journal/stdout", family=socket.AF_UNIX) as journal:
        with socket.socket(socket.AF_UNIX) as stream:
            stream.connect("/run/systemd/journal/stdout")
            service = start_until_ready(rig, *serve_command(rig, rig.mnt), stderr=stream)
        assert rig.is_mounted()
        service.terminate()
        assert service.wait(30) == 0
        with journal.accept()[0] as lines:
            assert f"<6>mounted at {rig.mnt}" in lines.makefile().read().splitlines()


def test_a_service_loads_the_variables_beside_its_config_whatever_it_is_called(rig):
    *serve, config, mountpoint = serve_command(rig, rig.mnt)
    config = config.rename(rig.root / r"mnt-ml\x2ddata.ini")  # As systemd-escape writes /mnt/ml-data.
    config.with_suffix(".env").write_bytes(
        b'\xef\xbb\xbfAWS_A=a/b+c==\r\n\r\n# AWS_B=no\n; note\n AWS_C = "c $HOME" \r\nhunter2\n'
        b"export AWS_D='`d`'\nAWS_E=e e  # note\rAWS_F='f #'")
    service = start_until_ready(rig, *serve, config, mountpoint, stderr=subprocess.PIPE, text=True)
    variables = Path(f"/proc/{rig.peek()['pid']}/environ").read_text().split("\0")
    assert {each for each in variables if re.match("AWS_.=", each)} == {
        "AWS_A=a/b+c==", "AWS_C=c $HOME", "AWS_D=`d`", "AWS_E=e e", "AWS_F=f #"}
    service.terminate()
    said = service.communicate(timeout=30)[1]
    assert said.count("ignored") == 1 and "data.env:6: " in said and "hunter2" not in said


def test_no_tier_is_started_beneath_a_disk_that_is_not_mounted_yet(rig):
    (nvme := rig.root / "nv me").mkdir()
    fstab = rig.root / "fstab"
    fstab.write_text(f"/dev/x / ext4 rw\n/dev/y {rig.root}/nv\\040me/ ext4 nofail 0 2\n"
                     f"/dev/z {rig.warm} ext4 noauto\n")
    run("mount", "--bind", fstab, "/etc/fstab")
    rig.undo.callback(run, "umount", "/etc/fstab")
    rig.hot = nvme / "tierfs"
    assert f"is on {nvme}, which is in /etc/fstab but is not mounted" in rig.refused_mount()
    assert not os.listdir(nvme)
    cover(rig, nvme, "-t", "tmpfs")
    rig.mount()


@pytest.mark.parametrize("job_starts", ["first", "second"])
def test_a_mount_made_in_one_container_reaches_another_even_after_a_kill(rig, job_starts):
    """The manifests' propagation: Bidirectional is a shared mount, and HostToContainer a slave."""
    rig.cold.put({"a": b"cold"})
    node = rig.root / "node"
    node.mkdir()
    run("mount", "--bind", "--make-shared", node, node)
    volume = re.search(r"{path: /mnt/tierfs(.*?),", (PACKAGING / "container/volume.yaml").read_text())

    def start_job():
        job = rig.spawn("unshare", "--mount", "--propagation", "slave", "sh", "-c",
                        'mount --rbind "$0" "$1" && echo && exec sleep 100', f"{node}{volume[1]}", rig.mnt,
                        stdout=subprocess.PIPE)
        job.stdout.readline()
        return job

    job = start_job() if job_starts == "first" else None
    for _ in range(2):
        pod = start_until_ready(rig, "unshare", "--mount", "--propagation", "unchanged", "--pid", "--fork",
                                "--mount-proc", *serve_command(rig, node / "data"))
        assert str(node / "data") in mounts_under(rig.root)
        job = job or start_job()
        assert run("nsenter", "--mount", "--target", job.pid, "cat", rig / "data/a").stdout == "cold"
        os.killpg(pod.pid, signal.SIGKILL)
        wait_for(lambda: not rig.processes(), "the pod to end")


def test_an_upgrade_restarts_only_outdated_workers_and_keeps_files_open(rig):
    rig.share_binary()
    rig.mount({"a": b"cold"})
    run(PACKAGING / "restart-outdated", rig.binary, env=rig.environment)
    assert rig.status()["restarts"] == 0
    with open(rig / "new", "wb", buffering=0) as file:
        file.write(b"before, ")
        os.replace(shutil.copy(BINARY, rig.root / "upgrade"), rig.binary)
        run(PACKAGING / "restart-outdated", rig.binary, env=rig.environment)
        rig.expected_restarts = 1
        file.write(b"after")
    assert os.readlink(f"/proc/{rig.status()['pid']}/exe") == str(rig.binary)
    assert (rig / "new").read_bytes() == b"before, after"


def test_slurm_scripts_hold_a_version_for_a_job_and_never_fail(rig):
    rig.mount({"set/a": b"cold", "secret/a": b"mine"})
    (rig / "secret").chmod(0o700)
    for tree in "set", "secret":
        rig.tierfs("dataset", "create", rig / tree, "v1")
    cover(rig, "/usr/local/bin", "-t", "tmpfs")
    os.symlink(BINARY, "/usr/local/bin/tierfs")
    job = rig.environment | {"TIERFS_SLURM_STATE": str(rig.root / "jobs"),
                             "SLURM_JOB_ID": "7", "SLURM_JOB_UID": "65534", "SLURM_JOB_GID": "65534"}
    del job["PATH"]  # Slurm gives none.

    def held(tree):
        return "slurm-7" in rig.tierfs("dataset", "show", "--json", rig / f"{tree}@v1").stdout

    assert run(PACKAGING / "slurm/prolog", env=job).stderr == ""
    comment = "a note,tierfs={0}/set@v9 tierfs={0}/secret@v1,tierfs={0}/set@v1 tierfs=--all".format(rig.mnt)
    said = run(PACKAGING / "slurm/prolog", env=job | {"SLURM_JOB_COMMENT": comment}).stderr
    assert said.count("not staged") == 3 and held("set") and not held("secret")
    rig.wait_tier("set@v1/a", "hot")
    for _ in range(2):
        assert run(PACKAGING / "slurm/epilog", env=job).stderr == ""
    assert not held("set") and not os.listdir(rig.root / "jobs")
