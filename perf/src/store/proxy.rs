//! A TCP proxy that makes a store seem distant or absent, and counts what is asked of it.
//!
//! The whole delay is spent on the way to the store. Bytes are stamped as they arrive and sent when they are due, so
//! any amount can be on its way at once and bandwidth is not limited.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::traffic::{Counts, Request};

const READ_LEN: usize = 256 << 10;
/// Far more reads than one delay holds. A connection whose queue is full is not read.
const QUEUE_LEN: usize = 1024;

pub struct Proxy {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    delay: Duration,
    paused: bool,
    closed: bool,
    counts: Counts,
    last_collection: Option<Instant>,
}

/// Bytes on their way to the store, and when they are due there.
type Parcel = (Instant, Vec<u8>);

impl Proxy {
    pub fn start(store: SocketAddr) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let proxy = Self { address: listener.local_addr()?, shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !shared.state.lock().closed) {
                let shared = shared.clone();
                thread::spawn(move || {
                    if let Err(error) = client.and_then(|client| shared.relay(&client, &TcpStream::connect(store)?)) {
                        eprintln!("the proxy dropped a connection: {error}");
                    }
                });
            }
        });
        Ok(proxy)
    }

    pub fn set_delay(&self, delay: Duration) {
        self.shared.state.lock().delay = delay;
    }

    /// While paused, connections stay open and nothing reaches the store.
    pub fn set_paused(&self, paused: bool) {
        self.shared.state.lock().paused = paused;
        self.shared.resumed.notify_all();
    }

    /// The requests since the last call.
    pub fn take_counts(&self) -> Counts {
        std::mem::take(&mut self.shared.state.lock().counts)
    }

    /// When a request last suggested that garbage is being collected.
    pub fn last_collection(&self) -> Option<Instant> {
        self.shared.state.lock().last_collection
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state.lock().closed = true;
        self.set_paused(false);
        // The listening thread notices only when it next accepts.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    /// Serves one connection. Either end may hang up at any time, which is passed on and is no error.
    fn relay(&self, client: &TcpStream, store: &TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        store.set_nodelay(true)?;
        let (queue, parcels) = sync_channel(QUEUE_LEN);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = self.deliver(parcels, store);
                let _ = store.shutdown(Shutdown::Both);
            });
            scope.spawn(|| {
                let _ = copy(store, client);
                let _ = client.shutdown(Shutdown::Both);
            });
            let mut requests = BufReader::with_capacity(READ_LEN, Intake { shared: self, client, queue });
            loop {
                match Request::scan(&mut requests, |request| self.note(&request)) {
                    Ok(true) => {}
                    Err(error) if !error.is::<io::Error>() => return Err(io::Error::other(error)),
                    _ => return Ok(()),
                }
            }
        })
    }

    fn note(&self, request: &Request) {
        let mut state = self.state.lock();
        state.counts.add(request);
        if request.suggests_collection() {
            state.last_collection = Some(Instant::now());
        }
    }

    fn deliver(&self, parcels: Receiver<Parcel>, mut store: &TcpStream) -> io::Result<()> {
        parcels.into_iter().try_for_each(|(due, bytes)| {
            sleep(due.saturating_duration_since(Instant::now()));
            self.resumed.wait_while(&mut self.state.lock(), |state| state.paused);
            store.write_all(&bytes)
        })
    }
}

/// Reads from the client, and queues for the store whatever it reads.
struct Intake<'a> {
    shared: &'a Shared,
    client: &'a TcpStream,
    queue: SyncSender<Parcel>,
}

impl Read for Intake<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.client.read(buffer)?;
        let due = Instant::now() + self.shared.state.lock().delay;
        self.queue.send((due, buffer[..len].to_vec())).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(len)
    }
}

/// Like `io::copy`, whose small buffer would cost CPU time that the server needs.
fn copy(mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; READ_LEN];
    loop {
        match from.read(&mut buffer)? {
            0 => return Ok(()),
            len => to.write_all(&buffer[..len])?,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUEST: &[u8] = b"HEAD /b/key HTTP/1.1\r\n\r\n";

    #[test]
    fn a_request_is_delayed_counted_and_held_by_a_pause() {
        let echo = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Proxy::start(echo.local_addr().unwrap()).unwrap();
        thread::spawn(move || echo.accept().and_then(|(stream, _)| copy(&stream, &stream)));
        let mut client = TcpStream::connect(proxy.address).unwrap();
        let (delay, mut reply) = (Duration::from_millis(20), [0; REQUEST.len()]);

        proxy.set_delay(delay);
        let start = Instant::now();
        client.write_all(REQUEST).unwrap();
        client.read_exact(&mut reply).unwrap();
        assert!(start.elapsed() >= delay);

        proxy.set_paused(true);
        client.write_all(REQUEST).unwrap();
        client.set_read_timeout(Some(5 * delay)).unwrap();
        client.read_exact(&mut reply).unwrap_err();
        client.set_read_timeout(None).unwrap();
        proxy.set_paused(false);
        client.read_exact(&mut reply).unwrap();
        assert_eq!(reply, REQUEST);

        // The proxy hangs up only after it has scanned all that it read.
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.read(&mut reply).unwrap(), 0);
        assert_eq!(proxy.take_counts().total(), 2);
    }
}
