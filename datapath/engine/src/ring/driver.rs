//! The drivers of this build, chosen at run time. They share one type of ring, so the engine is compiled once.

use std::task::Waker;
use std::time::Duration;
use std::{fmt, io};

use super::{CompioRing, Done, Fd, Op, Ring, Token};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Driver {
    /// On io_uring, or on epoll if that is refused.
    #[default]
    Compio,
    /// compio, on epoll in any case.
    Epoll,
    #[cfg(feature = "glommio")]
    Glommio,
    #[cfg(feature = "tokio-uring")]
    TokioUring,
}

impl Driver {
    pub const ALL: &[Self] = &[
        Self::Compio,
        Self::Epoll,
        #[cfg(feature = "glommio")]
        Self::Glommio,
        #[cfg(feature = "tokio-uring")]
        Self::TokioUring,
    ];

    /// Call it on the thread that will use the ring.
    pub fn ring(self) -> io::Result<AnyRing> {
        Ok(AnyRing(match self {
            Self::Compio => Kind::Compio(CompioRing::new()?),
            Self::Epoll => Kind::Compio(CompioRing::with_epoll()?),
            #[cfg(feature = "glommio")]
            Self::Glommio => Kind::Glommio(super::hosted::HostedRing::new()?),
            #[cfg(feature = "tokio-uring")]
            Self::TokioUring => Kind::TokioUring(super::hosted::HostedRing::new()?),
        }))
    }
}

impl fmt::Display for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Compio => "compio",
            Self::Epoll => "epoll",
            #[cfg(feature = "glommio")]
            Self::Glommio => "glommio",
            #[cfg(feature = "tokio-uring")]
            Self::TokioUring => "tokio-uring",
        })
    }
}

/// In a default build this is a [`CompioRing`], at no cost.
pub struct AnyRing(Kind);

#[allow(clippy::large_enum_variant, reason = "a thread has one")]
enum Kind {
    Compio(CompioRing),
    #[cfg(feature = "glommio")]
    Glommio(super::hosted::HostedRing<super::glommio::Glommio>),
    #[cfg(feature = "tokio-uring")]
    TokioUring(super::hosted::HostedRing<super::tokio_uring::TokioUring>),
}

macro_rules! with_ring {
    ($kind:expr, $ring:ident => $call:expr) => {
        match $kind {
            Kind::Compio($ring) => $call,
            #[cfg(feature = "glommio")]
            Kind::Glommio($ring) => $call,
            #[cfg(feature = "tokio-uring")]
            Kind::TokioUring($ring) => $call,
        }
    };
}

impl Ring for AnyRing {
    type Handle = Fd;

    #[inline]
    fn submit(&mut self, token: Token, op: Op<Fd>) {
        with_ring!(&mut self.0, ring => ring.submit(token, op));
    }

    #[inline]
    fn wait(&mut self, timeout: Duration, done: &mut Vec<(Token, Done<Fd>)>) -> io::Result<()> {
        with_ring!(&mut self.0, ring => ring.wait(timeout, done))
    }

    fn shut_down(&mut self, socket: &Fd) {
        with_ring!(&mut self.0, ring => ring.shut_down(socket));
    }

    fn waker(&self) -> Waker {
        with_ring!(&self.0, ring => ring.waker())
    }
}
