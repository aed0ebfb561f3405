//! What Pacemaker is doing, and how it is configured.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, ensure};
use roxmltree::{Document, Node};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::files;
use crate::tool::run;

/// The node attribute that holds the digest of the fence device with which the node was last switched off.
pub const FENCE_TESTED: &str = "zerofs-fence-tested";
/// The constraints that DRBD's fence-peer handler adds, to keep outdated copies from being promoted.
const OUTDATED_PREFIX: &str = "drbd-fence-by-handler";
const STORED_CIB: &str = "/var/lib/pacemaker/cib/cib.xml";

/// The id of the promotable clone. The group has the resource's own name.
pub fn clone_id(resource: &str) -> String {
    format!("{resource}-drbd-clone")
}

/// From `crm_mon`.
#[derive(Clone, Debug, Serialize)]
pub struct State {
    pub has_quorum: bool,
    pub nodes: Vec<NodeState>,
    /// The node on which the whole group runs.
    pub active: Option<String>,
    /// Whether Pacemaker looks after the group. `None` if it has no such group.
    pub is_managed: Option<bool>,
    /// The last attempt on each node that is still not known to be off.
    pub failed_fencing: Vec<Failure>,
    pub failed_actions: Vec<Failure>,
    #[serde(skip)]
    pub fences: bool,
    #[serde(skip)]
    pub no_quorum_policy: String,
    #[serde(skip)]
    pub running_devices: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct NodeState {
    pub name: String,
    pub condition: Condition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Online,
    /// Online, but barred from running anything.
    Standby,
    Offline,
    /// Lost, and not known to be off.
    Unfenced,
}

#[derive(Clone, Debug, Serialize)]
pub struct Failure {
    pub node: String,
    pub what: String,
}

impl State {
    pub fn read(group: &str) -> anyhow::Result<Self> {
        let xml = run!("crm_mon", "--output-as=xml", "--inactive").context("Pacemaker does not answer on this node")?;
        let document = Document::parse(&xml).context("cannot understand crm_mon")?;
        let root = document.root();
        let options = all(root, "cluster_options").next().context("crm_mon shows no cluster options")?;
        let nodes: Vec<_> = all(root, "nodes").flat_map(|nodes| all(nodes, "node")).map(NodeState::from).collect();

        let group = all(root, "group").find(|found| text(*found, "id") == group);
        let members: Vec<_> = group.into_iter().flat_map(|group| all(group, "resource")).collect();
        let mut hosts =
            members.iter().map(|member| Some(text(all(*member, "node").next().filter(|_| runs(member))?, "name")));
        let active = hosts.next().flatten().filter(|first| hosts.all(|host| host.as_ref() == Some(first)));
        let is_unfenced =
            |name: &str| nodes.iter().any(|node| node.name == name && node.condition == Condition::Unfenced);

        let failed_fencing = nodes.iter().filter_map(|node| {
            let is_failure = |event: &Node| text(*event, "target") == node.name && text(*event, "status") == "failed";
            // The newest comes first.
            let event = all(root, "fence_event").find(is_failure).filter(|_| is_unfenced(&node.name))?;
            Some(Failure::of(&node.name, &format!("{} failed", text(event, "action")), &text(event, "exit-reason")))
        });
        let failed_actions = all(root, "failure").map(|failure| {
            let what = format!("{}: {}", text(failure, "op_key"), text(failure, "exitstatus"));
            Failure::of(&text(failure, "node"), &what, &text(failure, "exitreason"))
        });
        Ok(Self {
            has_quorum: all(root, "current_dc").any(|dc| is(dc, "with_quorum")),
            is_managed: group
                .map(|_| !is(options, "maintenance-mode") && members.iter().all(|member| is(*member, "managed"))),
            active,
            failed_fencing: failed_fencing.collect(),
            failed_actions: failed_actions.collect(),
            fences: is(options, "stonith-enabled"),
            no_quorum_policy: text(options, "no-quorum-policy"),
            running_devices: all(root, "resource").filter(runs).map(|resource| text(resource, "id")).collect(),
            nodes,
        })
    }

    pub fn condition(&self, name: &str) -> Condition {
        self.nodes.iter().find(|node| node.name == name).map_or(Condition::Offline, |node| node.condition)
    }

