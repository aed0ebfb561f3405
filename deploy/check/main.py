"""Runs the manifests' pair and the units' commands with the `zerofs-fast` on PATH. `.ci/deploy` calls it."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from socketserver import StreamRequestHandler, UnixStreamServer
from threading import Thread

import manifests
import monitoring
from confine import DEPLOY
from manifests import PODS, PORTS
from servers import Server, loopback_address

NewServer = Callable[[str, str, str, dict[str, str]], Server]

PASSWORD = "a password for these checks"
LEADS = 'zerofs_ha_role{role="leader"} 1', "zerofs_serving 1"
CONNECTED = 'zerofs_replication_mode{mode="connected"} 1'
STANDALONE = (DEPLOY / "systemd/main.toml").read_text().replace("CHANGEME", PASSWORD)


def command_of_unit(name: str, key: str) -> list[str]:
    (line,) = re.findall(f"^{key}=(.*)", (DEPLOY / f"systemd/{name}@.service").read_text(), re.M)
    return shlex.split(line.replace("$$", "$").replace("/usr/bin/", ""))


def args_of_unit(name: str) -> list[str]:
    return command_of_unit(name, "ExecStart")[1:]


def takes_its_turn_at_backups(server: Server) -> bool:
    condition = command_of_unit("zerofs-fast-backup", "ExecCondition")
    return subprocess.run(condition, env=server.env | {"CONFIG": str(server.config)}).returncode == 0


def secret(directory: Path) -> dict[str, str]:
    """What an operator puts in the Secret `gateway`."""
    if not (minio := os.environ.get("TEST_MINIO_URL")):
        return {"ZEROFS_PASSWORD": PASSWORD, "ZEROFS_URL": f"file://{directory}"}
    bucket, key = f"deploy-{os.urandom(6).hex()}", "minioadmin"
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{key}:{key}"]
    subprocess.run(["curl", "-qfsS", "--noproxy", "*", *signed, "-X", "PUT", f"{minio}/{bucket}"], check=True)
    aws = {"AWS_ENDPOINT": minio, "AWS_ALLOW_HTTP": "true", "AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": key}
    return {"ZEROFS_PASSWORD": PASSWORD, "ZEROFS_URL": f"s3://{bucket}/volume", **aws}


def expect_io_uring(server: Server) -> None:
    # A filter's refusal would have killed it, so a fallback is the kernel's doing.
    if "falling back to epoll" in server.log():
        print("this kernel refuses io_uring, so only epoll has run under the filters")
        return
    targets = []
    for descriptor in Path(f"/proc/{server.pid()}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(os.readlink(descriptor))
    assert "anon_inode:[io_uring]" in targets


def start_pair(new_server: NewServer, name: str, env: dict[str, str], settings: str = "") -> tuple[Server, Server]:
    """The manifests' pods, with `settings` added to [replication]. Returns the leader and the standby, Connected."""
    addresses = {pod: loopback_address() for pod in PODS}
    nodes = []
    for pod in PODS:
        config = re.sub(r"gateway-\d", lambda host: addresses[host[0]], manifests.config_of(pod))
        config = config.replace("[replication]\n", f"[replication]\n{settings}")
        nodes.append(new_server(f"{name}-{pod}", addresses[pod], config, {**env, "POD_NAME": pod}))
        nodes[-1].start(*manifests.args_of(pod))
    for node in nodes:
        node.expect_notice("READY=1")
        node.await_samples(CONNECTED)
        probed = manifests.CONTAINER["readinessProbe"]["tcpSocket"]["port"]
        for port in probed, "admin", "metrics":
            socket.create_connection((node.address, PORTS[port])).close()
    # `role` is only a hint, which a slow start can overrule.
    first, second = sorted(nodes, key=lambda node: LEADS[0] not in node.metrics())
    first.await_samples(*LEADS)
    return first, second


