//! Connecting.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::Errno;
use zf_wire::{Fid, MAX_MSIZE, MIN_MSIZE, Reply, Request, Str};

use crate::connection::{Connection, NAP};
use crate::error::{Error, Result, os_error, require};
use crate::keeper::Keeper;
use crate::locks::LockedFiles;
use crate::metadata::InodeId;
use crate::node::{Node, decoder};
use crate::options::{Identity, Options};
use crate::paths::MAX_PATH_LEN;
use crate::probe::{Candidate, Search, Wanted};
use crate::session::{Session, Terms};
use crate::target::Target;

/// A takeover from a host that has been lost takes 11 s.
const TAKEOVER_LIMIT: Duration = Duration::from_secs(15);
const MOST_TARGETS: usize = 16;

/// A session with whichever of some servers leads. Clones share it, and it ends with the last of them, their files and nodes.
#[derive(Clone)]
pub struct Client {
    root: Node,
}

/// What a client's nodes share.
pub(crate) struct Core {
    pub connection: Arc<Connection>,
    pub terms: Terms,
    /// Names this client in its locks.
    pub client_id: Arc<[u8]>,
    pub locked_files: LockedFiles,
}

impl Drop for Core {
    fn drop(&mut self) {
        self.connection.close();
    }
}

impl Client {
    /// Targets are separated by commas. Each is `HOST[:PORT]`, or `unix:PATH`.
    pub fn connect(targets: &str) -> Result<Self> {
        Self::connect_with(targets, Options::default())
    }

    pub fn connect_with(targets: &str, options: Options) -> Result<Self> {
        Self::connect_multi(targets.split(','), options)
    }

    pub fn connect_multi(targets: impl IntoIterator<Item: AsRef<str>>, options: Options) -> Result<Self> {
        let targets = targets.into_iter().map(|target| Target::parse(target.as_ref())).collect::<Result<Vec<_>>>()?;
        if !(1..=MOST_TARGETS).contains(&targets.len()) {
            let target = targets.last().map(Target::to_string).unwrap_or_default();
            return Err(Error::BadTarget { target, reason: "give from 1 to 16 targets" });
        }
        require(options.aname.as_os_str().len() <= MAX_PATH_LEN, Errno::NAMETOOLONG)?;
        let Candidate { link, server } = find_leader(&targets, &options)?;

        let [high, low, name] = [(); 3].map(|()| getrandom::u64().map_err(|_| Errno::IO));
        let session = Session::new(server, u128::from(high?) << 64 | u128::from(low?));
        let host = rustix::system::uname();
        let client_id: Arc<[u8]> = format!("{}-{:016x}", host.nodename().to_string_lossy(), name?).as_bytes().into();
        let connection = Arc::new(Connection::new(session, link, options)?);
        let keeper = Keeper::new(connection.clone(), targets, client_id.clone());
        let core = Arc::new(Core { connection, terms: server.terms, client_id, locked_files: LockedFiles::default() });
        thread::Builder::new().name("zerofs-keeper".into()).spawn(|| keeper.run()).map_err(os_error)?;
        attach(&core).map(|root| Self { root })
    }

    /// The directory that the client attached to.
    pub fn root(&self) -> &Node {
        &self.root
    }

    /// A node for an inode that an earlier answer has named. It costs nothing until it is used.
    pub fn node(&self, ino: InodeId, who: Identity) -> Node {
        Node::new(self.root.core(), who, Some(ino), None)
    }

    /// The bytes of all writes that are still under way. Whoever starts writes without waiting should keep this bounded.
    pub fn unanswered_len(&self) -> usize {
        self.root.core().connection.lock().map_or(0, |state| state.session.unanswered_len())
    }

    /// Ends the session at once, for all clones. Calls that are waiting fail, and locks are released. It syncs nothing.
    pub fn close(&self) {
        let core = self.root.core();
        core.connection.close();
        if core.connection.lock().is_ok() {
            core.locked_files.clear();
        }
    }
}

fn find_leader(targets: &[Target], options: &Options) -> Result<Candidate> {
    let patience = options.connect_timeout.unwrap_or(if targets.len() > 1 { TAKEOVER_LIMIT } else { Duration::ZERO });
    let search = Search::start(targets, Wanted::Best(options.msize.clamp(MIN_MSIZE, MAX_MSIZE))).map_err(os_error)?;
    let (mut failures, began): (Vec<Option<io::Error>>, _) = (targets.iter().map(|_| None).collect(), Instant::now());
    while began.elapsed() < patience || failures.iter().any(Option::is_none) {
        match search.next(NAP) {
            Some((_, Ok(candidate))) => return Ok(candidate),
            _ if options.gives_up() => return Err(Error::Interrupted),
            Some((index, Err(error))) => failures[index] = Some(error),
            None => {}
        }
    }
    Err(Error::Unreachable(targets.iter().map(Target::to_string).zip(failures.into_iter().flatten()).collect()))
}

/// Tattach only finds the directory. It cannot carry the user's groups, as binding by inode does.
fn attach(core: &Arc<Core>) -> Result<Node> {
    let Options { aname, identity, .. } = &core.connection.options;
    let scout = Node::new(core, identity.clone(), None, None);
    let aname = Str(aname.as_os_str().as_bytes());
    let request = Request::Attach { fid: scout.fid(), afid: Fid::NONE, uname: Str(&[]), aname, n_uname: identity.uid };
    let root = scout.call(Ok(request), decoder!(Reply::Attach { qid } => InodeId(qid.path))).wait()?;
    core.connection.lock()?.session.root = root;
    Ok(Node::new(core, identity.clone(), Some(root), None))
}
