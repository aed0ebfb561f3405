//! How to connect, and as whom.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{getegid, geteuid, getgroups};
use zf_wire::MAX_MSIZE;
use zf_wire::consts::rebind;

#[derive(Clone)]
pub struct Options {
    /// The directory that is to be the root.
    pub aname: PathBuf,
    pub identity: Identity,
    /// The largest message to ask for, from 4 KiB to 10 MiB.
    pub msize: u32,
    /// For how long the first connection is tried again. By default a single target is tried once, and several for long
    /// enough to outlast a takeover.
    pub connect_timeout: Option<Duration>,
    /// A thread that waits calls this ten times a second. If it returns true, the call fails with
    /// [`Error::Interrupted`](crate::Error::Interrupted).
    pub is_interrupted: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Default for Options {
    fn default() -> Self {
        let identity = Identity::of_process();
        Self { aname: "/".into(), identity, msize: MAX_MSIZE, connect_timeout: None, is_interrupted: None }
    }
}

impl Options {
    pub(crate) fn gives_up(&self) -> bool {
        self.is_interrupted.as_ref().is_some_and(|is_interrupted| is_interrupted())
    }
}

/// The user whose permissions the server checks, and who owns what is created. 9P takes the client's word for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub uid: u32,
    pub gid: u32,
    /// The other groups. Without them, or with more than 16, the server grants whatever a file grants its group.
    pub groups: Option<Arc<[u32]>>,
}

impl Identity {
    /// A user who is in no other group.
    pub fn new(uid: u32, gid: u32) -> Self {
        Self { uid, gid, groups: Some(Arc::default()) }
    }

    pub fn of_process() -> Self {
        let groups = getgroups().ok().map(|groups| groups.iter().map(|gid| gid.as_raw()).collect());
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw(), groups }
    }

    /// The binary form that Trebind takes.
    pub(crate) fn uname(&self) -> Vec<u8> {
        let known = self.groups.as_deref().filter(|groups| groups.len() <= rebind::MAX_GROUPS);
        let mut uname = vec![rebind::BINARY_UNAME, rebind::BINARY_VERSION];
        uname.extend(self.gid.to_le_bytes());
        uname.push(known.map_or(rebind::GROUPS_INCOMPLETE, |groups| groups.len() as u8));
        uname.extend(known.into_iter().flatten().flat_map(|gid| gid.to_le_bytes()));
        uname
    }
}
