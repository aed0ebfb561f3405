//! `cluster check`: would this cluster survive the loss of a node, as it is running now?

use anyhow::ensure;
use zf_admin::Plain;
use zf_config::{Profile, cuts_power};
use zf_drbd::{Connection, Fencing, Protocol, Volume};

use super::settings::{Settings, kibibytes};
use crate::installation::Installation;
use crate::pacemaker::{Condition, Configuration, State};
use crate::plan::{FENCE_PEER_SECS, RESYNC_FLOOR_MIB};
use crate::tool::{require_root, run, say};

/// In both profiles: three nodes, or two and the witness.
const VOTES: &str = "3";

/// Whether fencing must have been tested.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tests {
    Required,
    Optional,
}

/// What should be so, each with what to do if it is not.
pub struct Findings(Vec<(String, Option<String>)>);

pub fn check(installation: &Installation) -> anyhow::Result<()> {
    require_root("check")?;
    Findings::gather(installation, Tests::Required)?.report()
}

impl Findings {
    pub fn gather(installation: &Installation, tests: Tests) -> anyhow::Result<Self> {
        let (state, configuration) = (State::read(&installation.resource)?, Configuration::read()?);
        let (_, volume) = installation.read_drbd()?;
        let mut findings = Self(Vec::new());
        findings.quorum(installation, &state, &volume);
        findings.group(installation, &state, &configuration);
        findings.copies(installation, &volume, &configuration);
        findings.drbd_settings(installation, &volume)?;
        findings.fencing(installation, &state, &configuration, tests);
        Ok(findings)
    }

    /// Prints them all, and fails if any is not so.
    pub fn report(self) -> anyhow::Result<()> {
        for (claim, remedy) in &self.0 {
            match remedy {
                None => say!("ok    {}", Plain(claim)),
                Some(remedy) => say!("FAIL  {}: {}", Plain(claim), Plain(remedy)),
            }
        }
        let failed = self.0.iter().filter(|(_, remedy)| remedy.is_some()).count();
        ensure!(failed == 0, "{failed} of {} checks failed", self.0.len());
        Ok(())
    }

    fn expect(&mut self, is_so: bool, claim: impl Into<String>, remedy: impl Into<String>) {
        self.0.push((claim.into(), (!is_so).then(|| remedy.into())));
    }

    fn quorum(&mut self, installation: &Installation, state: &State, volume: &Volume) {
        self.expect(state.has_quorum, "the cluster has quorum", "bring back a lost node");
        self.expect(
            state.no_quorum_policy != "ignore",
            "a node without quorum stops",
            "pcs property set no-quorum-policy=stop",
        );
        for node in &installation.nodes {
            let is_online = state.condition(node) == Condition::Online;
            self.expect(is_online, format!("{node} is online"), "see `zerofs-fast cluster status`");
        }
        let votes = run!("corosync-quorumtool", "-s").unwrap_or_default();
        let field = |name| votes.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
        let has_all = field("Expected votes:") == VOTES && field("Total votes:") == VOTES;
        if installation.profile == Profile::Ha2 {
            let has_witness = has_all && field("Flags:").contains("Qdevice");
            self.expect(has_witness, "the witness gives the third vote", "see `pcs quorum device status`");
        } else {
            self.expect(has_all, "Corosync has three votes of three", "see `corosync-quorumtool -s`");
        }
        if installation.has_tiebreaker {
            let is_there =
                volume.peers.iter().any(|peer| peer.is_tiebreaker && peer.connection == Connection::Connected);
            let remedy = format!("run `drbdadm up {}` on the witness", installation.resource);
            self.expect(is_there, "DRBD's tiebreaker is connected", remedy);
        }
    }

    fn group(
        &mut self,
        Installation { resource: group, .. }: &Installation,
        state: &State,
        configuration: &Configuration,
    ) {
        let runs = state.is_managed == Some(true) && state.active.is_some();
        self.expect(runs, "Pacemaker manages the group, and it runs", "see `zerofs-fast cluster status`");
        let is_pinned = configuration.locations.iter().any(|id| id.starts_with("cli-") && id.contains(group));
        self.expect(!is_pinned, "no move or ban pins the group", format!("pcs resource clear {group}"));
    }

