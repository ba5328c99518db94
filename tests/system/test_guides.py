"""The commands of the README and the guides, run as they are printed, by a user with sudo.

A code block that begins with a comment that names a file is saved as that file. Every other `sh` block is
run, in order and in one shell, unless it needs one of ELSEWHERE. The shell stops at the first failure.
"""

import io
import os
import re
import subprocess

import pytest
from PIL import Image

from support import MIB, REPOSITORY, pattern, run, write_tree

pytestmark = pytest.mark.s3_only
NODE = REPOSITORY / "tests/system/guides_node"
GUIDES = REPOSITORY / "docs/guides"
# These build or install, and tests/install tries them.
ELSEWHERE = re.compile(r"\b(tools/demo|tools/test|packaging/deb|packaging/offline|kubectl)\b")
BUCKET = "my-bucket"

PREPARE = """
/usr/bin/python3 -m venv --system-site-packages --without-pip venv
PATH=$PWD/venv/bin:$PATH
pip() { python -m pip "$@"; }
export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 OMP_NUM_THREADS=1
"""
INSTALLED = "export PYTHONPATH=$PWD/tools/python\n"
MOUNTED = f"""
sudo HOME="$HOME" tierfs mount --hot /nvme/tierfs --cold s3://{BUCKET}/data /data
sudo install -d -o alice /data/runs
"""
# What a reader would do by hand, after the command that begins so.
BY_HAND = {
    "sudo tierfs dataset export":
        "FINGERPRINT=$(sudo tar -xOf /media/disk/*.zst SHA256SUMS | sha256sum | cut -c-64)",
}


def script_of(page):
    script = ""
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        if named := re.match(r"(?:#!.*\n)?# (\S+\.\w+)\n", block):
            write = "sudo tee" if named[1].startswith("/") else "tee"
            script += f"{write} {named[1]} >/dev/null <<'END'\n{block}END\n"
        elif language == "sh" and not ELSEWHERE.search(block):
            script += block + "".join(f"{step}\n" for after, step in BY_HAND.items() if after in block)
    assert set(re.findall(r"(\w+)://", script)) <= {"s3"}, "a page that is run must name no server"
    return script


def sample_data():
    tree = {"labels.csv": b"path,label\n", "tokens.bin": pattern("tokens", 4 * MIB),
            "db/data.mdb": pattern("db", 2 * MIB)}
    for number in range(48):
        Image.frombytes("L", (8, 8), pattern(number, 64)).save(image := io.BytesIO(), "PNG")
        tree[f"images/{'train' if number < 40 else 'val'}/{number % 2}/{number}.png"] = image.getvalue()
    return tree


