//! A relay that passes on only so many of its clients' bytes, to hold a client at a known point of its work.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

#[derive(Default)]
struct Shared {
    /// Where to connect to, and how many more bytes may pass.
    state: Mutex<(String, usize)>,
    changed: Condvar,
}

pub struct Valve {
    pub address: String,
    shared: Arc<Shared>,
}

impl Valve {
    /// It is shut at first.
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let valve = Self { address: listener.local_addr().unwrap().to_string(), shared: Arc::default() };
        let shared = valve.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let shared = shared.clone();
                thread::spawn(move || relay(&client, &shared));
            }
        });
        valve
    }

    /// Lets `len` more bytes pass. New connections go to `server`.
    pub fn allow(&self, server: &str, len: usize) {
        *self.shared.state.lock().unwrap() = (server.into(), len);
        self.shared.changed.notify_all();
    }

    pub fn until_shut(&self) {
        let (state, limit) = (self.shared.state.lock().unwrap(), Duration::from_secs(60));
        let timed_out =
            self.shared.changed.wait_timeout_while(state, limit, |state| state.1 > 0).unwrap().1.timed_out();
        assert!(!timed_out, "the client sent too little");
    }
}

fn relay(client: &TcpStream, shared: &Shared) -> io::Result<()> {
    let open = || shared.changed.wait_while(shared.state.lock().unwrap(), |state| state.1 == 0).unwrap();
    let address = open().0.clone();
    let server = TcpStream::connect(address)?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    thread::scope(|scope| {
        scope.spawn(|| (io::copy(&mut &server, &mut &*client), client.shutdown(Shutdown::Both)));
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = Read::read(&mut &*client, &mut buffer) {
            let mut state = open();
            state.1 = state.1.saturating_sub(len);
            drop(state);
            shared.changed.notify_all();
            if (&server).write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        server.shutdown(Shutdown::Both)
    })
}
