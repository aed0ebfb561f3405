//! Workloads on names and attributes.

use anyhow::{Result, ensure};
use zf_wire::{Request, Str};

use super::bench::{Bench, DIR, FILE, SHARED_DIR, pick};
use super::data::READ_BACK;
use crate::client::{Counters, Lane, Removal};
use crate::pattern::{BLOCK, Name};

/// Files to choose from in `lookup`, over all connections.
const LOOKUP_FILES: u64 = 4096;
const LIST_ENTRIES: u64 = 10_000;
/// How many of the files from `create` are read back, over all connections.
const CREATE_SAMPLE: u64 = 4096;
const MIN_UNLINK_BATCH: u64 = 16_000;
const MAX_UNLINK_BATCH: u64 = 1_000_000;

pub fn prepare_getattr(bench: &Bench<'_>) -> Result<()> {
    // The fid is not open, like the one a kernel client keeps for stat.
    bench.client.run(1, async |lane| {
        lane.put_file(DIR, &[], b"data", bench.pattern(lane.connection), BLOCK).await?;
        lane.walk_to(DIR, &[b"data"], FILE).await
    })
}

pub fn measure_getattr(bench: &Bench<'_>) -> Result<()> {
    bench.measure(async |lane, _| lane.verify_size(FILE, BLOCK).await)
}

pub fn lookup(bench: &Bench<'_>) -> Result<()> {
    let files = bench.share(bench.job.inputs.lookup_files.map_or(LOOKUP_FILES, u64::from));
    let inodes = Counters::new(files as usize * bench.shape().connections());
    let slot = |connection: usize, file: u64| connection * files as usize + file as usize;
    bench.client.for_each(
        |_| 0..files,
        async |lane, file| {
            inodes.set(slot(lane.connection, file), lane.touch(DIR, &Name::new(file)).await?.path);
            Ok(())
        },
    )?;
    bench.measure(async |lane, number| {
        let file = pick(lane.connection, number, files);
        let fid = lane.walk(DIR, &[&Name::new(file)]).await?;
        let (found, created) = (lane.getattr(fid).await?.qid.path, inodes.get(slot(lane.connection, file)));
        ensure!(found == created, "a file created as inode {created} was found as inode {found}");
        lane.clunk(fid).await
    })
}

pub fn create(bench: &Bench<'_>) -> Result<()> {
    let size = bench.size();
    bench.measure_writes(async |lane, file| {
        lane.put_file(DIR, &[], &Name::new(file), bench.pattern(lane.connection).derive(file), size).await.map(drop)
    })?;
    bench.stored(|| verify_created(bench, size))
}

fn verify_created(bench: &Bench<'_>, size: u64) -> Result<()> {
    bench.client.run(1, async |lane| lane.verify_listing(DIR, &[], 0..bench.done(lane.connection)).await)?;
    let sample = |connection| bench.done(connection).min(bench.share(CREATE_SAMPLE.min(READ_BACK / size)));
    bench.client.for_each(
        |connection| 0..sample(connection),
        async |lane, n| {
            let file = n * bench.done(lane.connection) / sample(lane.connection);
            lane.verify_file(DIR, &[&Name::new(file)], bench.pattern(lane.connection).derive(file), size).await
        },
    )
}

/// diod lacks Trenameat as it lacks Tunlinkat, and ZeroFS cannot Trename the same fid twice.
pub fn rename(bench: &Bench<'_>) -> Result<()> {
    let depth = bench.shape().depth();
    let names = Counters::new(bench.shape().connections() * depth);
    bench.client.run(depth, async |lane| {
        let name = Name::new(lane.index as u64);
        names.set(lane.connection * depth + lane.index, lane.index as u64);
        lane.touch(DIR, &name).await?;
        lane.walk(DIR, &[&name]).await.map(drop)
    })?;
    bench.measure(async |lane, number| {
        let (slot, name) = (lane.connection * depth + lane.index, depth as u64 + number);
        let (old, new) = (Name::new(names.get(slot)), Name::new(name));
        names.set(slot, name);
        let request = match bench.job.removal {
            Removal::Unlinkat => {
                Request::Renameat { old_dfid: DIR, old_name: Str(&old), new_dfid: DIR, new_name: Str(&new) }
            }
            Removal::WalkAndRemove => Request::Rename { fid: lane.fid(), dfid: DIR, name: Str(&new) },
        };
        lane.perform(request).await
    })?;
    bench.client.run(depth, async |lane| lane.clunk(lane.fid()).await)?;
    bench.stored(|| verify_renamed(bench, &names))
}

fn verify_renamed(bench: &Bench<'_>, names: &Counters) -> Result<()> {
    let depth = bench.shape().depth();
    bench.client.run(1, async |lane| {
        let mut expected: Vec<_> = (0..depth).map(|index| Some(names.get(lane.connection * depth + index))).collect();
        let mut listed = Vec::new();
        lane.list(DIR, &[], |entry| {
            listed.push(Name::number(entry.name));
            Ok(())
        })
        .await?;
        expected.sort_unstable();
        listed.sort_unstable();
        ensure!(listed == expected, "after the renames the directory has files {listed:?}, not {expected:?}");
        Ok(())
    })
}

pub fn unlink(bench: &Bench<'_>) -> Result<()> {
    let mut made = 0;
    // At a fixed rate the need is known, and a pause for another batch would forgive the server its backlog.
    let mut needed = bench.job.inputs.rate.unwrap_or(0.0) * bench.time_left().as_secs_f64();
    while !bench.time_left().is_zero() {
        let batch = ((needed * 1.2) as u64).clamp(MIN_UNLINK_BATCH, MAX_UNLINK_BATCH);
        let files = made..made + bench.share(batch);
        made = files.end;
        let touch = async |lane: Lane<'_>, file| lane.touch(DIR, &Name::new(file)).await.map(drop);
        bench.stored(|| bench.client.for_each(|_| files.clone(), touch))?;
        bench.measure_up_to(made, async |lane, file| lane.unlink(bench.job.removal, DIR, &Name::new(file)).await)?;
        // Aim to finish in the next round: many short ones would let a server put off work until the clock stops.
        needed = bench.meter.operations() as f64 * bench.time_left().div_duration_f64(bench.meter.elapsed());
    }
    let verify = async |lane: Lane<'_>| lane.verify_listing(DIR, &[], bench.done(lane.connection)..made).await;
    bench.stored(|| bench.client.run(1, verify))
}

/// All connections list the same directory, which keeps the working set the same in every shape.
pub fn list(bench: &Bench<'_>) -> Result<()> {
    const NAME: &[u8] = b"listed";
    let share = bench.share(LIST_ENTRIES);
    bench.client.once(async |lane| lane.mkdir(SHARED_DIR, NAME).await)?;
    bench.client.for_each(
        |connection| connection as u64 * share..(connection as u64 + 1) * share,
        async |lane, file| {
            lane.put_file(SHARED_DIR, &[NAME], &Name::new(file), bench.pattern(lane.connection), 0).await.map(drop)
        },
    )?;
    bench.measure(async |lane, _| lane.verify_listing(SHARED_DIR, &[NAME], 0..LIST_ENTRIES).await)
}