@pytest.fixture
def follow(rig):
    """Runs a page after the commands `before`, and returns all that it printed."""
    cold, node = rig.cold, rig.root / "node"
    cold.bucket, cold.PREFIX = BUCKET, "data/"
    cold.client.create_bucket(Bucket=BUCKET)
    rig.undo.callback(cold.client.delete_bucket, Bucket=BUCKET)
    rig.undo.callback(lambda: [cold.client.delete_object(Bucket=BUCKET, Key=f"data/{key}")
                               for key in cold.keys()])
    cold.put(sample_data())
    keys = "".join(f"{name.lower()} = {rig.environment.pop(name)}\n"
                   for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
    for name in "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "TIERFS_STATE_DIR":
        rig.environment.pop(name, None)
    assert rig.environment["AWS_ENDPOINT_URL"].startswith("http://127.")
    rig.environment["PATH"] = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    write_tree(node, {"home/.aws/credentials": f"[default]\n{keys}".encode()})
    write_tree(node / "disks/hdd/datasets", {"labels.csv": b"path,label\n"})

    def run_page(page, before=""):
        (node / "script").write_text(f"{PREPARE}{before}set -x\n{script_of(page)}")
        with open(node / "log", "w+") as log:
            shell = rig.spawn("unshare", "--mount", "--pid", "--fork", "--kill-child",
                              NODE, node, REPOSITORY, rig.binary,
                              stdin=subprocess.DEVNULL, stdout=log, stderr=log)
            shell.wait()
        print(said := (node / "log").read_text())
        assert shell.returncode == 0, said[-3000:]
        return said
    return run_page


def test_every_guide_is_followed():
    for page in GUIDES.glob("*.md"):
        assert f"test_{page.stem.replace('-', '_')}" in globals() or not script_of(page), page


@pytest.mark.parametrize("namespaces", [[], ["--mount"], ["--pid"]])
def test_the_node_needs_namespaces_of_its_own(tmp_path, namespaces):
    if os.geteuid() != 0:
        pytest.skip("namespaces need root")
    said = run("unshare", *namespaces, "--fork", NODE, tmp_path, REPOSITORY, "tierfs", expect=2).stderr
    assert "namespace" in said and not list(tmp_path.iterdir())


def test_readme(rig, follow):
    said = follow(REPOSITORY / "README.md")
    assert re.search(r"^hot .*/data/labels.csv", said, re.MULTILINE)


def test_first_bucket(rig, follow):
    said = follow(GUIDES / "first-bucket.md")
    assert re.findall(r"^(\w+) .*/data/labels.csv$", said, re.MULTILINE) == ["cold", "hot"]
    assert rig.cold.read("notes/first.txt") == b"hello\n"


def test_team(rig, follow):
    said = follow(GUIDES / "team.md", "sudo cp -r .aws /root\n")
    assert "pinned to hot: images/val/, by alice" in said
    assert rig.cold.read("projects/vision/notes.txt") == b"learning rate 0.1\n"
    assert list((rig.root / "node/disks/lustre/tierfs").glob(".tierfs/shared-*/*/*"))


def test_images(rig, follow):
    said = follow(GUIDES / "images.md", MOUNTED)
    assert said.count("\n40 samples\n") == 2
    assert re.search(r"^Plans .* [1-9]\d* opens? followed one, 0 paths skipped", said, re.MULTILINE)


def test_large_files(rig, follow):
    said = follow(GUIDES / "large-files.md", MOUNTED + INSTALLED)
    assert "\n512 samples\n" in said and "Warning" not in said


def test_checkpoints(rig, follow):
    follow(GUIDES / "checkpoints.md", MOUNTED + INSTALLED)
    assert rig.cold.read("runs/7/last.pt") == b"weights"
    assert rig.cold.read("runs/7/train.log") == b"step 100 loss 2.3\n"


def test_sizing(rig, follow):
    said = follow(GUIDES / "sizing.md", MOUNTED)
    assert "HIT RATIO OF BYTES READ AGAIN" in said and re.search(r"rule val .*pin = hot", said)


def test_air_gap(rig, follow):
    said = follow(GUIDES / "air-gap.md", MOUNTED)
    fingerprint = re.search(r"^(\w{64})  SHA256SUMS", said, re.MULTILINE)[1]
    assert fingerprint in said.partition("FINGERPRINT=")[0], "export printed another"
    assert "\ntrain\n" in said and "\nval\n" in said


def test_slurm(rig, follow):
    job = "print(open('/data/images@v1/val/0/40.png', 'rb').read(4), file=open('/data/runs/7', 'a'))"
    said = follow(GUIDES / "slurm.md", f'{MOUNTED}echo "{job}" >train.py\n')
    assert said.count("\nrequested: images@v1") == 1, "only the second job names it to the prolog"
    assert rig.cold.read("runs/7").count(b"PNG") == 2 and "not staged" not in said


@pytest.mark.parametrize("training, flush", [(0, 0), (3, 0), (0, 1)])
def test_the_slurm_job_always_flushes_and_fails_if_a_step_does(training, flush):
    script = re.search(r"```bash\n(.*?)```", (GUIDES / "slurm.md").read_text(), re.DOTALL)[1]
    srun = f"srun() {{ echo $2; [ $2 = flush ] && return {flush}; return {training}; }}\n"
    assert run("bash", "-c", srun + script, expect=training or flush).stdout.split() == ["dataset", "flush"]


def test_slow_job(rig, follow):
    assert "\nWaiting " in follow(GUIDES / "slow-job.md", MOUNTED)


def test_failures(rig, follow):
    assert "\nUnflushed " in follow(GUIDES / "failures.md", MOUNTED)
