"""A site of guests: who is in it, and what its nodes say about it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guest import Guest
from image import Image
from tools import Failure, for_all, wait_until

RESOURCE = "zerofs"
MOUNT = "/srv/zerofs"
Json = dict[str, Any]


@dataclass(frozen=True)
class Cluster:
    dir: Path
    image: Image
    profile: str
    drbd: str

    @classmethod
    def load(cls, dir: Path, image: Image) -> "Cluster":
        return cls(dir, image, *(dir / "kind").read_text().split())

    def save(self) -> None:
        (self.dir / "kind").write_text(f"{self.profile} {self.drbd}\n")

    @property
    def share(self) -> Path:
        """The guests have it at /mnt."""
        return self.dir / "share"

    @property
    def nodes(self) -> list[Guest]:
        return [self.guest(name) for name in ["node-a", "node-b", "node-c"][: 3 if self.profile == "ha-3" else 2]]

    @property
    def witnesses(self) -> list[Guest]:
        return [self.guest("witness")] if self.profile == "ha-2" else []

    @property
    def hosts(self) -> list[Guest]:
        return self.nodes + self.witnesses

    @property
    def drbd_hosts(self) -> list[Guest]:
        return self.hosts if self.drbd == "9" else self.nodes

    def guest(self, name: str) -> Guest:
        return Guest(name, self.dir / name, self.image)

    def roles(self) -> tuple[Guest, list[Guest]]:
        """The active node and the standbys."""
        asked = next(node for node in self.nodes if node.is_running())
        active = self.guest(wait_until("a node is active", lambda: active_name(asked), period=2))
        return active, [node for node in self.nodes if node != active]

    def heal(self, after_failed_actions: bool = False) -> None:
        """Boots whatever is off, and waits until nothing is left for an operator to do.

        Only with `after_failed_actions` may Pacemaker have seen an agent fail, which it is then told to forget.
        """
        for_all(self.hosts, Guest.boot)

        def is_whole() -> bool:
            now = status(self.nodes[0])
            if after_failed_actions and "pcs resource cleanup" in str(now["next_step"]):
                self.nodes[0].sh("crm_resource --cleanup")
            if now["next_step"] is not None:
                raise Failure(now["next_step"])
            # DRBD's handler bars a lost node from promotion until it has caught up.
            return "drbd-fence-by-handler" not in self.nodes[0].sh("cibadmin --query --scope constraints")

        wait_until("the site is whole", is_whole, period=5)

    def stop(self) -> None:
        for host in self.hosts:
            if host.dir.exists():
                host.stop_controller()
                host.power_off()


def status(node: Guest) -> Json:
    parsed: Json = json.loads(node.sh("zerofs-fast cluster status --json"))
    return parsed


def active_name(asked: Guest) -> str | None:
    name: str | None = (status(asked)["pacemaker"] or {}).get("active")
    return name


def has_volume(node: Guest) -> bool:
    return node.is_running() and MOUNT in node.sh("cat /proc/mounts")
