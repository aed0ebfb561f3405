"""Scenarios in which something breaks. Each starts on a whole site, and ends with one that serves."""

import errno
import time

import network
from client import Client
from cluster import RESOURCE, Cluster, active_name, has_volume, status
from guest import Guest
from timeline import report_failover
from tools import expect, for_all, say, wait_until

MOST_PAUSE_SECS = 60


def report_pause(client: Client, since: float) -> None:
    """Waits for reads and writes, neither of which may have failed."""
    client.await_reads()
    client.await_writes()
    reads, writes = client.longest_pause("probe", since), client.longest_pause("small", since)
    say(f"  reads paused for {reads:.1f} s, and writes for {writes:.1f} s")
    expect(reads < MOST_PAUSE_SECS, f"reads return within {MOST_PAUSE_SECS} s")


def expect_no_errors(client: Client, since: float = 0) -> None:
    expect(not client.errors(since), f"no call fails, but got {set(client.errors(since))}")


def expect_no_writes(client: Client, since: float) -> None:
    expect(not client.acknowledged(since=since), "no write is acknowledged with one copy")


def await_refusals(client: Client, active: Guest) -> None:
    """A node with one copy refuses writes, serves reads, and says so."""
    now = time.time()
    wait_until("writes get EROFS", lambda: errno.EROFS in client.errors(now), 90)
    client.await_reads()
    seen = status(active)
    expect((seen["copies"], seen["server"]["ready"], seen["server"]["writes"]) == (1, True, "stopped"), f"{seen} stops")


def after_losing_active(cluster: Cluster, client: Client, lost: Guest, since: float) -> Guest:
    """Follows a failover to its end, and returns the node that has taken over."""
    client.await_reads()
    reads = client.longest_pause("probe", since)
    say(f"  reads returned after {reads:.1f} s")
    holders = [node for node in cluster.nodes if has_volume(node)]
    expect(len(holders) == 1 and holders != [lost], f"one other node has the volume, not {holders}")
    report_failover(holders[0], since)
    expect(reads < MOST_PAUSE_SECS, f"reads return within {MOST_PAUSE_SECS} s")
    if cluster.profile == "ha-2":
        await_refusals(client, holders[0])
        expect_no_writes(client, since + 1)
        expect(not client.lost(), "the one copy has every acknowledged write")
        cluster.heal()
        client.await_writes()
    else:
        client.await_writes()
        expect_no_errors(client, since)
    return holders[0]


def verifier(cluster: Cluster, client: Client) -> None:
    """The stand notices a changed byte and a missing file."""
    client.start_writing(["small"])
    client.stop()
    changed, removed = client.acknowledged()[1:3]
    saved = {write.name: (client.dir / write.name).read_bytes() for write in [changed, removed]}
    (client.dir / changed.name).write_bytes(saved[changed.name][:-1] + bytes([saved[changed.name][-1] ^ 1]))
    (client.dir / removed.name).unlink()
    expect(client.lost() == [changed, removed], "exactly the two damaged writes are found lost")
    for name, data in saved.items():
        (client.dir / name).write_bytes(data)


def power_off(cluster: Cluster, client: Client) -> None:
    active, _ = cluster.roles()
    client.start_writing()
    new = after_losing_active(cluster, client, active, active.power_off())
    expect(not client.lost(), "every acknowledged write is there before the old node is")
    client.stop()
    cluster.heal()
    expect(cluster.roles()[0] == new, "the server does not move back")


def lose_standby(cluster: Cluster, client: Client) -> None:
    """And then a second host, which takes the quorum with it."""
    active, standbys = cluster.roles()
    first, second = standbys + cluster.witnesses
    client.start_writing()
    since = first.power_off()
    if cluster.profile == "ha-3":
        report_pause(client, since)
        expect_no_errors(client)
        expect(status(active)["copies"] == 2, "two copies are left")
        since = second.power_off()
    else:
        await_refusals(client, active)
        say(f"  reads paused for {client.longest_pause('probe', since):.1f} s")
        second.power_off()

    wait_until("the last node gives up the volume", lambda: not has_volume(active), 180, 2)
    stopped = time.time()
    say(f"  the last node says: {status(active)['next_step']}")
    expect("quorum" in status(active)["next_step"], "the status names the lost quorum")
    time.sleep(5)
    expect(not client.acknowledged(["probe"], stopped), "nothing is served without quorum")
    expect_no_writes(client, since)
    cluster.heal(after_failed_actions=True)
    client.await_writes()


