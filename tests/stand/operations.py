"""Scenarios in which an operator acts. Each starts on a whole site, and ends with one that serves."""

import json
import subprocess
import time

import assembly
import network
from client import Client
from cluster import MOUNT, RESOURCE, Cluster, has_volume, status
from failures import await_refusals, expect_no_errors, expect_no_writes, report_pause
from guest import Guest
from tools import expect, say, wait_until

CONFIG = f"{MOUNT}/zerofs.toml"
SERVER_PROCESS = "/proc/$(systemctl show --property MainPID --value zerofs-fast)"
ASK_REPLICA = """
import socket, sys
stream = socket.socket(socket.AF_UNIX)
stream.connect(sys.argv[1])
stream.sendall(b"status\\n")
print(stream.makefile().readline())
"""
BROKEN_RELEASE = '#!/bin/sh\n[ "$1" = --version ] && echo zerofs-fast 99.0.0\n'


def switchover(cluster: Cluster, client: Client) -> None:
    """By a command whose program and directory are on the volume. A changed unit goes along."""
    active, [*_, target] = cluster.roles()
    drop_in, mark = f"{MOUNT}/units/zerofs-fast.service.d/stand.conf", f"MARK={client.name}"
    active.sh(f"install -Dm644 /dev/stdin {drop_in}", stdin=f"[Service]\nEnvironment={mark}\n")
    client.start_writing()
    since = time.time()
    active.sh(f"cd {MOUNT}; exec current/zerofs-fast cluster switchover {target.name}")
    report_pause(client, since)
    expect_no_errors(client)
    expect(has_volume(target) and not has_volume(active), f"{target.name} has the volume")
    expect(mark in target.sh(f"cat {SERVER_PROCESS}/environ"), "the server runs with the changed unit")
    target.sh("zerofs-fast cluster check")


def upgrade(cluster: Cluster, client: Client) -> None:
    """One that works, one that is rolled back, and one whose rollback fails too."""
    active, _ = cluster.roles()
    active.sh(f"cp /mnt/zerofs-fast newer; echo {client.name} >>newer")
    active.sh("install /dev/stdin broken", stdin=BROKEN_RELEASE)
    client.start_writing()
    since = time.time()
    active.sh("zerofs-fast cluster upgrade newer")
    report_pause(client, since)
    active.sh(f"cmp newer {SERVER_PROCESS}/exe")

    expect("serves again" in active.refusal("zerofs-fast cluster upgrade broken"), "the upgrade is rolled back")
    client.await_writes()
    active.sh(f"cmp newer {SERVER_PROCESS}/exe")
    expect(status(active)["pacemaker"]["is_managed"], "Pacemaker has the group again")

    active.sh(f"echo mistake >>{CONFIG}")
    expect("stays unmanaged" in active.refusal("zerofs-fast cluster upgrade broken"), "it says what to do")
    expect(not status(active)["pacemaker"]["is_managed"], "the group is unmanaged")
    active.sh(f"sed -i /^mistake/d {CONFIG}; systemctl restart zerofs-fast")
    client.await_writes()
    active.sh(f"pcs resource meta {RESOURCE} maintenance=")
    cluster.heal()
    expect_no_errors(client)
    expect(cluster.roles()[0] == active, "nothing has failed over")


def decide(secs: int) -> str:
    return f'zerofs-fast cluster single-copy --until $(date -ud "{secs} seconds" +%FT%TZ) --reason "the stand"'


def single_copy(cluster: Cluster, client: Client) -> None:
    """A decision ends at its deadline, and the next when the copy returns."""
    active, [standby] = cluster.roles()
    expect("in advance" in active.refusal(decide(600)), "there is no decision with two copies")
    client.start_writing()
    standby.power_off()
    await_refusals(client, active)
    active.sh(decide(20))
    deadline = status(active)["single_copy_until"] - active.clock_ahead()
    client.await_writes(20)
    time.sleep(max(0, deadline - time.time()))
    await_refusals(client, active)
    last = max(write.ended for write in client.acknowledged())
    say(f"  the last write was acknowledged {last - deadline:+.1f} s from the deadline")
    expect(abs(last - deadline) < 1, "writes go on until the deadline, and no longer")

    active.sh(decide(3600))
    client.await_writes(20)
    cluster.heal()
    since = standby.power_off()
    await_refusals(client, active)
    expect_no_writes(client, since)
    expect(active.sh(f"cat {MOUNT}/data/decisions.log").count("the stand") >= 2, "both decisions are logged")
    cluster.heal()
    client.await_writes()


