"""The disk from which every guest starts: Debian 12 with the cluster's packages, trimmed for emulation."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from tools import HERE, run, say

PACKAGES = [
    *["linux-image-amd64", "systemd-sysv", "udev", "dbus", "kmod", "iproute2", "procps", "openssh-server"],
    *["pacemaker", "pacemaker-cli-utils", "corosync", "corosync-qdevice", "corosync-qnetd", "pcs"],
    *["drbd-utils", "resource-agents", "psmisc", "fence-agents", "ipmitool", "curl", "e2fsprogs"],
]
# An emulated guest would take long over the others, in `depmod` and at boot.
MODULES = [
    *["arch/x86/crypto", "crypto", "lib", "net/9p", "net/core"],
    *[f"drivers/{name}" for name in ["block", "char/hw_random", "net/net_failover", "net/virtio_net", "virtio"]],
    *[f"fs/{name}" for name in ["9p", "autofs", "ext4", "fscache", "jbd2", "mbcache", "netfs"]],
]
UNUSED_UNITS = ["apt-daily.timer", "e2scrub_reap", "fstrim.timer", "getty.target", "systemd-logind"]
# Each of these has a unit too. With the script, every `systemctl enable` reloads systemd three times.
UNUSED_INIT_SCRIPTS = ["corosync", "corosync-qnetd", "pacemaker", "pcsd", "pcsd-ruby"]


@dataclass(frozen=True)
class Image:
    dir: Path

    @property
    def disk(self) -> Path:
        return self.dir / "root.img"

    @property
    def key(self) -> Path:
        return self.dir / "key"

    def build(self) -> None:
        """Does nothing if it is there."""
        if self.disk.exists():
            return
        say("building the guests' image")
        root = self.dir / "root"
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir(parents=True)
        run("mmdebstrap", "--variant=apt", f"--include={','.join(PACKAGES)}", "bookworm", root, limit=3600)
        self.adapt(root)
        run("mkfs.ext4", "-qF", "-d", root, self.dir / "unfinished.img", "4G", limit=600)
        (self.dir / "unfinished.img").rename(self.disk)
        shutil.rmtree(root)

    def adapt(self, root: Path) -> None:
        shutil.copytree(HERE / "guest", root / "etc", dirs_exist_ok=True)
        for from_host in ["hostname", "resolv.conf"]:
            (root / "etc" / from_host).unlink(missing_ok=True)
        # DRBD must not report to its maker.
        run("sed", "-i", "s/usage-count yes/usage-count no/", root / "etc/drbd.d/global_common.conf")
        run("chroot", root, "systemctl", "enable", "stand-network.service")
        run("chroot", root, "systemctl", "mask", *UNUSED_UNITS)
        for name in UNUSED_INIT_SCRIPTS:
            (root / "etc/init.d" / name).unlink()
        for generator in (root / "usr/lib/systemd/system-generators").iterdir():
            if generator.name != "systemd-fstab-generator":
                generator.unlink()
        # The packages make each host a cluster of its own. This is the guide's `pcs cluster destroy`.
        (root / "etc/corosync/corosync.conf").unlink()
        run("chroot", root, "systemctl", "disable", *UNUSED_INIT_SCRIPTS, "logd")
        with (root / "etc/default/pcsd").open("a") as settings:
            settings.write("PCSD_WORKER_COUNT=1\n")
        # An emulated pcsd may take over a minute to answer, and `pcs cluster setup` has no option for that.
        run("sed", "-i", "/^default_request_timeout/s/60$/600/", root / "usr/lib/python3/dist-packages/pcs/settings.py")

        self.key.unlink(missing_ok=True)
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.key)
        run("install", "-Dm600", self.key.with_suffix(".pub"), root / "root/.ssh/authorized_keys")

        [modules] = (root / "usr/lib/modules").iterdir()
        trim(modules / "kernel")
        run("chroot", root, "depmod", modules.name)
        run("chroot", root, "update-initramfs", "-u", limit=600)
        for name in ["vmlinuz", "initrd.img"]:
            shutil.copy(root / "boot" / f"{name}-{modules.name}", self.dir / name)


def trim(kernel: Path) -> None:
    for module in list(kernel.rglob("*.ko")):
        if not str(module.relative_to(kernel)).startswith(tuple(MODULES)):
            module.unlink()
