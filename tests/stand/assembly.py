"""Builds a site from fresh guests, with the steps of docs/cluster.md."""

import shutil
from pathlib import Path

import network
from cluster import MOUNT, RESOURCE, Cluster, status
from guest import IPMI_PASSWORD, IPMI_USER, Guest
from tools import expect, for_all, say, wait_until

PCS_PASSWORD = "stand"


def create(cluster: Cluster, binary: Path, drbd9: Path | None, accel: str) -> None:
    (cluster.share / "modules").mkdir(parents=True)
    cluster.save()
    shutil.copy(binary, cluster.share / "zerofs-fast")
    for module in drbd9.rglob("*.ko") if drbd9 else []:
        shutil.copy(module, cluster.share / "modules")
    (cluster.share / "site.toml").write_text(description(cluster))
    for host in cluster.hosts:
        host.create(cluster.share, accel)
    for node in cluster.nodes:
        node.start_controller()


def description(cluster: Cluster) -> str:
    text = f'profile = "{cluster.profile}"\ndrbd = "{cluster.drbd}"\n'
    text += f'floating_ip = "{network.FLOATING_IP}/24"\ndisk = "/dev/vdb"\n'
    for host in cluster.hosts:
        text += "\n[[node]]\n" if host in cluster.nodes else "\n[witness]\n"
        text += f'name = "{host.name}"\naddress = "{network.address(host.name)}"\n'
        if host in cluster.nodes:
            text += (
                f'fence = {{ agent = "fence_ipmilan", ip = "{network.controller_address(host.name)}", lanplus = 1, '
                f'cipher = 3, power_wait = 1, username = "{IPMI_USER}", password = "{IPMI_PASSWORD}" }}\n'
            )
    return text


def assemble(cluster: Cluster) -> None:
    for step in [prepare_hosts, make_volume, prepare_nodes, form_cluster, test_fencing]:
        say(step.__name__.replace("_", " "))
        step(cluster)


def prepare_hosts(cluster: Cluster) -> None:
    for_all(cluster.hosts, lambda host: prepare_host(cluster, host))


def prepare_host(cluster: Cluster, host: Guest) -> None:
    host.boot()
    host.sh("install /mnt/zerofs-fast /usr/local/bin; zerofs-fast cluster plan /mnt/site.toml --out plan")
    host.sh("chpasswd", stdin=f"hacluster:{PCS_PASSWORD}\n")
    if host in cluster.witnesses:
        host.sh("systemctl enable --now corosync-qnetd")
    if host not in cluster.drbd_hosts:
        return
    if cluster.drbd == "9":
        host.sh("install -Dt /lib/modules/$(uname -r)/updates /mnt/modules/*; depmod; rmmod drbd")
    version = host.sh("modprobe drbd; cat /sys/module/drbd/version").strip()
    expect(version.startswith(cluster.drbd), f"{host.name} has DRBD {cluster.drbd}, not {version}")
    host.sh(f"cp plan/{RESOURCE}.res /etc/drbd.d")
    if host in cluster.nodes:
        host.sh(f"drbdadm create-md {RESOURCE}")
    else:
        host.sh("systemctl enable drbd")


def make_volume(cluster: Cluster) -> None:
    first = cluster.nodes[0]
    for_all(cluster.drbd_hosts, lambda host: host.sh(f"drbdadm up {RESOURCE}"))
    first.sh(f"drbdadm wait-connect {RESOURCE}")
    # New disks hold nothing that a first resync would have to copy.
    first.sh(f"drbdadm new-current-uuid --clear-bitmap {RESOURCE}/0")
    wait_until("every disk is UpToDate", lambda: status(first)["copies"] == len(cluster.nodes))
    first.sh(f"drbdadm primary {RESOURCE}; mkfs.ext4 -q /dev/drbd0; mkdir -p {MOUNT}; mount /dev/drbd0 {MOUNT}")


def prepare_nodes(cluster: Cluster) -> None:
    first, *others = cluster.nodes
    first.sh("zerofs-fast cluster configure /mnt/site.toml; zerofs-fast cluster release")
    for node in others:
        node.sh("zerofs-fast cluster node")


def form_cluster(cluster: Cluster) -> None:
    first = cluster.nodes[0]
    authenticate(cluster)
    first.sh("plan/cluster.sh; plan/resources.sh", limit=900)
    for_all(cluster.hosts, lambda host: host.sh("systemctl stop pcsd"))
    cluster.heal()


def authenticate(cluster: Cluster) -> None:
    for_all(cluster.hosts, lambda host: host.sh("systemctl start pcsd"))
    names = [f"{node.name} addr={network.address(node.name)}" for node in cluster.nodes]
    names += [network.address(witness.name) for witness in cluster.witnesses]
    cluster.nodes[0].sh(f"pcs host auth {' '.join(names)} -u hacluster -p {PCS_PASSWORD}")


def test_fencing(cluster: Cluster) -> None:
    active, standbys = cluster.roles()
    expect("fence-test" in active.refusal("zerofs-fast cluster check"), "`check` asks for a test of fencing")
    for node in standbys:
        active.sh(f"zerofs-fast cluster fence-test {node.name} --yes")
        cluster.heal()
    active.sh(f"zerofs-fast cluster switchover {standbys[0].name}")
    standbys[0].sh(f"zerofs-fast cluster fence-test {active.name} --yes")
    cluster.heal()
    active.sh("zerofs-fast cluster check")
