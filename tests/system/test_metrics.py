"""The metrics, and the dashboard and alerts of packaging/monitoring, against a real Prometheus."""

import contextlib
import functools
import http.client
import json
import os
import re
import shutil
import socket
import stat
import subprocess
import time
import urllib.parse

import pytest

from disks import Disk
from s3_servers import free_port
from support import KIB, REPOSITORY, dataset, run, wait_for
from test_top import read_all

MONITORING = REPOSITORY / "packaging/monitoring"
TOKEN = "0123456789abcdef"
ODD, ODD_TEXT = 'q"\\é', 'q"\\\\é'
needs_prometheus = pytest.mark.skipif(not shutil.which("promtool"), reason="Prometheus is not installed")


def ask(port, path="/metrics", token=None, method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request(method, path, headers={"Authorization": f"Bearer {token}"} if token else {})
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def token_file(rig, text=f"{TOKEN}\n", mode=0o600):
    path = rig.root / "token"
    path.write_text(text)
    path.chmod(mode)
    return path


def start_prometheus(rig, target_port):
    """Returns a function that evaluates a query, now or at `time=`."""
    port, config = free_port(), rig.root / "prometheus.yml"
    config.write_text(json.dumps({
        "global": {"scrape_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yml")],
        "scrape_configs": [{"job_name": "tierfs", "authorization": {"credentials_file": f"{rig.root}/token"},
                            "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}],
    }))
    rig.spawn("prometheus", f"--config.file={config}", f"--storage.tsdb.path={rig.root}/tsdb",
              f"--web.listen-address=127.0.0.1:{port}", stderr=subprocess.DEVNULL)

    def is_ready():
        with contextlib.suppress(ConnectionError):
            return ask(port, "/-/ready")[0] == 200

    def query(expression, **options):
        status, text = ask(port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression} | options))
        assert status == 200, (expression, text)
        return [(row["metric"], float(row["value"][1])) for row in json.loads(text)["data"]["result"]]

    wait_for(is_ready, "Prometheus to start")
    return query


@needs_prometheus
@pytest.mark.s3_only
@pytest.mark.no_prefetch
def test_prometheus_scrapes_a_mount_and_answers_every_dashboard_query(rig, proxy):
    port, tree = free_port(), dataset("images", 8, 64 * KIB)
    rig.hot = Disk(rig, "disk", 512 * KIB * KIB).path / "hot"
    rig.cold.settings |= {"get_price": 1000, "put_price": 2000, "egress_price": 1 << 20}
    (rig.root / "shared").mkdir()
    rig.mount(tree, backup_interval=0, sections={
        "metrics": {"listen": port, "token_file": token_file(rig)},
        "shared": {"path": rig.root / "shared", "capacity": "64M", "timeout": "30s"}})
    evaluate = start_prometheus(rig, port)
    (rig / ODD).mkdir()
    (rig / ODD / "new").write_bytes(b"x" * 1000)
    read_all(rig, [f"{ODD}/new", *list(tree)[:4]])
    rig.flush()
    wait_for(lambda: evaluate("tierfs_job_cold_wait_seconds_total"), "a scrape", timeout=60)
    read_all(rig, tree)
    # One scrape answers the rest. An earlier one may be torn by the reads, and a slow one hides every series.
    opens, read_s = 'tierfs_dataset_opens_total{dataset="/images"}', time.time()
    [(_, scraped_s)] = wait_for(lambda: evaluate(f"timestamp({opens}) > {read_s}"), "another scrape")
    query = functools.partial(evaluate, time=scraped_s)
    assert query(f"{opens} == 12")

    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    expressions = [target["expr"] for panel in panels for target in panel["targets"]]
    assert len(expressions) >= len(panels) > 10
    for expression in expressions:
        filled = re.sub(r"\$(instance|mountpoint)", ".*", expression).replace("$__rate_interval", "5m")
        assert any(value >= 0 for _, value in query(filled)), f"no data for {expression}"
    for name in set(re.findall(r"tierfs_\w+", (MONITORING / "alerts.yml").read_text())):
        assert query(name), f"an alert uses {name}"
    named = {labels["dataset"] for labels, _ in query("tierfs_dataset_opens_total")}
    assert named == {"/images", f"/{ODD_TEXT}"}
    assert query('tierfs_tier_read_bytes_total{tier="cold"}')[0][1] == 8 * 64 * KIB
    assert query('tierfs_tier_healthy{tier="shared"} == 1') and query("tierfs_shared_misses_total == 8")
    assert query('tierfs_device_written_bytes_total{tier="hot"}')[0][1] > 0

    cold = rig.tier("cold")
    sent, seen = cold["s3_requests"], proxy.counters()
    # libcurl sends a request again if its connection has just been closed, and only the proxy sees both.
    assert sent["GET"] == 8 and sum(sent.values()) == cold["requests"]
    assert all(0 < sent[method] <= seen[method] for method in ("GET", "LIST", "PUT", "DELETE"))
    assert cold["estimated_cost"] == pytest.approx(
        sent["GET"] + sent["HEAD"] + 2 * (sent["PUT"] + sent["LIST"]) + cold["received_bytes"] / KIB)
    assert cold["sent_bytes"] == 1000

    text = ask(port, token=TOKEN)[1]
    run("promtool", "check", "metrics", input=text)
    manual = (REPOSITORY / "docs/monitoring.md").read_text()
    assert not [name for name in re.findall(r"# TYPE tierfs_(\w+)", text) if f"`{name}`" not in manual]


