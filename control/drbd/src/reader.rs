//! Chooses between netlink and `drbdsetup`, and keeps the socket between readings.

use std::io::ErrorKind;
use std::path::PathBuf;

use crate::netlink::{Dialogue, Family, Socket};
use crate::{ReadError, Resource, check_name, drbdsetup, drbdsetup_path};

/// Reads one resource, as often as asked. It needs no privileges.
pub struct Reader {
    resource: String,
    /// Only a reading that succeeds leaves this set. After a failure, replies may still be on their way.
    open: Option<(Socket, Dialogue)>,
    only_drbdsetup: Option<PathBuf>,
}

impl Reader {
    /// Touches nothing yet, so the module may be loaded later.
    pub fn new(resource: &str) -> Self {
        Self { resource: resource.into(), open: None, only_drbdsetup: None }
    }

    /// A reader that always runs `program`, and never uses netlink.
    pub fn with_drbdsetup(resource: &str, program: impl Into<PathBuf>) -> Self {
        Self { only_drbdsetup: Some(program.into()), ..Self::new(resource) }
    }

    /// Asks the kernel anew: all of the answer was true at some time during this call.
    ///
    /// It gives up after 2 s without a reply. But DRBD lists connections inside our system call, under a mutex that
    /// `drbdadm` may hold for longer, so a caller with a deadline must keep that on another thread.
    pub fn read(&mut self) -> Result<Resource, ReadError> {
        if let Some((socket, dialogue)) = self.open.take() {
            match self.read_on(socket, dialogue) {
                // A module that was reloaded has a new family id.
                Err(ReadError::Refused(error)) if error.kind() == ErrorKind::NotFound => {}
                result => return result,
            }
        }
        check_name(&self.resource)?;
        if let Some(program) = &self.only_drbdsetup {
            return drbdsetup::read(program, &self.resource);
        }
        let mut socket = Socket::open()?;
        socket.send(&Family::request())?;
        match Family::from_reply(socket.receive()?)? {
            Ok(family) => self.read_on(socket, Dialogue::new(family, &self.resource)?),
            Err(reason) => drbdsetup::read(&drbdsetup_path(), &self.resource).map_err(|error| match error {
                ReadError::Down { .. } => error,
                _ => ReadError::Fallback { reason, source: error.into() },
            }),
        }
    }

    fn read_on(&mut self, mut socket: Socket, mut dialogue: Dialogue) -> Result<Resource, ReadError> {
        let resource = socket.converse(&mut dialogue)?;
        self.open = Some((socket, dialogue));
        Ok(resource)
    }
}
