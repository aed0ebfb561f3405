"""One virtual machine, and the management controller that switches it on and off."""

import os
import shlex
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import network
from image import Image
from tools import HERE, run, wait_until

VOLUME_BYTES = 2 << 30
IPMI_USER = IPMI_PASSWORD = "fence"
# The emulator is slower with the wider vector instructions than without.
CPUS = {"tcg": "Westmere", "kvm": "host"}
FOR_EMULATION = "mitigations=off norandmaps init_on_alloc=0 apparmor=0 audit=0 systemd.default_timeout_start_sec=600"


@dataclass(frozen=True)
class Guest:
    name: str
    dir: Path
    image: Image

    def create(self, share: Path, accel: str) -> None:
        self.dir.mkdir()
        self.replace_disks()
        kernel = f"root=/dev/vda rw console=ttyS0 quiet net.ifnames=0 {FOR_EMULATION} systemd.hostname={self.name}"
        mac = f"52:54:00:00:00:{network.HOST_NUMBERS[self.name]:02x}"
        options = [
            *["-accel", accel, "-cpu", CPUS[accel], "-m", "1536", "-nodefaults", "-display", "none"],
            *["-kernel", f"{self.image.dir}/vmlinuz", "-initrd", f"{self.image.dir}/initrd.img"],
            *["-append", f"{kernel} systemd.setenv=ADDRESS={network.address(self.name)}/24"],
            *["-drive", f"file={self.dir}/root.img,format=raw,if=virtio,cache=unsafe"],
            *["-drive", f"file={self.dir}/volume.img,format=raw,if=virtio"],
            *["-nic", f"tap,ifname={self.name},script=no,downscript=no,model=virtio-net-pci,mac={mac}"],
            *["-virtfs", f"local,path={share},mount_tag=share,security_model=none,readonly=on"],
            *["-device", "virtio-rng-pci", "-serial", f"file:{self.dir}/console.log"],
        ]
        # A guest that has to wait for the host's CPU is taken for dead. Between sessions, the autogroup's nice counts.
        first = "echo -10 >/proc/self/autogroup\nexec nice -n -10"
        (self.dir / "qemu").write_text(f"{first} qemu-system-x86_64 {shlex.join(options)}\n")

    def replace_disks(self) -> None:
        run("cp", "--sparse=always", "--reflink=auto", self.image.disk, self.dir / "root.img")
        with (self.dir / "volume.img").open("wb") as volume:
            volume.truncate(VOLUME_BYTES)

    def start_controller(self) -> None:
        (self.dir / "lan.conf").write_text(f"""\
name "{self.name}"
set_working_mc 0x20
startlan 1
    addr {network.controller_address(self.name)} 623
    priv_limit admin
    allowed_auths_admin md5
    guid {network.HOST_NUMBERS[self.name]:032x}
endlan
chassis_control "{HERE}/power {self.dir}"
user 2 true "{IPMI_USER}" "{IPMI_PASSWORD}" admin 32 md5
""")
        (self.dir / "controller.emu").write_text(
            "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02\nmc_enable 0x20\n"
        )
        command = [
            "ipmi_sim",
            "-n",
            "-c",
            f"{self.dir}/lan.conf",
            "-f",
            f"{self.dir}/controller.emu",
            "-s",
            f"{self.dir}",
        ]
        with (self.dir / "controller.log").open("w") as log:
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )
        (self.dir / "controller.pid").write_text(str(process.pid))

    def stop_controller(self) -> None:
        try:
            pid = int((self.dir / "controller.pid").read_text())
            if f"{self.dir}/lan.conf" in Path(f"/proc/{pid}/cmdline").read_text():
                os.kill(pid, signal.SIGKILL)
        except FileNotFoundError:
            pass

    def hold(self) -> None:
        """From now until `boot`, the guest stays silent once it has been off, even if fencing switches it on again."""
        (self.dir / "hold").touch()

    def power_off(self) -> float:
        """Returns the time by which it was off."""
        self.hold()
        run(HERE / "power", self.dir, "set", "power", "0")
        return time.time()

    def boot(self) -> None:
        (self.dir / "hold").unlink(missing_ok=True)
        run(HERE / "power", self.dir, "set", "power", "1")
        wait_until(f"{self.name} has booted", lambda: self.sh("mountpoint /mnt"), period=3)

    def is_running(self) -> bool:
        try:
            pid = int((self.dir / "pid").read_text())
            command = Path(f"/proc/{pid}/cmdline").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return False
        return command.startswith("qemu") and f"{self.dir}/" in command

    def ssh(self) -> list[str]:
        """One connection to each boot of the guest carries all commands, since a handshake costs it much."""
        options = [
            *["BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "LogLevel=error"],
            *["ConnectTimeout=20", "ServerAliveInterval=10", "KexAlgorithms=curve25519-sha256"],
            *["ControlMaster=auto", "ControlPersist=120"],
            f"ControlPath={self.dir}/ssh-{(self.dir / 'pid').read_text().strip()}",
        ]
        login = ["-i", str(self.image.key), f"root@{network.address(self.name)}"]
        return ["ssh", "-F", "none", *[f"-o{option}" for option in options], *login]

    def sh(self, script: str, stdin: str = "", limit: float = 600) -> str:
        """Runs `script` as root, up to its first failure. All of it goes to the guest's transcript."""
        with (self.dir / "commands.log").open("a") as transcript:
            print(time.strftime("%H:%M:%S"), "$", script, file=transcript, flush=True)
            output = run(*self.ssh(), f"set -e; exec 2>&1; {script}", stdin=stdin, limit=limit)
            transcript.write(output)
        return output

    def refusal(self, command: str) -> str:
        """What a command says that must fail."""
        return self.sh(f"if {command}; then echo 'it should have failed'; exit 1; fi")

    def clock_ahead(self) -> float:
        """By how many seconds its clock is ahead of the host's, from the quickest of a few askings."""
        samples = [(time.time(), float(self.sh("echo $EPOCHREALTIME")), time.time()) for _ in range(5)]
        _, its, ours = min(samples, key=lambda sample: sample[2] - sample[0])
        return its - ours