# For each alert, a series for an hour that is well, and one that is not.
ALERTS = {
    "TierfsTierFailing": ("tier_healthy", "1x60", "0x60"),
    "TierfsSharedTierFailing": ("tier_healthy", "1x60", "0x60"),
    "TierfsIndexDamaged": ("index_damaged", "0x60", "1x60"),
    "TierfsWriteBackFailing": ("failing_changes", "0x57 1x2", "1x60"),
    "TierfsWriteBackBehind": ("unflushed_age_seconds", "30x60", "1000+60x60"),
    "TierfsDiskFull": ("drive_full", "0x60", "1x60"),
    "TierfsJobsWaiting": ("cold_wait_seconds_total", "0+6x60", "0+50x60"),
    "TierfsErrors": ("tier_errors_total", "0+1x60", "0+60x60"),
    "TierfsCopiesDamaged": ("scrub_damaged_total", "1x60", "0x30 1x29"),
    "TierfsWorkerRestarting": ("restarts_total", "0x55 1x4", "0+1x60"),
    "TierfsClockWrong": ("s3_clock_ahead_seconds", "1x60", "-400x60"),
    "TierfsSilent": ("timestamp_seconds", "0+60x60", "0+60x30 stale"),
}


@needs_prometheus
def test_each_alert_fires_for_a_sick_mount_and_not_for_a_well_one(tmp_path):
    rules = MONITORING / "alerts.yml"
    assert set(re.findall(r"alert: (\w+)", rules.read_text())) == set(ALERTS)
    run("promtool", "check", "rules", rules)
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(rules)], "tests": [{
        "interval": "1m",
        "input_series": [{"series": f'tierfs_{name}{{mountpoint="{point}",tier="{tier}"}}', "values": values}
                         for alert, (name, *both) in ALERTS.items()
                         for tier in ["shared" if "Shared" in alert else "cold"]
                         for point, values in zip(("/well", "/sick"), both)],
        "promql_expr_test": [{
            "expr": 'sum by (alertname, mountpoint) (ALERTS{alertstate="firing"})', "eval_time": "1h",
            "exp_samples": [{"labels": f'{{alertname="{alert}",mountpoint="/sick"}}', "value": 1}
                            for alert in ALERTS]}],
    }]}))
    run("promtool", "test", "rules", tmp_path / "test.yml")


@pytest.mark.once
def test_the_endpoint_is_on_loopback_names_nothing_without_the_token_and_outlives_workers(rig):
    port = free_port()
    rig.mount({"secret-set/a": b"a"},
              sections={"metrics": {"listen": port, "token_file": token_file(rig, f"\ufeff{TOKEN}\r\n")}})
    read_all(rig, ["secret-set/a"])
    with open("/proc/net/tcp") as table:
        assert f" 0100007F:{port:04X} 00000000:0000 0A " in table.read()
    text = ask(port)[1]
    assert f'tierfs_tier_opens_total{{mountpoint="{rig.mnt}",tier="cold"}} 1\n' in text
    assert "secret-set" not in text and "pgid" not in text
    assert 'dataset="/secret-set"' in ask(port, token=TOKEN)[1]
    assert [ask(port, token=wrong)[0] for wrong in (TOKEN[:-1], TOKEN + "0", TOKEN[::-1])] == [403] * 3
    assert (ask(port, "/")[0], ask(port, method="POST")[0]) == (404, 405)

    rig.kill_worker()
    assert f'tierfs_restarts_total{{mountpoint="{rig.mnt}"}} 1\n' in ask(port)[1]
    (rig.root / "token").unlink()
    rig.kill_worker()
    assert (rig / "secret-set/a").read_bytes() == b"a" and "cannot read metrics.token_file" in rig.log()


@pytest.mark.once
@pytest.mark.parametrize("names", [False, True])
def test_the_textfile_works_in_local_only_mode(rig, names):
    path = rig.root / "text/tierfs.prom"
    path.parent.mkdir()
    tree = {os.fsdecode(b"secret-set\xff\n/a"): b"a"}
    rig.mount(tree, local_only=True,
              sections={"metrics": {"textfile": path, "interval": "100ms", "textfile_names": names}})
    read_all(rig, tree)
    wanted = f'tierfs_tier_opens_total{{mountpoint="{rig.mnt}",tier="cold"}} 1\n'
    wait_for(lambda: path.exists() and wanted in path.read_text(), "the file to be rewritten")
    wait_for(lambda: ("secret-set" in path.read_text()) == names, "names to be as configured")
    assert (r'dataset="/secret-set\\xff\\x0a"' in path.read_text()) == names
    assert stat.S_IMODE(path.stat().st_mode) == (0o640 if names else 0o644)
    rig.umount()
    assert not os.listdir(path.parent)


@pytest.mark.once
def test_settings_that_cannot_work_stop_the_mount(rig):
    def refusal(local_only=False, **keys):
        return rig.refused_mount(local_only=local_only, sections={"metrics": keys})

    for address in "0", "65536", "node7:9477", ":9477", "::1:9477", "[::1]", "http://127.0.0.1:9477/":
        assert re.search(r"tierfs.ini:\d+: metrics.listen: .* is not an address", refusal(listen=address))
    assert "use metrics.textfile" in refusal(local_only=True, listen=free_port())
    with socket.create_server(("127.0.0.1", 0)) as holder:
        assert "already in use" in refusal(listen=f"LocalHost:{holder.getsockname()[1]}")
    assert "chmod o-r" in refusal(listen=free_port(), token_file=token_file(rig, mode=0o644))
    assert "one line of 16" in refusal(listen=free_port(), token_file=token_file(rig, "short"))
    assert "no endpoint" in refusal(token_file=token_file(rig))
    assert "end its name with .prom" in refusal(textfile="metrics.txt")
    assert "cannot write metrics" in refusal(textfile="missing/tierfs.prom")
    assert "inside the mount" in refusal(textfile=rig / "tierfs.prom")
