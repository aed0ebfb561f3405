//! The log's way to the standby. The control plane opens the connection and decides what it means; here its bytes move.
//!
//! The leader sends the log's own buffers without waiting, and the standby answers with how far it has got. So one round
//! trip commits whatever has gathered, and many can be under way. With journals, an fsync has both ends write theirs at once.

mod journal;
mod receive;
mod ship;

use std::io;

use bytes::BytesMut;
use serde::{Deserialize, Serialize};
use zf_fs::LockNote;
use zf_log::{Accepted, Channel, ChannelError, Journaled, Label, MirrorError, Position};

pub(crate) use self::journal::JOURNAL_TOKEN;
pub use self::receive::{Recipient, receive_log};
pub(crate) use self::ship::Shipping;
pub use self::ship::{Link, Shipper};
use crate::ring::Token;

/// No client's key is this high.
pub(crate) const LINK_TOKEN: Token = Token(usize::MAX);

/// What the leader sends. Locks are not answered.
#[derive(Serialize, Deserialize)]
enum Message {
    Log(Label),
    Locks(LockNote),
    /// Asks for the log up to here, which has been sent, to go into the journal.
    Journal(Position),
}

/// What the standby sends. A later one says all that an earlier one does.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Answer {
    accepted: Accepted,
    journaled: Journaled,
}

/// A connection whose ends have authenticated each other.
pub struct Wire<H> {
    pub socket: H,
    pub channel: Channel,
    /// What has been received beyond the handshake.
    pub input: BytesMut,
}

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("the other node closed the connection")]
    Closed,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Channel(#[from] ChannelError),
    #[error(transparent)]
    Mirror(#[from] MirrorError),
}

fn moved(result: io::Result<usize>) -> Result<usize, LinkError> {
    Some(result?).filter(|len| *len > 0).ok_or(LinkError::Closed)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::OwnedFd;
    use std::sync::Arc;
    use std::time::{Duration, Instant};
    use std::{iter, thread};

    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    use zf_fs::SystemClock;
    use zf_log::*;

    use super::*;
    use crate::ring::{CompioRing, Ring};

    /// Between hosts, large shipments are sent in place. Over loopback the kernel goes through the same motions.
    #[test]
    fn the_log_arrives_whole_when_it_is_sent_in_place_or_that_is_refused() {
        let locked = getrlimit(Resource::Memlock);
        let rings: [fn() -> io::Result<CompioRing>; 2] = [CompioRing::new, CompioRing::with_epoll];
        for (new_ring, limit) in rings.into_iter().flat_map(|ring| [(ring, locked.current), (ring, Some(64 << 10))]) {
            let master = MasterKey([1; 32].into());
            let keys = KeyRing::new(master.clone(), [(Epoch(1), Salt([2; 16]))]);
            let options = LogOptions { commit: zf_log::Commit::Logged, unwritten_limit: 64 << 20, window_len: 0 };
            let (log, mut sealer) = (
                Arc::new(Log::new(SegmentKind::Object, SegmentNo(0), &keys, options)),
                Sealer::new(&keys, Compression::Lz4),
            );
            let noise: Vec<u8> = (0..1u32 << 17).flat_map(|n| n.wrapping_mul(2_654_435_761).to_le_bytes()).collect();
            let payload: Payload = [sealer.seal_run(0, &noise)].into_iter().collect();
            for body in 0..40u32 {
                log.append(&sealer.seal_record(&body, &payload), Effect::Grows).unwrap();
            }

            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let wire = |stream: TcpStream, side| {
                stream.set_nonblocking(true).unwrap();
                let channel = Channel::new(&master, Salt([3; 16]), Salt([4; 16]), side);
                Wire { socket: Arc::new(OwnedFd::from(stream)), channel, input: BytesMut::new() }
            };
            let leader = wire(TcpStream::connect(listener.local_addr().unwrap()).unwrap(), Side::Dialer);
            let (standby, socket) = (wire(listener.accept().unwrap().0, Side::Listener), leader.socket.clone());
            let mirror = Arc::new(Mirror::new(Epoch(1), usize::MAX));
            let recipient = Recipient { mirror: mirror.clone(), feed: mirror.new_feed(), locks: Arc::default() };
            let receiver = thread::spawn(move || receive_log(new_ring().unwrap(), standby, recipient, &SystemClock));

            let shipper = Arc::new(Shipper::new(log.clone(), Arc::default()));
            let (link, started) = (shipper.attach(leader, Position(0), true), Instant::now());
            let (mut shipping, mut ring, mut done) = (Shipping::new(shipper), new_ring().unwrap(), Vec::new());
            setrlimit(Resource::Memlock, Rlimit { current: limit, ..locked }).unwrap();
            while log.gate().accepted() < log.end() || shipping.is_busy() {
                assert!(link.failure().is_none() && started.elapsed().as_secs() < 60, "{:?}", link.failure());
                shipping.start(&mut ring);
                ring.wait(Duration::from_millis(100), &mut done).unwrap();
                done.drain(..).for_each(|(_, completion)| shipping.complete(&mut ring, completion));
            }
            setrlimit(Resource::Memlock, locked).unwrap();
            ring.shut_down(&socket);
            assert!(matches!(receiver.join().unwrap(), LinkError::Closed));

            let mut excerpt = mirror.excerpt(Position(0)).unwrap();
            assert!(iter::from_fn(|| excerpt.next_record::<u32>(&keys)).map(|record| record.body).eq(0..40));
        }
    }
}
