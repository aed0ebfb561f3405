//! The `pcs` commands: one script that forms the cluster, and one that gives it its resources.

use zf_config::{DataNode, Site};

use crate::installation::health_url;
use crate::pacemaker::clone_id;
use crate::service::{START_LIMIT, STOP_LIMIT};

pub fn cluster_script(site: &Site) -> String {
    let Site { resource, profile, .. } = site;
    let member = |DataNode { host, replication_address, .. }: &DataNode| {
        let second_link = replication_address.map(|address| format!(" addr={address}")).unwrap_or_default();
        format!("    {} addr={}{second_link} \\\n", host.name, host.address)
    };
    let members: String = site.nodes.iter().map(member).collect();
    let witness = site.witness.as_ref().map(|witness| {
        format!(
            "
# The witness gives its vote to one side of a split, so that one node can go on and never both.
# `pcs host auth` must have been given this address, not the witness's name.
pcs quorum device add timeout=3000 sync_timeout=10000 model net host={} algorithm=ffsplit
",
            witness.address
        )
    });
    format!(
        "#!/bin/sh
# Forms the {profile} cluster. Run it once, on one data node, after `pcs host auth` for every host.
set -eu

# A node that is silent for 2 s is lost, and the others have agreed on that 2.4 s later.
# With --enable, a node that has been fenced joins again by itself, as a standby, and so brings its copy back.
pcs cluster setup {resource} \\
{members}    totem token=2000 token_coefficient=0 --enable --start
{witness}
# Pacemaker takes a configuration once it has elected its coordinator.
timeout 300 sh -c 'until cibadmin --query 2>/dev/null | grep -q dc-uuid; do sleep 1; done'
",
        witness = witness.unwrap_or_default()
    )
}

pub fn resources_script(site: &Site) -> String {
    let Site { resource: name, minor, filesystem, floating_ip, prefix_len, .. } = site;
    let (clone, mount, health) = (clone_id(name), site.mount.display(), health_url(site.health_port));
    let (count, start, stop) = (site.nodes.len(), START_LIMIT.as_secs(), 2 * STOP_LIMIT.as_secs());
    let fencing: String = site.nodes.iter().map(fence_device).collect();
    format!(
        r#"#!/bin/sh
# Gives the cluster its fencing and its resources, all in one step. Run it once, on one data node, when every node is
# prepared and the volume is released. With a saved CIB as its argument, it changes only that file.
set -eu

if [ $# -gt 0 ]; then
    cib=$1
else
    cib=$(mktemp)
    trap 'rm -f "$cib"' EXIT
    pcs cluster cib >"$cib"
fi

# Nothing fails over until the lost node is known to be off, and a node without quorum serves nothing.
# A busy node would otherwise slow Pacemaker to one action at a time, with the fencing among the last.
pcs -f "$cib" property set stonith-enabled=true stonith-action=reboot no-quorum-policy=stop \
    load-threshold=1000%
{fencing}
# No failback: the server stays where it is when a node returns. Old failures are forgotten after 10 minutes.
pcs -f "$cib" resource defaults update resource-stickiness=1000 migration-threshold=3 failure-timeout=600s

pcs -f "$cib" resource create {name}-drbd ocf:linbit:drbd drbd_resource={name} \
    op monitor interval=10s timeout=30s role=Promoted monitor interval=11s timeout=30s role=Unpromoted \
    promotable promoted-max=1 promoted-node-max=1 clone-max={count} clone-node-max=1 notify=true

# A group starts in this order and stops in reverse. The floating IP is last, so clients find only a ready server.
pcs -f "$cib" resource create {name}-volume ocf:heartbeat:Filesystem \
    device=/dev/drbd{minor} directory={mount} fstype={filesystem} options=noatime run_fsck=no \
    op monitor interval=20s timeout=60s --group {name}
pcs -f "$cib" resource create {name}-units ocf:zerofs-fast:units volume={mount} --group {name}
pcs -f "$cib" resource create {name}-server ocf:zerofs-fast:server resource={name} health={health} \
    op start timeout={start}s stop timeout={stop}s monitor interval=5s timeout=30s --group {name}
pcs -f "$cib" resource create {name}-ip ocf:heartbeat:IPaddr2 ip={floating_ip} cidr_netmask={prefix_len} \
    op monitor interval=10s timeout=30s --group {name}

pcs -f "$cib" constraint colocation add {name} with Promoted {clone} INFINITY
pcs -f "$cib" constraint order promote {clone} then start {name}

if [ $# -eq 0 ]; then
    pcs cluster cib-push "$cib" --config
fi
"#
    )
}

/// A device does one thing at a time, so fencing has to wait for a monitor that is under way. That should be rare.
fn fence_device(DataNode { host, fence, .. }: &DataNode) -> String {
    let options = fence.options.iter().map(|(key, value)| format!(" {key}={}", shell_words::quote(value)));
    let (name, agent, options) = (&host.name, &fence.agent, options.collect::<String>());
    format!(
        r#"pcs -f "$cib" stonith create fence-{name} {agent} pcmk_host_list={name}{options} op monitor interval=600s
pcs -f "$cib" constraint location fence-{name} avoids {name}
"#
    )
}
