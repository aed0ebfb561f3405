//! Ports that outlast a process, and the proxy through which one node dials the other.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::RUNTIME;

/// Only the log comes in pieces this long.
const LEAST_BULK_LEN: usize = 16 << 10;

/// A loopback port that is bound but not listened on. The kernel gives it to nobody else, yet a server can take it.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).and_then(|()| socket.bind((Ipv4Addr::LOCALHOST, 0).into())).unwrap();
        Self(socket)
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// From the node that dialled: its heartbeats, and a leader's log.
    Out,
    Back,
}

pub struct Proxy {
    address: SocketAddr,
    faults: Arc<watch::Sender<Faults>>,
    listener: JoinHandle<()>,
}

#[derive(Default)]
struct Faults {
    stalled: Vec<Way>,
    resets: usize,
    corrupts: bool,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let socket = RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).unwrap();
        let (address, faults) = (socket.local_addr().unwrap(), Arc::<watch::Sender<Faults>>::default());
        let shared = faults.clone();
        let listener = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let Ok((near, _)) = socket.accept().await else { continue };
                connections.spawn(carry(near, target, shared.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, faults, listener }
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Nothing more arrives that way, not even the end of a connection, until [`heal`](Self::heal).
    pub fn stall(&self, way: Way) {
        self.faults.send_modify(|faults| faults.stalled.push(way));
    }

    pub fn cut(&self) {
        self.stall(Way::Out);
        self.stall(Way::Back);
    }

    /// What was held up arrives late.
    pub fn heal(&self) {
        self.faults.send_modify(|faults| faults.stalled.clear());
    }

    /// Closes every connection, and what was held up is lost. New connections work.
    pub fn reset(&self) {
        self.faults.send_modify(|faults| *faults = Faults { resets: faults.resets + 1, ..Faults::default() });
    }

    /// Flips one bit in the next large piece of the log.
    pub fn corrupt(&self) {
        self.faults.send_modify(|faults| faults.corrupts = true);
    }

    pub fn has_corrupted(&self) -> bool {
        !self.faults.borrow().corrupts
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

async fn carry(mut near: TcpStream, target: SocketAddr, faults: Arc<watch::Sender<Faults>>) -> io::Result<()> {
    let (resets, mut news) = (faults.borrow().resets, faults.subscribe());
    let both_ways = async {
        until_clear(&faults, Way::Out).await;
        let mut far = TcpStream::connect(target).await?;
        near.set_nodelay(true).and_then(|()| far.set_nodelay(true))?;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        let (out, back) =
            tokio::join!(pump(from_near, to_far, Way::Out, &faults), pump(from_far, to_near, Way::Back, &faults));
        out.and(back)
    };
    tokio::select! {
        biased;
        _ = async { news.wait_for(|faults| faults.resets != resets).await.map(drop) } => Ok(()),
        ended = both_ways => ended,
    }
}

async fn pump(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    way: Way,
    faults: &watch::Sender<Faults>,
) -> io::Result<()> {
    let mut buffer = vec![0; 256 << 10];
    loop {
        let len = from.read(&mut buffer).await.unwrap_or(0);
        until_clear(faults, way).await;
        if len == 0 {
            return to.shutdown().await;
        }
        if len >= LEAST_BULK_LEN && faults.send_if_modified(|faults| std::mem::take(&mut faults.corrupts)) {
            buffer[len / 2] ^= 0x10;
        }
        to.write_all(&buffer[..len]).await?;
    }
}

async fn until_clear(faults: &watch::Sender<Faults>, way: Way) {
    faults.subscribe().wait_for(|faults| !faults.stalled.contains(&way)).await.expect("the sender is our own");
}
