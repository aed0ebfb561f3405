//! `cluster status`: what DRBD, Pacemaker and the server say, as far as this node can tell.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;
use zf_admin::{Copies, Plain};
use zf_config::{DEFAULT_NAME, Profile};
use zf_copies::{Decision, Report};
use zf_drbd::{Connection, Disk, Peer, Protocol, ReadError, Reader, Resource, Role, Suspension};

use super::advice::next_step;
use crate::installation::{Installation, NODE_RECORD};
use crate::pacemaker::State;
use crate::service::{self, Health};
use crate::tool::print;

/// One byte more than is accepted, so that the refusal names the limit.
const MOST_SAVED_BYTES: u64 = (16 << 20) + 1;

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Read saved `drbdsetup status --json`, and ask nothing else; "-" is standard input
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The DRBD resource [default: the one that this node is prepared for]
    #[arg(long, value_name = "NAME")]
    resource: Option<String>,
    /// The volume's number, if the resource has several [default: ours, or the one with the fewest copies]
    #[arg(long, value_name = "NUMBER")]
    volume: Option<u32>,
}

/// The field names are those of `--json`.
#[derive(Serialize)]
pub(super) struct Status {
    #[serde(flatten)]
    pub copies: Copies,
    pub profile: Option<Profile>,
    pub resource: String,
    /// This and the next three are of this node.
    pub role: Role,
    pub disk: Disk,
    pub quorum: Option<bool>,
    pub suspended: Option<Suspension>,
    pub peers: Vec<Peer>,
    pub single_copy: Option<Decision>,
    /// Only on the node that has the volume.
    pub server: Option<Health>,
    pub pacemaker: Option<State>,
    /// What could not be found out, and why.
    pub unknown: Vec<String>,
    pub next_step: Option<String>,
    #[serde(skip)]
    pub is_up: bool,
    /// Whether Pacemaker should have answered.
    #[serde(skip)]
    pub is_prepared: bool,
}

pub fn status(args: &StatusArgs) -> anyhow::Result<()> {
    let mut status = args.from.as_ref().map_or_else(|| live(args), |path| saved(args, path))?;
    status.next_step = next_step(&status);
    print(&if args.json { serde_json::to_string_pretty(&status)? + "\n" } else { status.to_string() })
}

