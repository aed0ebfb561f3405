"""Real servers, confined, each on a loopback address of its own and with a socket in the place of systemd's."""

import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
import tomllib
from http.client import HTTPConnection
from pathlib import Path

from confine import DEPLOY

PATIENCE_SECONDS = 60
TOKEN = "a-token-for-these-checks"


def loopback_address() -> str:
    return "127." + ".".join(str(random.randint(2, 254)) for _ in range(3))


class Server:
    """Its configuration and its other files are below `home`, which stands for the root directory."""

    def __init__(self, home: Path, address: str, config: str, env: dict[str, str]) -> None:
        home.mkdir()
        self.home, self.address, self.config = home, address, home / "zerofs.toml"
        config = re.sub(r'"(0\.0\.0\.0|127\.0\.0\.1):', f'"{address}:', config)
        self.config.write_text(re.sub(r'("|file://)/(var|run)/[^/]+/', rf"\1{home}/", config))
        self.metrics_port = int(tomllib.loads(config)["prometheus"]["addresses"][0].split(":")[1])
        self.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.systemd.bind(str(home / "notify"))
        self.systemd.settimeout(PATIENCE_SECONDS)
        self.env = {name: os.environ[name] for name in ("PATH", "PYTHONPATH")} | {"ZEROFS_ADMIN_TOKEN": TOKEN} | env
        self.process: subprocess.Popen[bytes] | None = None

    def _confined(self, *args: str) -> list[str]:
        """Arguments for the image's entrypoint, in which a file in /etc is the configuration."""
        args = tuple(str(self.config) if arg.startswith("/etc/") else arg for arg in args)
        return [sys.executable, "-B", f"{DEPLOY}/check/confine.py", f"{DEPLOY}/container/entrypoint", *args]

    def start(self, *args: str) -> None:
        env = {**self.env, "NOTIFY_SOCKET": self.systemd.getsockname()}
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(self._confined(*args), env=env, stdout=log, stderr=log, process_group=0)

    def command(self, *args: str) -> None:
        subprocess.run(self._confined(*args), env=self.env, check=True, timeout=PATIENCE_SECONDS)

    def expect_notice(self, state: str) -> None:
        # A node repeats READY when it comes to lead.
        while (notice := self.systemd.recv(100).decode().strip()) != state:
            assert notice == "READY=1", notice

    def stop(self) -> None:
        assert self.process
        self.process.terminate()
        self.expect_notice("STOPPING=1")
        assert self.process.wait(PATIENCE_SECONDS) == 0

    def kill_if_running(self) -> None:
        if self.process and self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def pid(self) -> int:
        """Of the server, which is the entrypoint's child."""
        assert self.process
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())

    def log(self) -> str:
        return (self.home / "log").read_text() if self.process else ""

    def metrics(self) -> str:
        """Empty while nothing listens."""
        connection = HTTPConnection(self.address, self.metrics_port, timeout=PATIENCE_SECONDS)
        try:
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {TOKEN}"})
            return connection.getresponse().read().decode()
        except ConnectionError:
            return ""
        finally:
            connection.close()

    def await_samples(self, *samples: str) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not all(f"\n{sample}" in self.metrics() for sample in samples):
            assert self.process and self.process.poll() is None, f"{self.home.name} has ended"
            assert time.monotonic() < deadline, f"{self.home.name} never had {samples}"
            time.sleep(0.05)