def replica(cluster: Cluster, client: Client) -> None:
    """A server that reads DRBD's state from `zerofs-fast replica`, as one in a container would."""
    active, _ = cluster.roles()
    socket, restart = "/run/replica.sock", f"crm_resource --resource {RESOURCE}-server --restart"
    start = f"systemd-run --unit replica zerofs-fast replica --socket {socket} --data {MOUNT}/data"
    active.sh(start)
    report = wait_until("it answers", lambda: active.sh(f"python3 - {socket}", stdin=ASK_REPLICA), 30)
    expect(json.loads(report)["copies"] == len(cluster.nodes), f"{report} counts every copy")
    active.sh(f"sed -i '/^.cluster.$/a status_socket = \"{socket}\"' {CONFIG}; {restart}")
    client.start_writing(["small"])

    active.sh("systemctl stop replica")
    since = time.time()
    wait_until("writes fail", lambda: client.errors(since), 30)
    client.await_reads()
    expect(status(active)["server"]["writes"] == "stopped", "writes stop without a reading")
    expect_no_writes(client, since)
    active.sh(start)
    client.await_writes(30)
    active.sh(f"sed -i /^status_socket/d {CONFIG}; {restart}; systemctl stop replica")
    client.await_writes()


def backup(cluster: Cluster, client: Client) -> None:
    """To a directory off the volume, from which another server then has every write."""
    active, _ = cluster.roles()
    copy, server = f"/var/tmp/{client.name}", f"{network.address(active.name)}:5565"
    client.start_writing(["small"])
    client.stop()
    active.sh(f"zerofs-fast backup -c {CONFIG} {copy}")
    active.sh(f"sed -e 's,{MOUNT}/data,{copy},' -e '/^.cluster.$/,/^resource/d' {CONFIG} >copy.toml")
    active.sh(f"systemd-run --unit copy zerofs-fast run -c /root/copy.toml --read-only --listen {server}")
    wait_until("the backup is served", lambda: "5565" in active.sh("ss -Htln"), 90)
    expect(not client.lost(server), "the backup has every acknowledged write")
    active.sh(f"systemctl stop copy; rm -r {copy}")


def replace_node(cluster: Cluster, client: Client) -> None:
    """A new machine takes a standby's name, and later its turn as the active node."""
    active, [node, *_] = cluster.roles()
    client.start_writing(["small"])
    node.power_off()
    _replace(cluster, node, active)
    active.sh(f"zerofs-fast cluster switchover {node.name}; zerofs-fast cluster check")
    client.await_writes()


def _replace(cluster: Cluster, node: Guest, survivor: Guest) -> None:
    wait_until(f"{node.name} is fenced", lambda: _condition(survivor, node) == "offline", period=3)
    node.power_off()
    node.replace_disks()
    assembly.prepare_host(cluster, node)
    survivor.sh("rm -f kit; zerofs-fast cluster kit kit")
    files = survivor.sh("tar -cP kit /etc/corosync /etc/pacemaker | base64")
    node.sh("base64 -d | tar -xP; zerofs-fast cluster node --kit kit", stdin=files)
    node.sh("systemctl enable --now corosync pacemaker" + (" corosync-qdevice" if cluster.witnesses else ""))
    cluster.heal()


def _condition(asked: Guest, node: Guest) -> str:
    return next(str(seen["condition"]) for seen in status(asked)["pacemaker"]["nodes"] if seen["name"] == node.name)


def force_promote(cluster: Cluster, client: Client) -> None:
    """The only current copy is destroyed. What it alone had is lost, as announced, and its writer is told."""
    active, [standby] = cluster.roles()
    client.start_writing(["small"])
    client.stop()
    file = client.dir / "only-in-one-copy"
    file.touch()
    standby.power_off()
    wait_until("the standby is fenced", lambda: _condition(active, standby) == "offline", period=3)
    wait_until("one copy is allowed", lambda: active.sh(decide(3600)), 60, 3)
    wait_until("writes are accepted", lambda: status(active)["server"]["writes"] == "accepted", 30)

    command = ["dd", f"of={file}", "bs=4", "conv=notrunc,fsync"]
    writer = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)
    client.running.callback(writer.kill)
    assert writer.stdin
    writer.stdin.write(b"lost")
    writer.stdin.flush()
    wait_until("the write has arrived", lambda: file.read_bytes() == b"lost", 30)
    active.power_off()
    standby.boot()
    wait_until("the status names the way out", lambda: "force-promote" in status(standby)["next_step"], period=3)
    expect("loses every write" in standby.refusal("zerofs-fast cluster force-promote"), "it says what will be lost")
    time.sleep(20)
    expect(not has_volume(standby), "the old copy does not serve by itself")

    standby.sh("zerofs-fast cluster force-promote --yes")
    cluster.roles()
    expect(b"Stale file handle" in writer.communicate(timeout=180)[1], "the writer's fsync gets ESTALE")
    expect(file.read_bytes() == b"", "the file is as it was with two copies")
    _replace(cluster, active, standby)
    standby.sh(f"drbdadm adjust {RESOURCE}; zerofs-fast cluster check")
