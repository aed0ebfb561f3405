//! Calls to a running server.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::{fmt, io};

use hyper::client::conn::http2::{self, SendRequest};
use hyper::http::uri::PathAndQuery;
use hyper::{Request, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::{Code, Status, Streaming};
use tonic_prost::ProstCodec;
use zf_admin::{CLIENT_WAIT, Plain};

use crate::SERVICE;

#[derive(Clone, Debug)]
pub enum Target {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("cannot connect to {target}; is the server running?")]
    Connect { target: Target, source: io::Error },
    #[error("{}", Plain(.0.message()))]
    Failed(Box<Status>),
}

pub struct Client(SendRequest<Body>);

impl Client {
    pub async fn connect(target: &Target) -> Result<Self, CallError> {
        let connect = async {
            match target {
                Target::Unix(path) => Self::over(UnixStream::connect(path).await?).await,
                Target::Tcp(address) => {
                    let stream = TcpStream::connect(address).await?;
                    stream.set_nodelay(true)?;
                    Self::over(stream).await
                }
            }
        };
        let connected = timeout(CLIENT_WAIT, connect).await.unwrap_or_else(|late| Err(late.into()));
        connected.map_err(|source| CallError::Connect { target: target.clone(), source })
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> io::Result<Self> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        // A call may take long, but a frozen server must not keep it for ever.
        builder.timer(TokioTimer::new()).keep_alive_interval(CLIENT_WAIT);
        let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        // Its errors come out of the calls.
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    pub async fn call<Answer: Message + Default + 'static>(
        &self,
        method: &str,
        ask: impl Message + 'static,
    ) -> Result<Answer, CallError> {
        let mut answers = self.stream(method, ask).await?;
        let answer = answers.message().await?;
        // The status comes last.
        answers.trailers().await?;
        Ok(answer.ok_or_else(|| Status::internal("the server sent no answer"))?)
    }

    pub async fn stream<Answer: Message + Default + 'static>(
        &self,
        method: &str,
        ask: impl Message + 'static,
    ) -> Result<Streaming<Answer>, CallError> {
        let service = tower::service_fn(|request: Request<Body>| self.0.clone().send_request(request));
        let path = PathAndQuery::try_from(format!("{SERVICE}{method}")).expect("a method's name is a word");
        let mut grpc = Grpc::with_origin(service, Uri::from_static("http://localhost"));
        Ok(grpc.server_streaming(tonic::Request::new(ask), path, ProstCodec::default()).await?.into_inner())
    }
}

impl CallError {
    /// `None` if the server was not reached.
    pub fn code(&self) -> Option<Code> {
        if let Self::Failed(status) = self { Some(status.code()) } else { None }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => path.display().fmt(f),
            Self::Tcp(address) => address.fmt(f),
        }
    }
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        Self::Failed(status.into())
    }
}
