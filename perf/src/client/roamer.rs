//! A client that follows the leader of a pair as the unchanged Z clients do, with one request in flight.
//!
//! When a node hangs up, falls silent or says that it does not lead, the client probes all targets, rebinds its fids
//! and sends the request again. A mutation keeps its op id, so that it takes effect once.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use rustix::io::Errno;
use rustix::process::getuid;
use zf_wire::consts::rebind;
use zf_wire::{Dialect, Envelope, Fid, Reply, Request, Str};

use super::Address;
use super::link::Link;

const FIRST_ROUND_PAUSE: Duration = Duration::from_millis(50);
const MAX_ROUND_PAUSE: Duration = Duration::from_millis(500);
/// The unchanged clients' limit for mutations. Here it ends every call, so that a dead pair ends the run.
const RESEND_LIMIT: Duration = Duration::from_secs(120);

/// The node does not lead, and the request took effect nowhere.
const NOT_LEADER_CLEAN: Errno = Errno::NOTCONN;
/// The node does not lead, and the outcome is unknown.
const NOT_LEADER: Errno = Errno::SHUTDOWN;

/// What the application sees: the inode that the reply names, if it names one, or an error.
pub type Answer = Result<Option<u64>, Errno>;

pub struct Roamer {
    targets: Vec<Address>,
    link: Option<Link>,
    /// By number, which is the order of a replay.
    fids: BTreeMap<u32, Binding>,
    /// The smallest lineage token under which a mutation was acknowledged.
    oldest_token: Option<u64>,
}

#[derive(Clone, Copy)]
struct Binding {
    inode: u64,
    open_flags: Option<u32>,
}

impl Roamer {
    /// It connects at its first call.
    pub fn new(targets: Vec<Address>) -> Self {
        Self { targets, link: None, fids: BTreeMap::new(), oldest_token: None }
    }

    /// The position among the targets of the node that it is connected to.
    pub fn target(&self) -> Option<usize> {
        self.link.as_ref().map(|link| link.target)
    }

    /// The request that makes all acknowledged mutations durable, and fails if any may have been lost.
    pub fn sync_request(&self, fid: Fid) -> Request<'static> {
        Request::Fsyncdur { fid, flags: 0, token: self.oldest_token.unwrap_or(0) }
    }

    /// Fails only if no node answers in time. Fids must be bound by Trebind or Tlcreateattr to survive a failover.
    pub fn call(&mut self, request: Request<'_>) -> Result<Answer> {
        let (op_id, give_up) = (fastrand::u128(1..), Instant::now() + RESEND_LIMIT);
        // The epoch of the FIRST that may have taken effect.
        let mut in_doubt = None;
        loop {
            let mut link = self.link.take().map_or_else(|| self.reconnect(give_up), Ok)?;
            let flags = if in_doubt.is_some() { Envelope::RETRY } else { Envelope::FIRST };
            let origin_epoch = in_doubt.unwrap_or(link.writer_epoch);
            match link.call(&request, Envelope { op_id, flags, origin_epoch }, give_up).map(answer) {
                Ok(Err(NOT_LEADER_CLEAN)) => {}
                Ok(Err(NOT_LEADER)) | Err(_) => in_doubt = Some(origin_epoch),
                Ok(answer) => {
                    self.note(&request, answer, link);
                    return Ok(answer);
                }
            }
        }
    }

    fn note(&mut self, request: &Request<'_>, answer: Answer, link: Link) {
        if answer.is_ok() && Dialect::Z.has_envelope(request.kind()) {
            self.oldest_token = Some(self.oldest_token.unwrap_or(u64::MAX).min(link.lineage_token));
        }
        match (*request, answer) {
            (Request::Rebind { fid, .. }, Ok(Some(inode))) => {
                self.fids.insert(fid.0, Binding { inode, open_flags: None });
            }
            (Request::Lcreateattr { newfid, flags, .. }, Ok(Some(inode))) => {
                self.fids.insert(newfid.0, Binding { inode, open_flags: Some(flags) });
            }
            (Request::Clunk { fid }, _) => drop(self.fids.remove(&fid.0)),
            _ => {}
        }
        let changes_fids =
            matches!(request, Request::Rebind { .. } | Request::Lcreateattr { .. } | Request::Clunk { .. });
        self.link = (!changes_fids || answer != Err(Errno::STALE)).then_some(link);
    }

    fn reconnect(&mut self, give_up: Instant) -> Result<Link> {
        let mut pause = FIRST_ROUND_PAUSE;
        loop {
            ensure!(Instant::now() < give_up, "no node answered a call within {RESEND_LIMIT:?}");
            if let Ok(link) = Link::probe(&self.targets).and_then(|link| self.replay(link)) {
                return Ok(link);
            }
            sleep(pause);
            pause = MAX_ROUND_PAUSE.min(2 * pause);
        }
    }

    /// A fid whose inode is gone is forgotten, so its next use fails.
    fn replay(&mut self, mut link: Link) -> Result<Link> {
        for (number, Binding { inode, open_flags }) in self.fids.clone() {
            let (fid, opened) = (Fid(number), if open_flags.is_some() { rebind::OPENED } else { 0 });
            let mut outcome = answer(link.replay(&rebind_request(fid, inode, rebind::REPLAY | opened))?);
            if let (Ok(_), Some(flags)) = (outcome, open_flags) {
                outcome = answer(link.replay(&Request::Lopen { fid, flags })?);
            }
            match outcome {
                Ok(_) => {}
                Err(Errno::NOENT | Errno::STALE) => drop(self.fids.remove(&number)),
                Err(error) => bail!("cannot replay {fid:?}: {error}"),
            }
        }
        Ok(link)
    }
}

