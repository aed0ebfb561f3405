//! The witness: a child process that tells the peer when the server has exited, which saves the standby the whole grace.
//!
//! It has no key. It is handed one signed message, and sends that once the kernel reports the server's end.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command, Stdio};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, getppid, pidfd_open};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;
use zf_ha::{Incarnation, POLICY};
use zf_log::{MasterKey, Purpose, Signature};

/// The server's own binary, run with this, its process id and the peer's address, calls [`bear_witness`].
pub const WITNESS_COMMAND: &str = "witness";

pub(crate) const MAGIC: &[u8; 9] = b"ZFASTGONE";

/// What follows the magic: an incarnation and its signature.
pub(crate) type Testimony = [u8; 48];

/// If it is dropped, it stays to do its work.
pub(crate) struct Witness(Child);

impl Witness {
    pub fn summon(peer: &str, master: &MasterKey, incarnation: Incarnation) -> io::Result<Self> {
        let mut child = Command::new("/proc/self/exe")
            .arg0("zerofs-witness")
            .args([WITNESS_COMMAND, &process::id().to_string(), peer])
            .env_clear()
            // Whatever is sent to the server's group must not reach it.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let name = incarnation.0.to_le_bytes();
        let message = [&MAGIC[..], &name, &master.sign(Purpose::Witness, &name).0].concat();
        child.stdin.take().expect("it is piped").write_all(&message)?;
        Ok(Self(child))
    }

    /// For a server that is about to replace itself, and so will not exit.
    pub fn dismiss(mut self) {
        // It fails only if the witness has ended already.
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The incarnation that has ended, if a node of this volume has signed for it.
pub(crate) fn believe(testimony: &Testimony, master: &MasterKey) -> Option<Incarnation> {
    let (name, signature) = (testimony.first_chunk()?, Signature(*testimony.last_chunk()?));
    master.has_signed(Purpose::Witness, name, &signature).then(|| Incarnation(u128::from_le_bytes(*name)))
}

/// The life of the witness. Should anything fail, the standby merely waits longer.
pub async fn bear_witness(server: i32, peer: &str) -> io::Result<()> {
    // A supervisor sends this to what is left of a service, at the very moment that matters.
    let _ignored = signal(SignalKind::terminate())?;
    let server = Pid::from_raw(server.max(0)).ok_or(io::ErrorKind::InvalidInput)?;
    let exit = pidfd_open(server, PidfdFlags::empty())?;
    if getppid() != Some(server) {
        return Err(io::Error::other("that process is not the server which started this one"));
    }
    let mut message = Vec::new();
    io::stdin().read_to_end(&mut message)?;

    retry_on_intr(|| poll(&mut [PollFd::new(&exit, PollFlags::IN)], None))?;
    timeout(POLICY.suspicion, async { TcpStream::connect(peer).await?.write_all(&message).await }).await?
}
