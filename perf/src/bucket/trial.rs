//! What every scenario is given: one server on a store of its own, and somewhere to put figures.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;
use zf_wire::Fid;

use super::Settings;
use crate::client::{Client, Lane};
use crate::meter::{Meter, Process};
use crate::pattern::Pattern;
use crate::server::{Cache, Instance, Owned};
use crate::store::{Proxy, Store};
use crate::table::{Column, Figure};

/// The one large file of a scenario.
pub const DATA: Fid = Fid(1);
pub const DATA_NAME: &[u8] = b"data";

pub struct Trial<'a> {
    pub settings: &'a Settings,
    pub contents: Pattern,
    instance: &'a mut Instance,
    column: &'a mut Column,
}

impl<'a> Trial<'a> {
    pub fn new(settings: &'a Settings, instance: &'a mut Instance, column: &'a mut Column) -> Self {
        Self { settings, contents: Pattern::fresh(false), instance, column }
    }

    pub fn connect(&self) -> Result<Client> {
        Client::connect(&self.instance.endpoint, 1)
    }

    pub fn report(&mut self, figure: Figure) {
        self.column.push(figure);
    }

    pub fn server(&self) -> &Owned {
        self.instance.owned.as_ref().expect("we started the server")
    }

    pub fn process(&self) -> Process {
        self.server().nodes[0].daemon.process()
    }

    pub fn store(&self) -> &Store {
        self.server().store.as_ref().expect("the server has a store")
    }

    pub fn proxy(&self) -> &Proxy {
        self.server().proxy()
    }

    pub fn set_delay_ms(&self, delay_ms: u64) {
        self.proxy().set_delay(Duration::from_millis(delay_ms));
    }

    /// Stops the server with the store close by, and starts it with the store `delay_ms` away. Returns when the new
    /// process began.
    pub fn restart(&mut self, signal: Signal, cache: Cache, delay_ms: u64) -> Result<Instant> {
        self.set_delay_ms(0);
        self.server_mut().nodes[0].daemon.stop(signal)?;
        self.set_delay_ms(delay_ms);
        self.proxy().take_counts();
        self.server_mut().start_again(cache)
    }

    fn server_mut(&mut self) -> &mut Owned {
        self.instance.owned.as_mut().expect("we started the server")
    }
}

/// Times `count` operations, `depth` at a time, but begins none after `limit`. Those done are numbered from 0.
pub fn repeat(
    client: &Client,
    depth: usize,
    count: u64,
    limit: Duration,
    operation: impl AsyncFn(Lane<'_>, u64) -> Result<()>,
) -> Result<Meter> {
    let (meter, begun, deadline) = (Meter::new(None), Cell::new(0), Instant::now() + limit);
    meter.window(|| {
        client.run(depth, async |lane| {
            let mut now = Instant::now();
            while begun.get() < count && now < deadline {
                operation(lane, begun.replace(begun.get() + 1)).await?;
                now = meter.record(now);
            }
            Ok(())
        })
    })?;
    Ok(meter)
}
