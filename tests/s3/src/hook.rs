//! What a hook is told about a request, and what it can do to it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

/// A request that arrived whole, with a good signature.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: Method,
    /// For a listing this is the prefix, and for a bulk delete the first key.
    pub key: String,
    /// All the keys of a delete.
    pub deletes: Vec<String>,
    pub condition: Option<Condition>,
    /// The bytes that a GET asks for, if it gives both ends.
    pub range: Option<Range<u64>>,
    /// The length of what is uploaded.
    pub len: usize,
}

impl Request {
    pub(crate) fn new(method: Method, key: &str) -> Self {
        Self { method, key: key.into(), deletes: Vec::new(), condition: None, range: None, len: 0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    List,
    /// Also the completion of a multipart upload.
    Put,
    /// Of one object or of many.
    Delete,
    /// Any other step of a multipart upload.
    Multipart,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// `If-None-Match: *`
    Absent,
    /// `If-Match`, with this ETag.
    Matches(String),
}

/// A request that is delayed or held still takes effect afterwards, even if its client has gone.
#[derive(Clone, Debug)]
pub enum Action {
    Serve,
    /// Waits, and then serves.
    Delay(Duration),
    /// Takes effect only on release.
    HoldBefore(Hold),
    /// Takes effect at once, and is answered on release.
    HoldAfter(Hold),
    /// Answers with this status and S3's usual code for it, to no effect.
    Refuse(u16),
    /// Takes effect, but answers with this status.
    ServeAndRefuse(u16),
    /// Takes effect, but closes the connection without an answer.
    LoseReply,
    /// Closes the connection, to no effect.
    Disconnect,
    /// Announces the whole body, sends half of it, and closes the connection.
    CutBody,
}

/// Keeps any number of requests waiting. Once released it stays open. Clones share their state.
#[derive(Clone, Debug, Default)]
pub struct Hold(Arc<watch::Sender<HoldState>>);

#[derive(Debug, Default)]
struct HoldState {
    arrived: usize,
    left: usize,
    released: bool,
}

impl Hold {
    pub fn new() -> Self {
        Self::default()
    }

    /// How many requests have come to it.
    pub fn arrived(&self) -> usize {
        self.0.borrow().arrived
    }

    /// How many have come to it and have not yet both taken effect and been let go.
    pub fn waiting(&self) -> usize {
        let state = self.0.borrow();
        state.arrived - state.left
    }

    /// Waits until a request has come to it.
    pub async fn reached(&self) {
        self.until(|state| state.arrived > 0).await;
    }

    pub fn release(&self) {
        self.0.send_modify(|state| state.released = true);
    }

    /// Runs `work` on release.
    pub(crate) async fn pass<T>(&self, work: impl FnOnce() -> T) -> T {
        self.0.send_modify(|state| state.arrived += 1);
        self.until(|state| state.released).await;
        let outcome = work();
        self.0.send_modify(|state| state.left += 1);
        outcome
    }

    async fn until(&self, condition: impl FnMut(&HoldState) -> bool) {
        self.0.subscribe().wait_for(condition).await.expect("the sender is our own");
    }
}

/// How an endpoint treats each condition on a PUT.
#[derive(Clone, Copy, Debug, Default)]
pub struct Preconditions {
    pub if_none_match: Support,
    pub if_match: Support,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Support {
    #[default]
    Honoured,
    /// The PUT always succeeds.
    Ignored,
    /// The PUT always gets 412.
    AlwaysFails,
    /// The PUT always gets 501.
    NotImplemented,
}