    fn copies(&mut self, installation: &Installation, volume: &Volume, configuration: &Configuration) {
        for node in &installation.nodes {
            let has_copy = installation.has_copy(volume, node);
            self.expect(has_copy, format!("{node} has a full copy"), "see `zerofs-fast cluster status`");
            if let Some(id) = configuration.barrier_to(node).filter(|_| has_copy) {
                let remedy = format!("DRBD's handler has left its constraint behind; pcs constraint delete {id}");
                self.expect(false, format!("{node} may be promoted"), remedy);
            }
        }
    }

    /// Those in force on this node, which may differ from the file's.
    fn drbd_settings(
        &mut self,
        Installation { resource: name, .. }: &Installation,
        volume: &Volume,
    ) -> anyhow::Result<()> {
        let (kernel, file) =
            (Settings(run!("drbdsetup", "show", name, "--show-defaults")?), Settings(run!("drbdadm", "dump", name)?));
        let peers = || volume.peers.iter().filter(|peer| !peer.is_tiebreaker);
        let is_version_9 = volume.quorum.is_some();
        let freezes = match is_version_9 {
            true => peers().all(|peer| peer.fencing == Some(Fencing::ResourceAndStonith)),
            false => kernel.all("fencing", |policy| policy == "resource-and-stonith"),
        };
        let timeout = format!("--timeout {FENCE_PEER_SECS}");
        let has_floor =
            |rate: &str| kibibytes(rate).is_some_and(|rate| rate == 0 || rate >= u64::from(RESYNC_FLOOR_MIB) << 10);
        let flushes = ["disk-flushes", "md-flushes"].iter().all(|key| kernel.all(key, |is_on| is_on == "yes"));
        let mut settings = vec![
            (peers().all(|peer| peer.protocol == Some(Protocol::C)), "uses protocol C".to_owned()),
            (kernel.values("allow-two-primaries").all(|is_on| is_on == "no"), "allows one Primary".into()),
            (flushes, "passes flushes on to the disks".into()),
            (freezes, "has fencing resource-and-stonith".into()),
            (
                file.all("fence-peer", |handler| handler.contains("crm-fence-peer") && handler.contains(&timeout)),
                format!("has Pacemaker's fence-peer handler, with {timeout}"),
            ),
            (kernel.all("c-min-rate", has_floor), format!("resyncs at {RESYNC_FLOOR_MIB} MiB/s or more")),
        ];
        if is_version_9 {
            settings.push((kernel.all("quorum", |quorum| quorum == "majority"), "needs a majority".into()));
            settings
                .push((kernel.all("on-no-quorum", |policy| policy == "io-error"), "fails writes without one".into()));
        }
        for (is_so, claim) in settings {
            self.expect(
                is_so,
                format!("DRBD {claim}"),
                format!("install the plan's {name}.res, and run `drbdadm adjust {name}`"),
            );
        }
        Ok(())
    }

    fn fencing(&mut self, installation: &Installation, state: &State, configuration: &Configuration, tests: Tests) {
        self.expect(state.fences, "fencing is on", "pcs property set stonith-enabled=true");
        for node in &installation.nodes {
            let devices = configuration.devices_for(node);
            let is_real = !devices.is_empty() && devices.iter().all(|device| cuts_power(&device.agent));
            self.expect(
                is_real,
                format!("{node} is fenced by cutting its power"),
                "use a management controller, a power switch or the hypervisor; SSH is not fencing",
            );
            let is_working = devices.iter().any(|device| state.running_devices.contains(&device.id));
            self.expect(is_working, format!("the fence device of {node} answers"), "see `pcs stonith status`");
            if tests == Tests::Required {
                let is_tested = configuration.tested.get(node) == Some(&configuration.fencing_digest(node));
                let remedy = format!("zerofs-fast cluster fence-test {node}");
                self.expect(is_tested, format!("fencing of {node} has been tested as it is configured"), remedy);
            }
        }
    }
}
