"""The site's users: mounts of the floating IP, what was done through them, and whether all of it is still there."""

import hashlib
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path

from cluster import Cluster
from network import FLOATING_IP
from tools import HERE, expect, run, wait_until
from workload import PROBE_FILE, PROBE_TEXT, Operation

WRITERS = ["small", "large"]


@contextmanager
def mount(cluster: Cluster, server: str = FLOATING_IP) -> Iterator[Path]:
    """A new connection. It caches nothing, so every operation is the server's."""
    dir = Path(tempfile.mkdtemp(prefix="mount-", dir=cluster.dir))
    command: list[str | Path] = [cluster.share / "zerofs-fast", "mount", "--relaxed-consistency", "false"]
    with (cluster.dir / "mounts.log").open("a") as log:
        process = subprocess.Popen([*command, server, dir], stdout=log, stderr=log)
    try:
        wait_until("the client has mounted", lambda: str(dir) in Path("/proc/mounts").read_text(), 60, 0.05)
        yield dir
    finally:
        process.kill()
        process.wait()
        subprocess.run(["umount", "--lazy", dir], capture_output=True)
        dir.rmdir()


class Client:
    """Works in a directory of its own, through mounts that last across every failure."""

    def __init__(self, cluster: Cluster, scenario: str, running: ExitStack) -> None:
        self.cluster, self.running = cluster, running
        self.name = f"{scenario}-{int(time.time())}"
        self.logs = cluster.dir / "operations" / self.name
        self.logs.mkdir(parents=True)
        self.dir = running.enter_context(mount(cluster)) / self.name
        self.dir.mkdir()
        (self.dir / PROBE_FILE).write_bytes(PROBE_TEXT)
        self.workloads: list[subprocess.Popen[bytes]] = []
        # Apart from the writers, so that it does not queue behind them.
        self._start("probe", running.enter_context(mount(cluster)) / self.name)
        wait_until("the prober reads", lambda: self.operations("probe"), 30, 0.1)

    def _start(self, kind: str, dir: Path) -> None:
        with (self.logs / kind).open("w") as log:
            process = subprocess.Popen([sys.executable, HERE / "workload.py", kind, dir], stdout=log)
        self.running.callback(process.kill)
        self.workloads.append(process)

    def start_writing(self, kinds: list[str] = WRITERS) -> None:
        for kind in kinds:
            self._start(kind, self.dir)
        wait_until("writes are under way", lambda: all(len(self.acknowledged([kind])) >= 5 for kind in kinds), 60)

    def stop(self) -> None:
        for process in self.workloads:
            expect(process.poll() is None, f"{process.args!r} still runs")
            process.kill()
            process.wait()
        self.workloads.clear()

    def operations(self, *kinds: str) -> list[Operation]:
        logs = [self.logs / kind for kind in kinds if (self.logs / kind).exists()]
        # The last line may be half written.
        return [Operation(**json.loads(line)) for log in logs for line in log.read_text().split("\n")[:-1]]

    def acknowledged(self, kinds: list[str] = WRITERS, since: float = 0) -> list[Operation]:
        """Those that began after `since`."""
        return [done for done in self.operations(*kinds) if not done.error and done.began > since]

    def errors(self, since: float = 0) -> list[int]:
        return [done.error for done in self.operations("probe", *WRITERS) if done.error and done.ended > since]

    def await_writes(self, limit: float = 180) -> None:
        """Until each writer has had a new write acknowledged."""
        now, kinds = time.time(), [kind for kind in WRITERS if (self.logs / kind).exists()]
        wait_until("writes succeed", lambda: all(self.acknowledged([kind], now) for kind in kinds), limit, 0.5)

    def await_reads(self, limit: float = 180) -> None:
        now = time.time()
        wait_until("reads succeed", lambda: self.acknowledged(["probe"], now), limit, 0.5)

    def longest_pause(self, kind: str, since: float) -> float:
        """In seconds, between two successes, of which the later came after `since`."""
        ends = [done.ended for done in self.acknowledged([kind])]
        return max(after - before for before, after in pairwise(ends) if after > since)

    def lost(self, server: str = FLOATING_IP) -> list[Operation]:
        """The acknowledged writes that a new connection does not find as they were written."""
        with mount(self.cluster, server) as root:
            return [done for done in self.acknowledged() if not _is_there(root / self.name, done)]

    def make_room(self) -> None:
        run("rm", "-f", self.dir / "large")


def _is_there(dir: Path, write: Operation) -> bool:
    try:
        with (dir / write.name).open("rb") as file:
            file.seek(write.offset)
            return hashlib.sha256(file.read(write.length)).hexdigest() == write.sha256
    except FileNotFoundError:
        return False