def partition(cluster: Cluster, client: Client) -> None:
    """The active node is cut off from all other hosts, but not from its clients."""
    active, standbys = cluster.roles()
    client.start_writing()
    active.hold()
    with network.partition(active.name, [host.name for host in standbys + cluster.witnesses]):
        since = time.time()
        wait_until(f"{active.name} is fenced", lambda: not active.is_running(), 90, 0.1)
    after_losing_active(cluster, client, active, since)


def split_with_witness(cluster: Cluster, client: Client) -> None:
    """The two nodes lose each other, and both still reach the witness. Each takes a turn as the active one."""
    client.start_writing()
    for node in cluster.nodes:
        if cluster.roles()[0] != node:
            node.sh("zerofs-fast cluster switchover")
        client.await_writes()
        for_all(cluster.nodes, Guest.hold)
        with network.partition(cluster.nodes[0].name, [cluster.nodes[1].name]):
            since = time.time()
            wait_until("a node is fenced", lambda: not all(node.is_running() for node in cluster.nodes), 90, 0.1)
            client.await_reads(90)
            [survivor] = [node for node in cluster.nodes if node.is_running()]
            await_refusals(client, survivor)
        reads = client.longest_pause("probe", since)
        say(f"  {node.name} was active and {survivor.name} is; reads paused for {reads:.1f} s")
        expect(reads < MOST_PAUSE_SECS, f"reads return within {MOST_PAUSE_SECS} s")
        expect_no_writes(client, since)
        expect(not client.lost(), "the one copy has every acknowledged write")
        cluster.heal()


def fencing_fails(cluster: Cluster, client: Client) -> None:
    active, standbys = cluster.roles()
    asked = standbys[0]
    client.start_writing()
    with network.controller_unreachable(active.name):
        since = active.power_off()
        wait_until("the status tells why", lambda: "fencing has failed" in str(status(asked)["next_step"]), 300, 3)
        say(f"  {asked.name} says: {status(asked)['next_step']}")
        time.sleep(10)
        expect(not any(has_volume(node) for node in standbys), "no node takes the volume")
        expect(active_name(asked) in [None, active.name], "no other node is shown as active")
        expect(not client.acknowledged(["probe"], since), "nothing is served")
        confirmed = time.time()
        asked.sh(f"pcs stonith confirm {active.name} --force")
        client.await_reads()
        say(f"  reads returned {time.time() - confirmed:.0f} s after the operator's word")
    expect(not client.lost(), "every acknowledged write is there before the old node is")
    cluster.heal(after_failed_actions=True)
    client.await_writes()


def lose_peer_in_write(cluster: Cluster, client: Client) -> None:
    """The last other copy dies unnoticed. The write then passes the first check, and its fdatasync succeeds."""
    _, [peer, *others] = cluster.roles()
    for other in others:
        other.sh(f"drbdadm detach {RESOURCE}")
    try:
        client.start_writing(["small"])
        since = peer.power_off()
        wait_until("a write fails", lambda: client.errors(since), 120)
        expect_no_writes(client, since)
        # DRBD 9.3.3 can stay in Negotiating if a disk attaches while another node connects.
        peer.boot()
        client.await_writes(300)
    finally:
        for other in others:
            other.sh(f"drbdadm adjust {RESOURCE}")
    errors = [errno.errorcode[error] for error in client.errors(since)]
    say(f"  the write in flight got {errors[0]}")
    expect(errors[0] == "EIO", "it gets EIO")
    cluster.heal(after_failed_actions=True)


def resync(cluster: Cluster, client: Client) -> None:
    """A standby's copy is made anew while clients read, and then has to serve."""
    active, [target, *others] = cluster.roles()
    client.start_writing()
    since = time.time()
    target.sh(f"drbdadm invalidate {RESOURCE}")
    expect(status(active)["copies"] == len(cluster.nodes) - 1, "a copy in resync does not count")
    expect("no full copy" in active.refusal(f"zerofs-fast cluster switchover {target.name}"), "it cannot be active")
    wait_until("the resync has ended", lambda: status(target)["disk"] == "UpToDate", 600, 5)
    reads = client.longest_pause("probe", since)
    say(f"  the resync took {time.time() - since:.0f} s, in which reads paused for {reads:.1f} s at most")
    expect(not [done for done in client.operations("probe") if done.error], "no read fails")
    cluster.heal()
    client.await_writes()

    for other in others:
        active.sh(f"crm_resource --resource {RESOURCE} --ban --node {other.name}")
    try:
        expect(after_losing_active(cluster, client, active, active.power_off()) == target, "the new copy serves")
    finally:
        target.sh(f"crm_resource --resource {RESOURCE} --clear")
