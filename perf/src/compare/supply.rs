//! A fresh instance of a server for each measurement.
//!
//! A ZeroFS pair spends its first ten seconds waiting, so several are started together, and idle until their turn.

use std::thread;

use anyhow::Result;

use crate::Protocol;
use crate::server::{Instance, Server, ZEROFS};

pub struct Supply<'a> {
    pub server: &'a Server,
    protocol: Protocol,
    together: usize,
    /// How many more will be taken, at most.
    wanted: usize,
    ready: Vec<Instance>,
}

impl<'a> Supply<'a> {
    pub fn new(server: &'a Server, protocol: Protocol, wanted: usize, together: usize) -> Self {
        let starts_slowly = server.name == ZEROFS && server.placement().pair;
        Self { server, protocol, together: if starts_slowly { together } else { 1 }, wanted, ready: Vec::new() }
    }

    /// The instance that [`Supply::take`] will return.
    pub fn peek(&mut self) -> Result<&Instance> {
        if self.ready.is_empty() {
            let start = || self.protocol.start(self.server);
            self.ready = thread::scope(|scope| {
                let threads: Vec<_> = (0..self.wanted.clamp(1, self.together)).map(|_| scope.spawn(start)).collect();
                threads.into_iter().map(|thread| thread.join().expect("a start does not panic")).collect::<Result<_>>()
            })?;
        }
        Ok(&self.ready[0])
    }

    pub fn take(&mut self) -> Result<Instance> {
        self.peek()?;
        self.wanted = self.wanted.saturating_sub(1);
        let mut instance = self.ready.remove(0);
        if let Some(pair) = instance.owned.as_mut().filter(|_| self.together > 1) {
            // It may have gone Solo while others had the cores.
            pair.await_connected()?;
        }
        Ok(instance)
    }
}
