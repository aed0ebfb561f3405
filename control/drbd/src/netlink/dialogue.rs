//! One reading as a series of requests and replies.
//!
//! It takes four dumps, and the state may change between them. A disk that any dump shows as current has every write
//! that completed before the reading began, so a loss that goes unseen is no worse than one just after the reading.
//! The order keeps a change in between from adding to the count:
//!
//! 1. Connections. The protocol that matters is that of writes already made, so it is read as early as possible. This
//!    is also the one dump that may wait for a mutex, and nothing else grows stale meanwhile.
//! 2. Peer devices. A peer counts only if it was already connected in the first dump.
//! 3. Our own disks. A resync that is under way in the second dump counts no peer, even if it ends before this one.
//! 4. The role, so that a node that is demoted or taken down at any point before does not pass for a Primary.

use super::Family;
use super::entry::{CONTEXT, CONTEXT_RESOURCE, Entry};
use super::message::{Exchange, NLA_F_NESTED, NLM_F_DUMP, Reply, attribute, text_attribute};
use crate::join::Lists;
use crate::{NameError, ReadError, Resource, Role, Suspension, check_name};

const NO_ERROR: u32 = 101;
/// The kernel repeats this for ever, in place of the end of the dump.
const UNKNOWN_RESOURCE: u32 = 158;

/// The numbers are those of the commands.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Dump {
    Connections = 32,
    PeerDevices = 33,
    Devices = 31,
    Resources = 30,
}

/// Makes readings of one resource, one after another. An error ends the reading, and spoils the socket.
pub struct Dialogue {
    family: Family,
    resource: String,
    /// What every request says after its headers.
    filter: Vec<u8>,
    request: Vec<u8>,
    exchange: Exchange,
    dump: Dump,
    lists: Lists,
    standing: Option<(Role, Option<Suspension>)>,
}

/// What the owner of the socket does next.
#[derive(Debug)]
pub enum Next<'a> {
    /// Send this, and then receive.
    Send(&'a [u8]),
    Receive,
    Done(Resource),
}

impl Dialogue {
    pub fn new(family: Family, resource: &str) -> Result<Self, NameError> {
        check_name(resource)?;
        let context = attribute(CONTEXT | NLA_F_NESTED, &text_attribute(CONTEXT_RESOURCE, resource));
        let (any_minor, no_flags) = ([0xff; 4], [0; 4]);
        Ok(Self {
            family,
            resource: resource.into(),
            filter: [&any_minor[..], &no_flags, &context].concat(),
            request: Vec::new(),
            exchange: family.after_lookup(),
            dump: Dump::Connections,
            lists: Lists::default(),
            standing: None,
        })
    }

    /// Forgets all that earlier readings saw, and returns the first request.
    pub fn begin(&mut self) -> &[u8] {
        self.lists.clear();
        self.standing = None;
        self.ask(Dump::Connections)
    }

    pub fn handle(&mut self, mut datagram: &[u8]) -> Result<Next<'_>, ReadError> {
        loop {
            match self.exchange.decode(&mut datagram)? {
                Reply::Entry { command, version, payload }
                    if (command, version) == (self.dump as u8, self.family.version as u8) =>
                {
                    self.note(&Entry::decode(self.family.version, payload)?)?;
                }
                Reply::Entry { .. } => return Err(ReadError::BadReply("has the wrong command or version")),
                Reply::Done if datagram.is_empty() => return self.advance(),
                Reply::Done => return Err(ReadError::BadReply("goes on after its end")),
            }
            if datagram.is_empty() {
                return Ok(Next::Receive);
            }
        }
    }

    fn ask(&mut self, dump: Dump) -> &[u8] {
        self.dump = dump;
        self.exchange.sequence = self.exchange.sequence.wrapping_add(1);
        self.exchange.encode(NLM_F_DUMP, dump as u8, self.family.version as u8, &self.filter, &mut self.request);
        &self.request
    }

    fn note(&mut self, entry: &Entry<'_>) -> Result<(), ReadError> {
        match entry.code {
            NO_ERROR => {}
            UNKNOWN_RESOURCE => return Err(self.down()),
            code => return Err(ReadError::Code(code)),
        }
        // The dump of resources ignores the filter.
        if entry.is_about(&self.resource)? {
            match self.dump {
                Dump::Connections => self.lists.links.push(entry.link()?),
                Dump::PeerDevices => self.lists.peer_disks.push(entry.peer_disk()?),
                Dump::Devices => self.lists.own_disks.push(entry.own_disk()?),
                Dump::Resources => self.standing = Some(entry.role_and_suspension()?),
            }
        }
        Ok(())
    }

    fn advance(&mut self) -> Result<Next<'_>, ReadError> {
        Ok(match self.dump {
            Dump::Connections => Next::Send(self.ask(Dump::PeerDevices)),
            Dump::PeerDevices => Next::Send(self.ask(Dump::Devices)),
            Dump::Devices => Next::Send(self.ask(Dump::Resources)),
            Dump::Resources => {
                let (role, suspended) = self.standing.take().ok_or_else(|| self.down())?;
                Next::Done(Resource { name: self.resource.clone(), role, suspended, volumes: self.lists.join()? })
            }
        })
    }

    fn down(&self) -> ReadError {
        ReadError::Down { resource: self.resource.clone() }
    }
}
