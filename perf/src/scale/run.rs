//! The steps of `scale` on one server.

use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Signal;

use super::Scale;
use super::results::{Results, Stage, Unit};
use super::volume::Volume;
use crate::client::{Client, Removal};
use crate::meter::Meter;
use crate::pattern::BLOCK;
use crate::server::{Cache, Instance};
use crate::workload::MIB;

const FILES: Unit = Unit::Each("files/s");
const OPERATIONS: Unit = Unit::Each("op/s");
const MIBS: Unit = Unit::Each("MiB/s");
/// Sustained work looks at the clock after each batch of this many files or MiB.
const BATCH_FILES: u64 = 10_000;
const BATCH_MIB: u64 = 256;

pub struct Run<'a> {
    pub scale: &'a Scale,
    pub instance: &'a mut Instance,
    pub results: &'a mut Results,
    pub volume: Volume,
    pub stage: Stage,
}

impl Run<'_> {
    fn phase(
        &mut self,
        name: &'static str,
        unit: Unit,
        work: impl FnOnce(&mut Volume, &Client, &Meter) -> Result<()>,
    ) -> Result<()> {
        let (client, server) = (self.volume.open(&self.instance.endpoint)?, self.instance.processes());
        self.results.phase(&server, self.stage, name, unit, |meter| work(&mut self.volume, &client, meter))
    }

    pub fn grow_to(&mut self, files: u64, big_mib: u64) -> Result<()> {
        let (files, mib) = (files - self.volume.tree.files, big_mib - self.volume.big_mib);
        self.phase("create files", FILES, |volume, client, meter| volume.tree.add(client, meter, files))?;
        self.phase("write and fsync big file", MIBS, |volume, client, meter| volume.extend_big(client, meter, mib))
    }

    /// Operations at random places, while the server is still indexing what it has been given.
    pub fn probe(&mut self, how: Removal) -> Result<()> {
        let count = self.scale.probes;
        if self.volume.tree.files > 0 {
            self.phase("random stat", FILES, |volume, client, meter| volume.stat_at_random(client, meter, count))?;
            self.phase("random file read", FILES, |volume, client, meter| {
                volume.read_files_at_random(client, meter, count)
            })?;
            self.phase("random create", FILES, |volume, client, meter| volume.create_guests(client, meter, count))?;
            self.phase("random unlink", FILES, |volume, client, meter| {
                volume.unlink_guests(client, meter, count, how)
            })?;
        }
        if self.volume.big_mib > 0 {
            self.phase("random 4 KiB read", OPERATIONS, |volume, client, meter| {
                volume.read_big_at_random(client, meter, count)
            })?;
            self.phase("random 4 KiB write", OPERATIONS, |volume, client, meter| {
                volume.overwrite_big(client, meter, count, BLOCK)
            })?;
        }
        Ok(())
    }

    /// Overwrites keep the disk from filling and the collector at work.
    pub fn sustain(&mut self, length: Duration) -> Result<()> {
        if self.volume.tree.files > 0 {
            self.in_windows("sustained create", FILES, length, |volume, client, meter| {
                volume.tree.add(client, meter, BATCH_FILES)
            })?;
        }
        if self.volume.big_mib > 0 {
            self.in_windows("sustained overwrite", MIBS, length, |volume, client, meter| {
                volume.overwrite_big(client, meter, BATCH_MIB, MIB)
            })?;
        }
        Ok(())
    }

    fn in_windows(
        &mut self,
        name: &'static str,
        unit: Unit,
        length: Duration,
        batch: impl Fn(&mut Volume, &Client, &Meter) -> Result<()>,
    ) -> Result<()> {
        let window = length / self.scale.windows;
        (1..=self.scale.windows).try_for_each(|number| {
            self.stage = Stage::Window(number);
            self.phase(name, unit, |volume, client, meter| {
                while meter.elapsed() < window {
                    batch(volume, client, meter)?;
                }
                Ok(())
            })
        })
    }

    /// Does nothing to a server that we did not start.
    pub fn restart(&mut self, is_ours: bool) -> Result<()> {
        let Some(owned) = &mut self.instance.owned else { return Ok(()) };
        let mut time = |name: &str, work: &mut dyn FnMut() -> Result<()>| {
            let start = Instant::now();
            work().map(|()| self.results.timing(self.stage, name, start.elapsed().as_secs_f64()))
        };
        if is_ours {
            self.volume.sync(&Client::connect(&self.instance.endpoint, 1)?)?;
            owned.nodes[0].daemon.stop(Signal::KILL)?;
            time("start after kill -9", &mut || owned.start_again(Cache::Kept).map(drop))?;
        }
        time("stop", &mut || owned.stop())?;
        if is_ours {
            time("fsck", &mut || owned.nodes[0].ask(&["fsck"]))?;
            time("fsck --data", &mut || owned.nodes[0].ask(&["fsck", "--data"]))?;
        }
        time("start", &mut || owned.start_again(Cache::Kept).map(drop))
    }

    pub fn read_back(&mut self) -> Result<()> {
        let (entries, most) = (Unit::Entries(self.volume.tree.files), self.scale.read_back);
        self.phase("list directories", entries, |volume, client, meter| volume.tree.verify_listings(client, meter))?;
        self.phase("read files", FILES, |volume, client, meter| volume.tree.verify_files(client, meter, most))?;
        self.phase("read big file", MIBS, |volume, client, meter| volume.verify_big(client, meter))
    }
}
