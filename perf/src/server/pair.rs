//! Starts a pair, and tells from its leader's log whether it is Connected.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::node::{Node, Replication};
use super::{Launch, Owned};
use crate::client::{Client, ROOT};
use crate::daemon::{await_ready, free_address};
use crate::pattern::{BLOCK, Name, Pattern};
use crate::store::Store;

const CONNECTED: &str = "standby connected";
const JOURNALED: &str = "fsync now waits for both journals";
const SOLO: &str = "switching to Solo";

pub fn spawn(launch: &Launch, dir: &Path, store: Option<&Store>) -> Result<Vec<Node>> {
    let (a, b) = (free_address()?, free_address()?);
    let places = [
        Replication { node_id: "a", role: "leader", listen: a, peer: b },
        Replication { node_id: "b", role: "standby", listen: b, peer: a },
    ];
    places.into_iter().map(|place| Node::spawn(launch, dir, store, Some(place))).collect()
}

impl Owned {
    /// Waits until a write succeeds while the pair is Connected, and puts the leader first among the nodes.
    pub fn await_connected(&mut self) -> Result<()> {
        let leader = await_ready("the pair to be Connected", || {
            self.nodes.iter_mut().try_for_each(|node| node.daemon.ensure_running())?;
            Ok(write_while_connected(&self.nodes[0]).map(|()| 0).or_else(|error| {
                write_while_connected(&self.nodes[1]).map(|()| 1).map_err(|other| other.context(error))
            }))
        })?;
        self.nodes.swap(0, leader);
        if self.journals {
            await_ready("the journals", || Ok(self.nodes[0].log()?.find(JOURNALED).context("they are not in use")))?;
        }
        Ok(())
    }

    pub fn is_connected(&self) -> Result<bool> {
        Ok(is_connected(&self.nodes[0].log()?))
    }

    /// How often the leader has gone Solo.
    pub fn solo_count(&self) -> Result<usize> {
        Ok(self.nodes[0].log()?.matches(SOLO).count())
    }
}

fn write_while_connected(node: &Node) -> Result<()> {
    let ensure_connected = || {
        ensure!(is_connected(&node.log()?), "{} has no standby", node.address);
        Ok(())
    };
    ensure_connected()?;
    let (client, name) = (Client::connect(&node.endpoint(), 1)?, Name::new(fastrand::u64(..)));
    client.once(async |lane| lane.put_file(ROOT, &[], &name, Pattern::new(0), BLOCK).await)?;
    ensure_connected()
}

fn is_connected(log: &str) -> bool {
    log.rfind(CONNECTED) > log.rfind(SOLO)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_change_of_mode_counts() {
        assert!(is_connected(CONNECTED) && is_connected(&[CONNECTED, SOLO, CONNECTED].join("\n")));
        assert!(!is_connected("") && !is_connected(&[CONNECTED, SOLO].join("\n")));
    }
}
