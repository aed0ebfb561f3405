//! One port onto the bucket, with its hook and its log.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use hyper::StatusCode;
use parking_lot::Mutex;
use s3s::{S3Error, S3ErrorCode, S3Result};
use tokio::task::JoinHandle;

use crate::http::{self, Ending, EndingSlot};
use crate::{Action, Preconditions, Request, S3};

/// Dropping it closes the port and its connections.
pub struct Endpoint {
    address: SocketAddr,
    state: Arc<State>,
    listener: JoinHandle<()>,
}

type Hook = Box<dyn FnMut(&Request) -> Action + Send>;

pub(crate) struct State {
    pub s3: S3,
    pub preconditions: Mutex<Preconditions>,
    pub page_len: Mutex<usize>,
    hook: Mutex<Hook>,
    log: Mutex<Vec<Request>>,
}

impl Endpoint {
    pub(crate) fn open(s3: S3) -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = socket.local_addr().expect("it is bound");
        let state = Arc::new(State {
            s3,
            preconditions: Mutex::default(),
            page_len: Mutex::new(1000),
            hook: Mutex::new(Box::new(|_| Action::Serve)),
            log: Mutex::default(),
        });
        Self { address, listener: state.s3.runtime.spawn(http::listen(socket, state.clone())), state }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn s3(&self) -> &S3 {
        &self.state.s3
    }

    /// Replaces the hook. It runs on the server's thread for each request in turn, so it must not block.
    pub fn set_hook(&self, hook: impl FnMut(&Request) -> Action + Send + 'static) {
        *self.state.hook.lock() = Box::new(hook);
    }

    /// Sets a hook that does `action` to every request that `matches`.
    pub fn always(&self, mut matches: impl FnMut(&Request) -> bool + Send + 'static, action: Action) {
        self.set_hook(move |request| if matches(request) { action.clone() } else { Action::Serve });
    }

    /// Sets a hook that does `action` to the first request that `matches`.
    pub fn once(&self, mut matches: impl FnMut(&Request) -> bool + Send + 'static, action: Action) {
        let mut action = Some(action);
        self.set_hook(move |request| action.take_if(|_| matches(request)).unwrap_or(Action::Serve));
    }

    /// Requests that are held already stay so.
    pub fn clear_hook(&self) {
        self.set_hook(|_| Action::Serve);
    }

    pub fn set_preconditions(&self, preconditions: Preconditions) {
        *self.state.preconditions.lock() = preconditions;
    }

    /// The most entries in one page of a listing.
    pub fn set_page_len(&self, len: usize) {
        *self.state.page_len.lock() = len;
    }

    /// The log, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.state.log.lock().clone()
    }

    /// Returns the log, and empties it.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state.log.lock())
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

impl State {
    /// Logs `request`, and calls `apply` if and when the hook says so.
    pub async fn handle<T>(
        &self,
        request: Request,
        ending: &EndingSlot,
        apply: impl FnOnce() -> S3Result<T>,
    ) -> S3Result<T> {
        self.log.lock().push(request.clone());
        let action = self.hook.lock()(&request);
        match action {
            Action::Serve => apply(),
            Action::Delay(delay) => {
                tokio::time::sleep(delay).await;
                apply()
            }
            Action::HoldBefore(hold) => hold.pass(apply).await,
            Action::HoldAfter(hold) => {
                let outcome = apply();
                hold.pass(|| outcome).await
            }
            Action::Refuse(status) => Err(refusal(status)),
            Action::ServeAndRefuse(status) => apply().and(Err(refusal(status))),
            Action::LoseReply => {
                ending.set(Ending::Silence);
                apply()
            }
            Action::Disconnect => {
                ending.set(Ending::Silence);
                Err(refusal(500))
            }
            Action::CutBody => {
                ending.set(Ending::HalfBody);
                apply()
            }
        }
    }
}

pub(crate) fn refusal(status: u16) -> S3Error {
    let mut error = S3Error::new(match status {
        403 => S3ErrorCode::AccessDenied,
        404 => S3ErrorCode::NoSuchKey,
        409 => S3ErrorCode::Custom("ConditionalRequestConflict".into()),
        412 => S3ErrorCode::PreconditionFailed,
        429 | 503 => S3ErrorCode::SlowDown,
        501 => S3ErrorCode::NotImplemented,
        400..=499 => S3ErrorCode::InvalidRequest,
        _ => S3ErrorCode::InternalError,
    });
    error.set_status_code(StatusCode::from_u16(status).expect("an HTTP status"));
    error
}
