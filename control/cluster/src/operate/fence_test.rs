//! `cluster fence-test`: proves that a node's fence device switches off that very node.

use std::thread;
use std::time::Duration;

use anyhow::{Context, ensure};
use zf_config::Profile;
use zf_drbd::Connection;

use crate::inspect::{Findings, Tests};
use crate::installation::Installation;
use crate::pacemaker::{Condition, Configuration, FENCE_TESTED, State};
use crate::tool::{host_name, require_root, run, say, wait_until};

const FALL_LIMIT: Duration = Duration::from_secs(90);
const RETURN_LIMIT: Duration = Duration::from_secs(900);

pub fn fence_test(installation: &Installation, node: &str, is_accepted: bool) -> anyhow::Result<()> {
    require_root("fence-test")?;
    installation.require_node(node)?;
    ensure!(node != host_name(), "a node cannot watch itself being switched off; run this on another one");
    Findings::gather(installation, Tests::Optional)?.report().context("fencing a node now would not be safe")?;
    let group = &installation.resource;
    let state = State::read(group)?;
    ensure!(state.require_in_charge(group)? != node, "{node} is active; run `zerofs-fast cluster switchover` first");
    ensure!(
        is_accepted || installation.profile == Profile::Ha3,
        "in ha-2, writes stop until {node} is back and has caught up; add --yes to accept that"
    );

    let digest = Configuration::read()?.fencing_digest(node);
    say!("Power-cycling {node}.");
    // A device can report success although it has done nothing, or has hit another machine. DRBD is a second witness.
    let is_gone = || {
        let (_, volume) = installation.read_drbd()?;
        Ok(installation.peer(&volume, node).is_some_and(|peer| peer.connection != Connection::Connected))
    };
    let fallen = thread::spawn({
        let node = node.to_owned();
        move || run!("stonith_admin", "--reboot", node, "--timeout", "60")
    });
    let seen = wait_until(&format!("DRBD loses {node}"), FALL_LIMIT, is_gone);
    fallen.join().expect("it does not panic").with_context(|| format!("{node} could not be fenced"))?;
    seen.with_context(|| format!("the fence device reported success, but {node} kept running"))?;
    run!("crm_attribute", "--node", node, "--name", FENCE_TESTED, "--update", digest)?;

    say!("Fencing works for {node}. Waiting for it to return with its copy; interrupting that does no harm.");
    wait_until(&format!("{node} is back"), RETURN_LIMIT, || {
        let has_copy = installation.peer(&installation.read_drbd()?.1, node).is_some_and(|peer| peer.is_copy());
        Ok(has_copy && State::read(group)?.condition(node) == Condition::Online)
    })?;
    say!("{node} is back.");
    Ok(())
}
