//! The loop that every listener of the control plane runs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

/// Further connections wait in the kernel's backlog, where they take none of the descriptors that 9P needs.
const MAX_CONNECTIONS: usize = 64;
/// How long a client may take over sending its request and reading the reply.
pub const CLIENT_WAIT: Duration = Duration::from_secs(5);
/// The usual cause of a failed accept is a lack of descriptors, which trying again at once would not cure.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

/// Answers each connection in a task of its own, for ever. Dropping this future lets those tasks finish.
pub async fn accept_each<Stream, Address, Accepting, Answering>(
    accept: impl Fn() -> Accepting,
    answer: impl Fn(Stream) -> Answering,
) where
    Accepting: Future<Output = io::Result<(Stream, Address)>>,
    Answering: Future<Output = io::Result<()>> + Send + 'static,
{
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    loop {
        let place = places.clone().acquire_owned().await.expect("the semaphore is never closed");
        match accept().await.map(|(stream, _)| answer(stream)) {
            Ok(answering) => drop(tokio::spawn(async move {
                if let Err(error) = answering.await {
                    tracing::debug!("an admin connection failed: {error}");
                }
                drop(place);
            })),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept an admin connection: {error}");
                tokio::time::sleep(FAILURE_PAUSE).await;
            }
        }
    }
}