fn saved(args: &StatusArgs, path: &Path) -> anyhow::Result<Status> {
    let (mut bytes, path) = (Vec::new(), if path == "-" { Path::new("/dev/stdin") } else { path });
    let read: io::Result<_> = File::open(path).and_then(|file| file.take(MOST_SAVED_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    let reading = match Resource::from_status(&bytes, args.resource.as_deref(), Some(Protocol::C)) {
        Err(error) if !matches!(error, ReadError::Down { .. }) => Err(error).context(path.display().to_string())?,
        reading => reading,
    };
    let mut status = Status::of(reading, args, None)?;
    status.unknown.push("a saved status does not show the protocol; the count holds only if that is C".into());
    Ok(status)
}

fn live(args: &StatusArgs) -> anyhow::Result<Status> {
    let is_meant = |ours: &Installation| args.resource.as_ref().is_none_or(|name| *name == ours.resource);
    let Some(installation) = Installation::load(Path::new(NODE_RECORD))?.filter(is_meant) else {
        let name = args.resource.as_deref().unwrap_or(DEFAULT_NAME);
        zf_drbd::check_name(name)?;
        return Status::of(Reader::new(name).read(), args, None);
    };
    let mut status = Status::of(Reader::new(&installation.resource).read(), args, Some(&installation))?;
    let mut noting = |error: anyhow::Error| status.unknown.push(format!("{error:#}"));
    let pacemaker = State::read(&installation.resource).map_err(&mut noting).ok();
    let is_primary = status.role == Role::Primary;
    let server =
        is_primary.then(|| service::health(&installation).context("the server does not answer").map_err(noting).ok());
    Ok(Status { pacemaker, server: server.flatten(), ..status })
}

impl Status {
    fn of(
        reading: Result<Resource, ReadError>,
        args: &StatusArgs,
        ours: Option<&Installation>,
    ) -> anyhow::Result<Self> {
        let reading = reading.map(|mut resource| {
            match (args.volume, ours) {
                (Some(number), _) => resource.volumes.retain(|volume| volume.number == number),
                (None, Some(ours)) => resource.volumes.retain(|volume| volume.device.minor == ours.minor),
                (None, None) => resource.volumes.sort_by_key(|volume| volume.copies()),
            }
            resource
        });
        ensure!(reading.iter().all(|resource| !resource.volumes.is_empty()), "the resource has no such volume");
        // A frozen volume would freeze whoever looked at it.
        let is_readable =
            reading.as_ref().is_ok_and(|resource| resource.role == Role::Primary && resource.suspended.is_none());
        let data_dir = ours.filter(|_| is_readable).map(|ours| &*ours.data_dir);
        let Report { copies, resource, error } = Report::new(reading.map_err(Into::into), data_dir);

        let volume = resource.as_ref().map(|resource| &resource.volumes[0]);
        let name = resource.as_ref().map(|resource| &resource.name).or(args.resource.as_ref());
        Ok(Self {
            copies,
            profile: ours.map(|ours| ours.profile),
            resource: name.or(ours.map(|ours| &ours.resource)).map_or(DEFAULT_NAME.into(), String::clone),
            role: resource.as_ref().map_or(Role::Unknown, |resource| resource.role),
            disk: volume.map_or(Disk::Unknown, |volume| volume.disk),
            quorum: volume.and_then(|volume| volume.quorum),
            suspended: resource.as_ref().and_then(|resource| resource.suspended),
            peers: volume.map(|volume| volume.peers.clone()).unwrap_or_default(),
            single_copy: copies.single_copy_until.and(data_dir).and_then(|dir| Decision::load(dir).ok()?),
            server: None,
            pacemaker: None,
            unknown: error.into_iter().collect(),
            next_step: None,
            is_up: resource.is_some(),
            is_prepared: ours.is_some(),
        })
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |label: &str, text: String| writeln!(f, "{label:<11}{}", Plain(&text));
        let profile = self.profile.map(|profile| format!(" ({profile})")).unwrap_or_default();
        line("resource", format!("{}{profile}", self.resource))?;
        line("copies", self.copies.to_string())?;
        if let Some(Decision { made_by, reason, .. }) = &self.single_copy {
            line("decision", format!("by {made_by}: {reason}"))?;
        }
        if let Some(server) = &self.server {
            let writes = server.reason.as_ref().map_or("accepted".into(), |reason| format!("stopped, since {reason}"));
            line("server", if server.ready { format!("ready; writes are {writes}") } else { "not ready".into() })?;
        }
        if self.is_up {
            let quorum = if self.quorum == Some(false) { ", no quorum" } else { "" };
            let frozen = self.suspended.map(|why| format!(", frozen ({why})")).unwrap_or_default();
            line("this node", format!("{}, {}{quorum}{frozen}", self.role, self.disk))?;
        }
        for peer in &self.peers {
            let state = match peer.connection {
                Connection::Connected if peer.is_tiebreaker => "tiebreaker, connected".into(),
                Connection::Connected => format!("{}, {}, {}", peer.role, peer.disk, peer.replication),
                connection => format!("not connected ({connection})"),
            };
            line("peer", format!("{}: {state}{}", peer.name, if peer.is_copy() { "; a copy" } else { "" }))?;
        }
        if let Some(state) = &self.pacemaker {
            line("active", state.active.clone().unwrap_or("no node".into()))?;
            let nodes = state
                .nodes
                .iter()
                .map(|node| format!("{} {}", node.name, format!("{:?}", node.condition).to_lowercase()));
            let quorum = if state.has_quorum { "quorum" } else { "no quorum" };
            line("cluster", format!("{quorum}; {}", nodes.collect::<Vec<_>>().join(", ")))?;
            state
                .failed_fencing
                .iter()
                .try_for_each(|failure| line("fencing", format!("{}: {}", failure.node, failure.what)))?;
            state
                .failed_actions
                .iter()
                .try_for_each(|failure| line("failure", format!("{}: {}", failure.node, failure.what)))?;
        }
        self.unknown.iter().try_for_each(|text| line("unknown", text.clone()))?;
        line("next step", self.next_step.clone().unwrap_or("none".into()))
    }
}
