//! `zerofs-fast cluster`: plans, builds and operates a DRBD site. Pacemaker chooses the active node; we elect nobody.
//!
//! `plan/` turns a site's description into text to review. `node/` puts the server on the volume and prepares nodes for
//! it. `inspect/` only looks, and `operate/` changes a running cluster. Every command checks all that it can before it
//! changes anything, and works through the tools that an operator would use by hand.

mod files;
mod inspect;
mod installation;
mod node;
mod operate;
mod pacemaker;
mod plan;
mod service;
mod tool;

use std::path::PathBuf;

use zf_config::{DEFAULT_NAME, Site};

use crate::inspect::StatusArgs;
use crate::installation::Installation;
use crate::operate::SingleCopyArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write DRBD's configuration and the pcs commands for a site, to be reviewed; changes nothing else
    Plan {
        /// The site's description
        #[arg(required_unless_present = "example")]
        site: Option<PathBuf>,
        /// The directory to write them to [default: print them]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Print a description to start from
        #[arg(long, conflicts_with_all = ["site", "out"])]
        example: bool,
    },
    /// Put the server on the mounted DRBD volume, with the two-copies rule on, and start it
    Configure {
        /// The site's description
        site: PathBuf,
    },
    /// Stop the server and give up the volume, so that another node can take it
    Release,
    /// Prepare this node to serve, from the volume or from a kit
    Node {
        /// A file from `cluster kit`; the volume is then left alone
        #[arg(long, value_name = "FILE")]
        kit: Option<PathBuf>,
        /// The DRBD resource
        #[arg(long, value_name = "NAME", default_value = DEFAULT_NAME, conflicts_with = "kit")]
        resource: String,
    },
    /// Write what `node --kit` needs to prepare a replacement node; it holds no secrets
    Kit { file: PathBuf },
    /// Show the copies, the active node and the next step
    Status(StatusArgs),
    /// Check quorum, the witness, DRBD's settings and fencing
    Check,
    /// Power-cycle a standby through its fence device, and record that it worked
    FenceTest {
        node: String,
        /// Accept that writes stop until the node is back, as they do in ha-2
        #[arg(long)]
        yes: bool,
    },
    /// Move the server to a node that has a full copy
    Switchover {
        /// [default: any such node]
        node: Option<String>,
    },
    /// Allow writes to the one copy that is left, for a limited time
    SingleCopy(SingleCopyArgs),
    /// Switch the volume to another release, and go back if that does not become ready
    Upgrade {
        /// The new zerofs-fast
        binary: PathBuf,
    },
    /// Make this node's outdated copy the volume, giving up the writes that it lacks
    ForcePromote {
        /// Accept the loss; without this, only say what it is
        #[arg(long)]
        yes: bool,
    },
    /// The `units` agent runs this on the node that becomes active
    #[command(hide = true)]
    Adopt { mount: PathBuf },
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Plan { site: Some(site), out, .. } => plan::plan(&Site::load(&site)?, out.as_deref()),
            Self::Plan { .. } => tool::print(plan::EXAMPLE),
            Self::Configure { site } => node::configure(&Site::load(&site)?),
            Self::Release => node::release(&Installation::of_this_node()?),
            Self::Node { kit: Some(kit), .. } => node::prepare_from_kit(&kit),
            Self::Node { resource, .. } => node::prepare_from_volume(&resource),
            Self::Kit { file } => node::write_kit(&Installation::of_this_node()?, &file),
            Self::Status(args) => inspect::status(&args),
            Self::Check => inspect::check(&Installation::of_this_node()?),
            Self::FenceTest { node, yes } => operate::fence_test(&Installation::of_this_node()?, &node, yes),
            Self::Switchover { node } => operate::switchover(&Installation::of_this_node()?, node.as_deref()),
            Self::SingleCopy(args) => operate::single_copy(args),
            Self::Upgrade { binary } => operate::upgrade(&Installation::of_this_node()?, &binary),
            Self::ForcePromote { yes } => operate::force_promote(&Installation::of_this_node()?, yes),
            Self::Adopt { mount } => node::adopt(&mount),
        }
    }
}