pub fn rebind_request(fid: Fid, inode: u64, flags: u8) -> Request<'static> {
    Request::Rebind { fid, inode, root: 0, flags, uname: Str(b""), n_uname: getuid().as_raw() }
}

fn answer(reply: Reply<'_>) -> Answer {
    match reply {
        Reply::Lerror { ecode: ecode @ 1..4096 } => Err(Errno::from_raw_os_error(ecode as i32)),
        Reply::Lerror { .. } => Err(Errno::PROTO),
        Reply::Rebind { qid } => Ok(Some(qid.path)),
        Reply::Lcreateattr { stat, .. } | Reply::Mkdirattr { stat } => Ok(Some(stat.qid.path)),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::thread;

    use bytes::BytesMut;
    use zf_wire::Header;

    use super::*;
    use crate::client::transport::Inbox;

    /// Gives each connection the next epoch, and its mutation the next of `errors`. `None` is a hang-up.
    fn serve(listener: TcpListener, errors: &[Option<Errno>]) -> Vec<Envelope> {
        let serve_one = |(writer_epoch, error): (u64, &Option<Errno>)| {
            let (mut stream, mut inbox) = (listener.accept().unwrap().0, Inbox::default());
            let socket = stream.try_clone().unwrap().into();
            loop {
                while inbox.advance().unwrap().is_none() {
                    inbox.fill(&socket).unwrap();
                }
                let (envelope, request) = Request::decode(inbox.frame(), Dialect::Z).unwrap();
                let reply = match request {
                    Request::Version { msize, version } => Some(Reply::Version { msize, version }),
                    Request::Getlineage {} => Some(Reply::Getlineage { token: 1, writer_epoch }),
                    _ => error.map(|error| Reply::Lerror { ecode: error.raw_os_error() as u32 }),
                };
                let (tag, mut frame) = (Header::decode(inbox.frame()).unwrap().tag, BytesMut::new());
                reply.inspect(|reply| reply.encode(tag, &mut frame));
                stream.write_all(&frame).unwrap();
                if envelope.op_id != 0 {
                    return envelope;
                }
            }
        };
        (1..).zip(errors).map(serve_one).collect()
    }

    #[test]
    fn a_mutation_becomes_a_retry_once_its_outcome_is_in_doubt() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = Roamer::new(vec![Address::Tcp(listener.local_addr().unwrap().to_string())]);
        let errors = [Some(NOT_LEADER_CLEAN), None, Some(NOT_LEADER_CLEAN), Some(NOT_LEADER), Some(Errno::NOENT)];
        let server = thread::spawn(move || serve(listener, &errors));
        let answer = client.call(Request::Unlinkat { dfid: Fid(0), name: Str(b"a"), flags: 0 });
        assert_eq!(answer.unwrap(), Err(Errno::NOENT));

        let seen = server.join().unwrap();
        assert!(seen.iter().all(|envelope| envelope.op_id == seen[0].op_id));
        let sent: Vec<_> = seen.iter().map(|envelope| (envelope.flags, envelope.origin_epoch)).collect();
        let retry = (Envelope::RETRY, 2);
        assert_eq!(sent, [(Envelope::FIRST, 1), (Envelope::FIRST, 2), retry, retry, retry]);
    }
}
