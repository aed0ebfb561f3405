//! DRBD's configuration file.

use std::net::{IpAddr, SocketAddr};

use zf_config::{DataNode, DrbdVersion, Site};

/// How long the fence-peer handler waits for Pacemaker. Writes are frozen meanwhile.
pub const FENCE_PEER_SECS: u32 = 20;
/// Without a floor, a resync gives way to clients' reads, and the second copy takes hours to return.
pub const RESYNC_FLOOR_MIB: u32 = 20;

const TIMERS: &str = "\
        # A dead peer is noticed within 3.5 s. `timeout` and `ping-timeout` are in tenths of a second.
        ping-int 2;
        ping-timeout 15;
        timeout 18;
        connect-int 3;
        # A peer that answers pings has 17 timeouts, or 30 s, for one write to its disk.
        ko-count 17;";

const FENCING: &str = "\
        # Writes freeze when a peer is lost, until Pacemaker knows that its copy must not be promoted.
        fencing resource-and-stonith;";

pub fn resource_file(site: &Site) -> String {
    let Site { resource, profile, minor, .. } = site;
    let (scripts, options, net, disk) = match site.drbd {
        DrbdVersion::V8_4 => ("sh", "", String::new(), format!("\n        {FENCING}")),
        DrbdVersion::V9 => {
            let options = "
        auto-promote no;
        # A node that is cut off fails its writes. If they hung, nothing could be unmounted.
        quorum majority;
        on-no-quorum io-error;";
            ("9.sh", options, format!("\n        {FENCING}"), String::new())
        }
    };
    // 8.4 is to call the second script only once its copy is current again.
    let unfence = if site.drbd == DrbdVersion::V9 { "unfence-peer" } else { "after-resync-target" };
    // The scripts take every host for a node of Pacemaker's, and would wait for the witness until their timeout.
    let has_tiebreaker = site.witness.is_some() && site.drbd == DrbdVersion::V9;
    let hide_witness = if has_tiebreaker { format!("DRBD_NODE_ID_{}= ", site.nodes.len()) } else { String::new() };
    let fence_peer = format!("{hide_witness}/usr/lib/drbd/crm-fence-peer.{scripts} --timeout {FENCE_PEER_SECS}");
    let mut text = format!(
        r#"# For /etc/drbd.d on every host of this {profile} site.
resource {resource} {{
    device /dev/drbd{minor} minor {minor};
    meta-disk internal;

    options {{
        on-no-data-accessible io-error;{options}
    }}
    net {{
        # With any other protocol, a peer does not count as a copy.
        protocol C;
        {TIMERS}{net}
    }}
    disk {{
        on-io-error detach;
        c-min-rate {RESYNC_FLOOR_MIB}M;
        c-max-rate 1000M;
        c-fill-target 1M;{disk}
    }}
    handlers {{
        # Once its time is up, the script fails with 1 if another change to the CIB gets in first. The volume would stay frozen.
        fence-peer "{fence_peer}; code=$?; [ $code = 1 ] || exit $code; {fence_peer}";
        {unfence} "{hide_witness}/usr/lib/drbd/crm-unfence-peer.{scripts}";
    }}
"#
    );
    text += &match site.drbd {
        DrbdVersion::V8_4 => hosts_8_4(site),
        DrbdVersion::V9 => hosts_9(site),
    };
    text + "}\n"
}

fn hosts_8_4(site: &Site) -> String {
    let host = |node: &DataNode| {
        let (name, disk, address) = (&node.host.name, node.disk.display(), address(site, replication_address(node)));
        format!("\n    on {name} {{\n        disk {disk};\n        address {address};\n    }}\n")
    };
    site.nodes.iter().map(host).collect()
}

fn hosts_9(site: &Site) -> String {
    let host = |id, name, disk| format!("\n    on {name} {{\n        node-id {id};\n        disk {disk};\n    }}\n");
    let connection = |ends: [(&str, IpAddr); 2], net: &str| {
        let ends = ends.map(|(name, ip)| format!("        host {name} address {};\n", address(site, ip)));
        format!("\n    connection {{\n{}{net}    }}\n", ends.concat())
    };
    let (mut hosts, mut connections) = (String::new(), String::new());
    for (id, node) in site.nodes.iter().enumerate() {
        hosts += &host(id, &node.host.name, node.disk.display().to_string());
        for other in &site.nodes[..id] {
            connections += &connection([other, node].map(|end| (&*end.host.name, replication_address(end))), "");
        }
    }
    if let Some(witness) = &site.witness {
        hosts += &host(site.nodes.len(), &witness.name, "none".into());
        let net = "        # The tiebreaker has no copy that could be promoted.\n        net { fencing dont-care; }\n";
        for node in &site.nodes {
            connections += &connection([&node.host, witness].map(|end| (&*end.name, end.address)), net);
        }
    }
    hosts + &connections
}

fn replication_address(node: &DataNode) -> IpAddr {
    node.replication_address.unwrap_or(node.host.address)
}

fn address(site: &Site, ip: IpAddr) -> String {
    format!("{} {}", if ip.is_ipv4() { "ipv4" } else { "ipv6" }, SocketAddr::new(ip, site.drbd_port))
}