    /// For commands that change what Pacemaker runs.
    pub fn require_in_charge(&self, group: &str) -> anyhow::Result<&str> {
        let is_managed =
            self.is_managed.context("Pacemaker has no group for the server; run the plan's resources.sh")?;
        ensure!(
            is_managed,
            "the group is in maintenance or unmanaged; `pcs resource meta {group} maintenance=` ends that"
        );
        ensure!(self.has_quorum, "the cluster has no quorum; see `zerofs-fast cluster status`");
        self.active.as_deref().context("no node is active; see `zerofs-fast cluster status`")
    }
}

impl From<Node<'_, '_>> for NodeState {
    fn from(node: Node<'_, '_>) -> Self {
        let condition = match ["unclean", "online", "standby", "maintenance"].map(|flag| is(node, flag)) {
            [true, ..] => Condition::Unfenced,
            [_, false, ..] => Condition::Offline,
            [_, _, false, false] => Condition::Online,
            _ => Condition::Standby,
        };
        Self { name: text(node, "name"), condition }
    }
}

impl Failure {
    fn of(node: &str, what: &str, reason: &str) -> Self {
        Self { node: node.into(), what: if reason.is_empty() { what.into() } else { format!("{what} ({reason})") } }
    }
}

/// From the CIB.
pub struct Configuration {
    pub devices: Vec<FenceDevice>,
    /// The value of [`FENCE_TESTED`], by node.
    pub tested: BTreeMap<String, String>,
    /// The ids of the location constraints.
    pub locations: Vec<String>,
    pub barriers: Vec<Barrier>,
}

/// A constraint from DRBD's fence-peer handler.
pub struct Barrier {
    pub id: String,
    /// The nodes that may still be promoted.
    spared: Vec<String>,
}

pub struct FenceDevice {
    pub id: String,
    pub agent: String,
    parameters: BTreeMap<String, String>,
}

impl Configuration {
    pub fn read() -> anyhow::Result<Self> {
        let xml = run!("cibadmin", "--query", "--scope", "configuration")?;
        let document = Document::parse(&xml).context("cannot understand cibadmin")?;
        let root = document.root();
        let devices = all(root, "primitive").filter(|primitive| text(*primitive, "class") == "stonith").map(|device| {
            FenceDevice { id: text(device, "id"), agent: text(device, "type"), parameters: parameters(device) }
        });
        let tested =
            all(root, "node").filter_map(|node| Some((text(node, "uname"), parameters(node).remove(FENCE_TESTED)?)));
        let locations = all(root, "rsc_location").map(|location| text(location, "id"));
        let barriers = all(root, "rsc_location").map(|location| Barrier {
            id: text(location, "id"),
            spared: all(location, "expression").map(|unless| text(unless, "value")).collect(),
        });
        Ok(Self {
            devices: devices.collect(),
            tested: tested.collect(),
            locations: locations.collect(),
            barriers: barriers.filter(|barrier| barrier.id.starts_with(OUTDATED_PREFIX)).collect(),
        })
    }

    /// The constraint that keeps `node` from being promoted, since its copy may be behind.
    pub fn barrier_to(&self, node: &str) -> Option<&str> {
        self.barriers.iter().find(|barrier| !barrier.spared.iter().any(|spared| spared == node)).map(|found| &*found.id)
    }

    /// Every device that Pacemaker might use on `node`. One without a list of hosts may be for any.
    pub fn devices_for(&self, node: &str) -> Vec<&FenceDevice> {
        let is_for = |device: &&FenceDevice| {
            let hosts = ["pcmk_host_list", "pcmk_host_map"].iter().find_map(|list| device.parameters.get(*list));
            hosts.is_none_or(|hosts| {
                hosts.split([' ', ',', ';']).any(|host| host.split([':', '=']).next() == Some(node))
            })
        };
        self.devices.iter().filter(is_for).collect()
    }

    /// It changes with the node's devices, so that a test says nothing of what was configured after it.
    pub fn fencing_digest(&self, node: &str) -> String {
        let devices: Vec<_> = self.devices_for(node).iter().map(|device| (&device.agent, &device.parameters)).collect();
        hex::encode(&Sha256::digest(serde_json::to_vec(&devices).expect("strings serialise"))[..8])
    }
}

/// Also asks the stored configuration: while Pacemaker is stopped here, it may be running the group elsewhere.
pub fn refuse_if_managed(group: &str, instead: &str) -> anyhow::Result<()> {
    let xml = match run!("cibadmin", "--query") {
        Ok(xml) => xml,
        Err(_) => String::from_utf8(files::read(Path::new(STORED_CIB))?.unwrap_or("<cib/>".into()))?,
    };
    let document = Document::parse(&xml).context("cannot understand Pacemaker's configuration")?;
    let is_managed = all(document.root(), "group").any(|found| text(found, "id") == group);
    ensure!(!is_managed, "Pacemaker manages the group {group}; {instead}");
    Ok(())
}

/// In maintenance, Pacemaker neither monitors nor moves a resource. Returns once that has taken effect.
pub fn set_maintenance(id: &str, is_on: bool) -> anyhow::Result<()> {
    if is_on {
        run!(
            "crm_resource",
            "--resource",
            id,
            "--meta",
            "--set-parameter",
            "maintenance",
            "--parameter-value",
            "true"
        )?;
        run!("crm_resource", "--wait", "--timeout", "60s").map(drop)
    } else {
        run!("crm_resource", "--resource", id, "--meta", "--delete-parameter", "maintenance").map(drop)
    }
}

fn all<'a, 'input>(within: Node<'a, 'input>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'input>> {
    within.descendants().filter(move |node| node.has_tag_name(tag))
}

fn text(node: Node<'_, '_>, attribute: &str) -> String {
    node.attribute(attribute).unwrap_or_default().into()
}

fn is(node: Node<'_, '_>, flag: &str) -> bool {
    node.attribute(flag) == Some("true")
}

fn runs(resource: &Node<'_, '_>) -> bool {
    resource.attribute("role") == Some("Started")
        && !is(*resource, "failed")
        && resource.attribute("pending").is_none_or(|action| action.eq_ignore_ascii_case("monitoring"))
}

fn parameters(owner: Node<'_, '_>) -> BTreeMap<String, String> {
    let sets = owner.children().filter(|child| child.has_tag_name("instance_attributes"));
    sets.flat_map(|set| all(set, "nvpair")).map(|pair| (text(pair, "name"), text(pair, "value"))).collect()
}
