//! Reading from a distant store, each time in a new process with an empty disk cache.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use zf_wire::Fid;

use super::data_set::DataSet;
use super::trial::{DATA, DATA_NAME, Trial, repeat};
use crate::client::{Client, ROOT};
use crate::pattern::{BLOCK, Name, mix};
use crate::server::Cache;
use crate::table::{Figure, Target};
use crate::workload::MIB;

const TARGET: Target = Target::TimesBetter(2.0);
/// So few that the caches stay mostly cold.
const RANDOM_READS_PER_LANE: u64 = 100;
const FAN_OUT: u64 = 100;
/// The level of the files. The top of the tree is level 0.
const FILE_LEVEL: u32 = 3;
pub const MAX_FILES: u64 = FAN_OUT.pow(FILE_LEVEL);
const FILE_LEN: u64 = 256;
const TREE_NAME: &[u8] = b"tree";

fn restart_cold(trial: &mut Trial<'_>) -> Result<Client> {
    trial.restart(Signal::TERM, Cache::Emptied, trial.settings.far_ms)?;
    trial.connect()
}

pub fn read(trial: &mut Trial<'_>) -> Result<()> {
    let data = DataSet::create(&trial.connect()?, trial.contents, trial.settings.cold_mib)?;
    for (sequential, depth) in [(true, 1), (true, 32), (false, 1), (false, 32)] {
        let (name, count) = match sequential {
            true => (format!("sequential, depth {depth}, MiB/s"), data.len / MIB),
            false => (format!("random 4 KiB, depth {depth}, op/s"), RANDOM_READS_PER_LANE * depth as u64),
        };
        let client = restart_cold(trial)?;
        client.open_in_root(DATA_NAME, DATA)?;
        trial.proxy().take_counts();
        let meter = repeat(&client, depth, count, trial.settings.short_secs, async |lane, n| match sequential {
            true => data.read(lane, n * MIB, MIB).await,
            false => data.read(lane, mix(n) % (data.len / BLOCK) * BLOCK, BLOCK).await,
        })?;
        let (sample, requests) = (meter.sample()?, trial.proxy().take_counts().total());
        let capped = if sample.operations < count { "time ran out after " } else { "" };
        let note = format!("{capped}{} reads, {requests} requests", sample.operations);
        trial.report(Figure::rate(&name, sample.per_second()).note(note).target(TARGET));
    }
    Ok(())
}

pub fn list(trial: &mut Trial<'_>) -> Result<()> {
    let tree = Tree { files: trial.settings.files };
    tree.create(trial)?;
    let client = restart_cold(trial)?;
    trial.proxy().take_counts();

    let start = Instant::now();
    client.once(async |lane| lane.walk_to(ROOT, &[TREE_NAME], dir_fid(0)).await)?;
    let seen = tree.list(&client, 0, 0, start + trial.settings.long_secs)?;
    let (seconds, requests) = (start.elapsed().as_secs_f64(), trial.proxy().take_counts());
    ensure!(seen > 0, "time ran out before the first file");

    let whole = Figure::cost("ls -lR, s", seconds * tree.files as f64 / seen as f64).target(TARGET);
    trial.report(whole.note_if(seen < tree.files, format!("extrapolated from {seen} files")));
    trial.report(Figure::fact("store requests", requests.total() as f64));
    Ok(())
}

/// Two levels of directories above the files. The entries of each level are numbered from left to right.
struct Tree {
    files: u64,
}

impl Tree {
    fn width(&self, level: u32) -> u64 {
        self.files.div_ceil(FAN_OUT.pow(FILE_LEVEL - level))
    }

    fn children(&self, level: u32, dir: u64) -> Range<u64> {
        dir * FAN_OUT..self.width(level + 1).min((dir + 1) * FAN_OUT)
    }

    fn create(&self, trial: &Trial<'_>) -> Result<()> {
        let (client, top) = (trial.connect()?, dir_fid(0));
        client.once(async |lane| {
            lane.mkdir(ROOT, TREE_NAME).await?;
            lane.walk_to(ROOT, &[TREE_NAME], top).await
        })?;
        client.for_each(|_| 0..self.width(1), async |lane, n| lane.mkdir(top, &Name::new(n)).await)?;
        client.for_each(
            |_| 0..self.width(2),
            async |lane, n| {
                let parent = lane.walk(top, &[&Name::new(n / FAN_OUT)]).await?;
                lane.mkdir(parent, &Name::new(n)).await?;
                lane.clunk(parent).await
            },
        )?;
        client.for_each(
            |_| 0..self.files,
            async |lane, n| {
                let (upper, lower) = (Name::new(n / FAN_OUT / FAN_OUT), Name::new(n / FAN_OUT));
                lane.put_file(top, &[&upper, &lower], &Name::new(n), trial.contents.derive(n), FILE_LEN).await.map(drop)
            },
        )
    }

    /// Does what `ls -lR` does with the directory whose fid is bound, and clunks it. Returns how many files it saw.
    fn list(&self, client: &Client, level: u32, dir: u64, deadline: Instant) -> Result<u64> {
        let (fid, holds_files) = (dir_fid(level), level + 1 == FILE_LEVEL);
        let mut entries = client.once(async |lane| {
            let mut entries = Vec::new();
            lane.list(fid, &[], |entry| {
                entries.push(Name::number(entry.name).context("the listing has a name that should not exist")?);
                Ok(())
            })
            .await?;
            for &entry in &entries {
                let child = lane.walk(fid, &[&Name::new(entry)]).await?;
                let size = lane.getattr(child).await?.size;
                ensure!(!holds_files || size == FILE_LEN, "a file has {size} bytes, not {FILE_LEN}");
                lane.clunk(child).await?;
            }
            Ok(entries)
        })?;
        entries.sort_unstable();
        ensure!(entries.iter().copied().eq(self.children(level, dir)), "a directory lists the wrong entries");

        let mut seen = 0;
        if holds_files {
            seen = entries.len() as u64;
        } else {
            entries.sort_by_cached_key(|&entry| Name::new(entry).to_vec());
            for entry in entries.into_iter().take_while(|_| Instant::now() < deadline) {
                client.once(async |lane| lane.walk_to(fid, &[&Name::new(entry)], dir_fid(level + 1)).await)?;
                seen += self.list(client, level + 1, entry, deadline)?;
            }
        }
        client.once(async |lane| lane.clunk(fid).await).map(|()| seen)
    }
}

fn dir_fid(level: u32) -> Fid {
    Fid(1 + level)
}
