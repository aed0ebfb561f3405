//! A generic netlink socket that hears only the kernel.

use std::os::fd::OwnedFd;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::netlink::{self, SocketAddrNetlink};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recvfrom, sendto, socket_with};

use super::{Dialogue, Next};
use crate::{PATIENCE, ReadError, Resource};

const KERNEL_PORT: u32 = 0;
/// The kernel's usual limit for a datagram. Offered more, it would allocate more for each, and DRBD would not use it.
const DATAGRAM_BYTES: usize = 8192;

pub struct Socket {
    fd: OwnedFd,
    inbox: Box<[u8]>,
}

impl Socket {
    pub fn open() -> Result<Self, ReadError> {
        let fd = socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, Some(netlink::GENERIC));
        let fd = fd.map_err(explain)?;
        set_socket_timeout(&fd, Timeout::Recv, Some(PATIENCE)).map_err(explain)?;
        Ok(Self { fd, inbox: vec![0; DATAGRAM_BYTES].into() })
    }

    pub fn converse(&mut self, dialogue: &mut Dialogue) -> Result<Resource, ReadError> {
        self.send(dialogue.begin())?;
        loop {
            match dialogue.handle(self.receive()?)? {
                Next::Send(request) => self.send(request)?,
                Next::Receive => {}
                Next::Done(resource) => return Ok(resource),
            }
        }
    }

    pub fn send(&self, request: &[u8]) -> Result<(), ReadError> {
        let kernel = SocketAddrNetlink::new(KERNEL_PORT, 0);
        retry_on_intr(|| sendto(&self.fd, request, SendFlags::empty(), &kernel)).map(drop).map_err(explain)
    }

    pub fn receive(&mut self) -> Result<&[u8], ReadError> {
        // With TRUNC, the length is that of the whole datagram, even if it did not fit.
        let (_, len, sender) =
            retry_on_intr(|| recvfrom(&self.fd, &mut self.inbox[..], RecvFlags::TRUNC)).map_err(explain)?;
        let sender = sender.and_then(|sender| SocketAddrNetlink::try_from(sender).ok());
        if sender.is_none_or(|sender| sender.pid() != KERNEL_PORT) {
            return Err(ReadError::BadReply("is not from the kernel"));
        }
        self.inbox.get(..len).ok_or(ReadError::BadReply("is too long"))
    }
}

fn explain(errno: Errno) -> ReadError {
    match errno {
        Errno::AGAIN => ReadError::Timeout { asked: "the kernel" },
        _ => ReadError::Socket(errno.into()),
    }
}
