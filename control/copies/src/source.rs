//! Where readings come from: the kernel, or the socket of `zerofs-fast replica` on the host.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use zf_drbd::{ReadError, Reader, Resource};

use crate::replica::QUERY;
use crate::{CHECK_LIMIT, Report};

const MAX_REPORT_BYTES: u64 = 1 << 20;

pub trait Source: Send + 'static {
    /// The state at a time after this call began. It blocks, possibly for ever.
    fn read(&mut self) -> Result<Resource, SourceError>;
}

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Kernel(#[from] ReadError),
    #[error("cannot ask {}; is `zerofs-fast replica` running?", path.display())]
    Socket { path: PathBuf, source: io::Error },
    #[error("{} reports: {message}", path.display())]
    Reported { path: PathBuf, message: String },
    #[error("{} tells of the resource {found:?}, not of the one in [cluster]", path.display())]
    OtherResource { path: PathBuf, found: String },
    #[error("there was no answer within {} s", CHECK_LIMIT.as_secs())]
    Late,
}

pub fn source_for(resource: &str, status_socket: Option<&Path>) -> Box<dyn Source> {
    match status_socket {
        Some(path) => Box::new(Socket { resource: resource.into(), path: path.into(), stream: None }),
        None => Box::new(Reader::new(resource)),
    }
}

impl Source for Reader {
    fn read(&mut self) -> Result<Resource, SourceError> {
        Ok(Reader::read(self)?)
    }
}

struct Socket {
    resource: String,
    path: PathBuf,
    /// Only one on which every query has had its answer, so that a late answer never passes for the next one's.
    stream: Option<BufReader<UnixStream>>,
}

impl Socket {
    fn connect(&self) -> io::Result<BufReader<UnixStream>> {
        let stream = UnixStream::connect(&self.path)?;
        stream.set_read_timeout(Some(CHECK_LIMIT))?;
        Ok(BufReader::new(stream))
    }

    fn ask(&mut self, mut stream: BufReader<UnixStream>) -> io::Result<Report> {
        let mut line = Vec::new();
        stream.get_mut().write_all(QUERY)?;
        stream.by_ref().take(MAX_REPORT_BYTES).read_until(b'\n', &mut line)?;
        let report = serde_json::from_slice(&line)?;
        self.stream = Some(stream).filter(|stream| stream.buffer().is_empty());
        Ok(report)
    }
}

impl Source for Socket {
    fn read(&mut self) -> Result<Resource, SourceError> {
        let asked = match self.stream.take().map(|stream| self.ask(stream)) {
            Some(Ok(report)) => Ok(report),
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => Err(error),
            // A restart of the other end need not cost a write.
            _ => self.connect().and_then(|stream| self.ask(stream)),
        };
        let path = || self.path.clone();
        match asked {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(SourceError::Late),
            Err(source) => Err(SourceError::Socket { path: path(), source }),
            Ok(Report { resource: Some(resource), .. }) if resource.name == self.resource => Ok(resource),
            Ok(Report { resource: Some(other), .. }) => {
                Err(SourceError::OtherResource { path: path(), found: other.name })
            }
            Ok(Report { error, .. }) => Err(SourceError::Reported { path: path(), message: error.unwrap_or_default() }),
        }
    }
}
