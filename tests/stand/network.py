"""The stand's network: one bridge, in a namespace that has no way out."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tools import run

FLOATING_IP = "192.0.2.10"
CLIENT = "192.0.2.254"
# As in guest/hosts. A host's link to the bridge has the host's name.
HOST_NUMBERS = {"node-a": 1, "node-b": 2, "node-c": 3, "witness": 4}


def address(host: str) -> str:
    return f"192.0.2.{HOST_NUMBERS[host]}"


def controller_address(host: str) -> str:
    return f"192.0.2.{100 + HOST_NUMBERS[host]}"


def enter(namespace: str) -> None:
    """Starts this program again in the namespace, which is made if need be."""
    path = Path("/run/netns") / namespace
    if not path.exists():
        run("ip", "netns", "add", namespace)
        steps = ["link set lo up", "link add site up type bridge mcast_snooping 0", f"addr add {CLIENT}/24 dev site"]
        # Without an address of its own, a bridge takes that of one of its links.
        steps.append("link set site address 52:54:00:00:00:fe")
        for host in HOST_NUMBERS:
            steps += [f"tuntap add {host} mode tap", f"link set {host} master site up"]
            steps.append(f"addr add {controller_address(host)}/24 dev site")
        run("ip", "-n", namespace, "-batch", "-", stdin="\n".join(steps) + "\n")
    if not path.samefile("/proc/self/ns/net"):
        os.execvp("ip", ["ip", "netns", "exec", namespace, sys.executable, *sys.argv])


def remove(namespace: str) -> None:
    run("ip", "netns", "delete", namespace)


@contextmanager
def partition(host: str, others: Iterable[str]) -> Iterator[None]:
    """Cuts `host` off from `others`. Clients and the management controllers still reach them all."""
    with _dropping("bridge", "forward", _both_ways(host, others)):
        yield


def _both_ways(host: str, others: Iterable[str]) -> list[str]:
    return [f"iifname {a} oifname {b}" for other in others for a, b in [(host, other), (other, host)]]


@contextmanager
def controller_unreachable(host: str) -> Iterator[None]:
    with _dropping("ip", "input", [f"ip daddr {controller_address(host)}"]):
        yield


@contextmanager
def _dropping(family: str, hook: str, matches: list[str]) -> Iterator[None]:
    rules = "".join(f"{match} drop\n" for match in matches)
    chain = f"chain faults {{\ntype filter hook {hook} priority 0\n{rules}}}"
    run("nft", "-f", "-", stdin=f"table {family} faults {{\n{chain}\n}}\n")
    try:
        yield
    finally:
        run("nft", "delete", "table", family, "faults")