def run_pair(new_server: NewServer, scratch: Path) -> list[str]:
    """Through a switchover and a crash, and then with a replica. Returns pages of metrics."""
    env = secret(scratch / "bucket")
    first, second = start_pair(new_server, "plain", env)
    expect_io_uring(first)
    assert takes_its_turn_at_backups(first) and not takes_its_turn_at_backups(second)

    targets = ",".join(f"{node.address}:{PORTS['ninep']}" for node in (first, second))
    first.command("import", str(DEPLOY), targets)
    first.command("switchover", "-c", str(first.config))
    second.await_samples(*LEADS, CONNECTED)
    first.await_samples(CONNECTED)
    pages = [second.metrics()]

    earlier = len(first.log())
    os.kill(second.pid(), signal.SIGKILL)
    first.await_samples(*LEADS)
    assert "taking over without a grace" in first.log()[earlier:], "the witness has not reached the standby"
    assert second.process and second.process.wait() == 128 + signal.SIGKILL
    expect_io_uring(first)

    address = loopback_address()
    replica = new_server("replica", address, manifests.config_of(PODS[0]), {**env, "POD_NAME": "replica"})
    replica.start(*args_of_unit("zerofs-fast-read-only"))
    replica.expect_notice("READY=1")
    pages.append(replica.metrics())
    replica.stop()
    first.stop()
    return pages


def run_with_journals(new_server: NewServer, scratch: Path) -> list[str]:
    """Journals make system calls of their own, and have a metric."""
    settings = 'journal_dir = "/var/lib/zerofs-fast"\njournal_size_mb = 4\n'
    leader, standby = start_pair(new_server, "journals", secret(scratch / "journals-bucket"), settings)
    leader.await_samples("zerofs_replication_journals 1")
    leader.command("import", str(DEPLOY), f"{leader.address}:{PORTS['ninep']}")
    page = leader.metrics()
    standby.stop()
    leader.stop()
    return [page]


def run_standalone(new_server: NewServer, scratch: Path) -> list[str]:
    """The package's example, with a limit and a quick collection so that their metrics appear."""
    config = STANDALONE + "[filesystem]\nmax_size_gb = 1\n[gc]\nidle_interval_secs = 1\n"
    server = new_server("standalone", loopback_address(), config, {})
    server.start(*args_of_unit("zerofs-fast"))
    server.expect_notice("READY=1")
    expect_io_uring(server)
    server.command("import", str(DEPLOY), f"unix:{server.home}/9p.sock")
    assert takes_its_turn_at_backups(server)
    variables = {"${CONFIG}": str(server.config), "$BACKUP_TO": f"{scratch}/backup"}
    server.command(*(variables.get(arg, arg) for arg in args_of_unit("zerofs-fast-backup")))
    assert any((scratch / "backup").iterdir())
    server.await_samples("zerofs_log_stored_bytes ")
    page = server.metrics()
    server.stop()
    return [page]


def run_on_one_copy(new_server: NewServer, scratch: Path) -> list[str]:
    """A cluster's server, whose status socket tells it of a Primary without peers."""
    device = {"major": os.major(scratch.stat().st_dev), "minor": os.minor(scratch.stat().st_dev)}
    volume = {"number": 0, "device": device, "disk": "UpToDate", "peers": []}
    report = {"copies": 1, "required": 2, "resource": {"name": "zerofs", "role": "Primary", "volumes": [volume]}}

    class Answer(StreamRequestHandler):
        def handle(self) -> None:
            for _ in self.rfile:
                self.wfile.write(json.dumps(report).encode() + b"\n")

    Thread(target=UnixStreamServer(f"{scratch}/drbd", Answer).serve_forever, daemon=True).start()
    cluster = f'[cluster]\nprofile = "ha-2"\nresource = "zerofs"\nstatus_socket = "{scratch}/drbd"\n'
    server = new_server("cluster", loopback_address(), STANDALONE + cluster, {})
    server.start(*args_of_unit("zerofs-fast"))
    server.await_samples("zerofs_replication_writes_stopped 1")
    page = server.metrics()
    server.stop()
    return [page]


def main(scratch: Path) -> None:
    servers: list[Server] = []

    def new_server(name: str, address: str, config: str, env: dict[str, str]) -> Server:
        server = Server(scratch / name, address, config, env)
        servers.append(server)
        return server

    try:
        with ThreadPoolExecutor() as pool:
            profiles = run_pair, run_with_journals, run_standalone, run_on_one_copy
            runs = [pool.submit(run, new_server, scratch) for run in profiles]
            manifests.check()
            pages = [page for run in runs for page in run.result()]
    except BaseException:
        for server in servers:
            print(f"--- {server.home.name}\n{server.log()}", file=sys.stderr)
        raise
    finally:
        for server in servers:
            server.kill_if_running()
    monitoring.check(pages, scratch)


if __name__ == "__main__":
    # The servers have process groups of their own, and must not outlive a check that is cancelled.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main(Path(sys.argv[1]))
