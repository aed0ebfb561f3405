//! Finding the server that leads. Each target has a thread, so that one which is silent holds up no other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use zf_wire::{Dialect, MIN_MSIZE, Reply, Request, Str};

use crate::link::Link;
use crate::session::{Server, Terms};
use crate::target::Target;

/// A standby that is about to be promoted holds a probe for less than this.
const PATIENCE: Duration = Duration::from_secs(3);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// What a search asks of a server.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    /// The best dialect, and up to this message size.
    Best(u32),
    /// What the last server gave, since requests that are sent again were made for that.
    Same(Terms),
}

pub(crate) struct Candidate {
    pub link: Link,
    pub server: Server,
}

/// The outcome of one probe of the target with this index.
pub(crate) type Finding = (usize, io::Result<Candidate>);

/// Probes every target again and again, until it is dropped.
pub(crate) struct Search {
    findings: mpsc::Receiver<Finding>,
    is_over: Arc<AtomicBool>,
}

impl Search {
    pub fn start(targets: &[Target], wanted: Wanted) -> io::Result<Self> {
        // With no room in the channel, connections cannot pile up and grow old in it.
        let (sender, findings) = mpsc::sync_channel(0);
        let search = Self { findings, is_over: Arc::default() };
        for (index, target) in targets.iter().cloned().enumerate() {
            let (sender, is_over) = (sender.clone(), search.is_over.clone());
            thread::Builder::new().name("zerofs-probe".into()).spawn(move || {
                let mut pause = FIRST_PAUSE;
                while !is_over.load(Relaxed) && sender.send((index, probe(&target, wanted))).is_ok() {
                    thread::sleep(pause);
                    pause = (pause + pause / 4).min(LONGEST_PAUSE);
                }
            })?;
        }
        Ok(search)
    }

    pub fn next(&self, timeout: Duration) -> Option<Finding> {
        self.findings.recv_timeout(timeout).ok()
    }
}

impl Drop for Search {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}

fn probe(target: &Target, wanted: Wanted) -> io::Result<Candidate> {
    let mut link = Link::new(target.dial()?);
    let terms = match wanted {
        Wanted::Best(msize) => match negotiate(&mut link, Terms { dialect: Dialect::F, msize })? {
            None => negotiate(&mut link, Terms { dialect: Dialect::Z, msize })?,
            terms => terms,
        }
        .ok_or_else(|| io::Error::other("it is neither zerofs-fast nor ZeroFS 2.1 or later"))?,
        Wanted::Same(terms) => negotiate(&mut link, terms)?
            .filter(|granted| *granted == terms)
            .ok_or_else(|| io::Error::other("it offers less than the last server did"))?,
    };
    link.ask(&Request::Getlineage {});
    match Reply::decode(&link.exchange(PATIENCE)?[0]) {
        Ok((_, Reply::Getlineage { token, writer_epoch })) => {
            Ok(Candidate { link, server: Server { terms, token, epoch: writer_epoch } })
        }
        _ => Err(io::Error::other("it is not the leader")),
    }
}

fn negotiate(link: &mut Link, asked: Terms) -> io::Result<Option<Terms>> {
    link.ask(&Request::Version { msize: asked.msize, version: Str(asked.dialect.token()) });
    let replies = link.exchange(PATIENCE)?;
    let Ok((_, Reply::Version { msize, version })) = Reply::decode(&replies[0]) else { return Ok(None) };
    let is_agreed = version.0 == asked.dialect.token() && (MIN_MSIZE..=asked.msize).contains(&msize);
    Ok(is_agreed.then_some(Terms { msize, ..asked }))
}
