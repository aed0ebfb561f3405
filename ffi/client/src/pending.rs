//! An answer that is yet to come.

use std::sync::Arc;

use bytes::Bytes;
use zf_wire::Reply;

use crate::client::Core;
use crate::error::{Error, Result};
use crate::session::{CallId, Session, Terms};

/// Makes a value of a reply, if it is of the right type.
pub(crate) type Decode<T> = fn(Reply<'_>, &Bytes, Terms) -> Option<T>;

/// A request under way. Requests are sent in the order in which they were made, and together: at the next `wait` for any
/// of them, or within a few milliseconds.
///
/// If it is dropped instead, the request may or may not take effect.
#[must_use = "a request that nobody waits for may never take effect"]
pub struct Pending<T> {
    core: Arc<Core>,
    call: Result<CallId>,
    decode: Decode<T>,
}

impl<T> Pending<T> {
    pub(crate) fn start(
        core: &Arc<Core>,
        submit: impl FnOnce(&mut Session) -> Result<CallId>,
        decode: Decode<T>,
    ) -> Self {
        Self { core: core.clone(), call: core.connection.with_session(submit), decode }
    }

    /// Blocks until the answer is there, through any outage.
    pub fn wait(mut self) -> Result<T> {
        self.wait_in_place()
    }

    /// After [`Error::Interrupted`], it may be waited for again.
    pub fn wait_in_place(&mut self) -> Result<T> {
        let outcome = self.core.connection.wait(self.call.clone()?)?;
        self.call = Err(Error::Closed);
        let frame = outcome?;
        let (_, reply) = Reply::decode(&frame).map_err(|_| Error::Protocol)?;
        (self.decode)(reply, &frame, self.core.terms).ok_or(Error::Protocol)
    }

    /// Whether `wait` would return at once.
    pub fn is_ready(&self) -> bool {
        match (&self.call, self.core.connection.lock()) {
            (Ok(id), Ok(state)) => state.session.is_answered(*id),
            _ => true,
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        if let Ok(id) = self.call
            && let Ok(mut state) = self.core.connection.lock()
        {
            state.session.take(id);
        }
    }
}
