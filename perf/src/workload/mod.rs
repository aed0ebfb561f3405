//! The workloads, their shapes and their inputs. `docs/benchmarking.md` defines each in words.

mod bench;
mod beside;
mod data;
mod metadata;
mod overlay;
mod pace;
mod target;

use std::fmt;
use std::num::NonZeroU64;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::bench::{Bench, Job, Limits};
use self::data::{Fsync, Offsets};
pub use self::overlay::Overlay;
use crate::meter::Sample;
use crate::option_name;
use crate::pattern::BLOCK;
use crate::size::Size;

pub const MIB: u64 = 1 << 20;

/// What one cell measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Case {
    pub workload: Workload,
    pub shape: Shape,
    /// What one operation reads or writes, if it does.
    pub size: Option<Size>,
}

impl Case {
    /// The workload, and its size if that is not the usual one.
    pub fn title(self) -> String {
        match self.size.filter(|_| self.size != self.workload.usual_size()) {
            Some(size) => format!("{} {size}", self.workload),
            None => self.workload.to_string(),
        }
    }

    /// The unit of its rate, and what an operation a second comes to in that unit.
    pub fn unit(self) -> (&'static str, f64) {
        match (self.workload, self.size) {
            (Workload::SeqWrite | Workload::SeqRead, Some(Size(bytes))) => ("MiB/s", bytes as f64 / MIB as f64),
            _ => ("op/s", 1.0),
        }
    }
}

/// What all the cells of a run have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Inputs {
    /// Open loop: begin this many operations a second in all, and count latency from when each was due
    #[arg(long, value_parser = crate::positive)]
    pub rate: Option<f64>,
    /// Write text that zstd shrinks 2.5 to 4 times, in place of random bytes
    #[arg(long)]
    pub compressible: bool,
    /// The data that is read or overwritten, such as 2.5G [default: 256M; 64M for unaligned-read]
    #[arg(long, value_name = "SIZE")]
    pub working_set: Option<Size>,
    /// The files that lookup chooses among [default: 4096]
    #[arg(long, value_name = "COUNT")]
    pub lookup_files: Option<NonZeroU64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    Getattr,
    Lookup,
    Create,
    Rename,
    Unlink,
    List,
    RandomRead,
    RandomWrite,
    Append,
    SeqWrite,
    SeqRead,
    WriteFsync,
    UnalignedWrite,
    UnalignedRead,
    StatBesideWriter,
    FsyncBesideWriter,
}

impl Workload {
    /// Those with targets for a standalone server.
    pub const STANDARD: [Self; 12] = [
        Self::Getattr,
        Self::Lookup,
        Self::Create,
        Self::Rename,
        Self::Unlink,
        Self::List,
        Self::RandomRead,
        Self::RandomWrite,
        Self::Append,
        Self::SeqWrite,
        Self::SeqRead,
        Self::WriteFsync,
    ];
    /// Those in which a standby or a distant store shows most.
    pub const WRITERS: [Self; 4] = [Self::Create, Self::RandomWrite, Self::SeqWrite, Self::WriteFsync];

    /// Prepares, measures and verifies.
    pub fn run(self, bench: &Bench<'_>) -> Result<Sample> {
        match self {
            Self::Getattr => metadata::prepare_getattr(bench).and_then(|()| metadata::measure_getattr(bench)),
            Self::Lookup => metadata::lookup(bench),
            Self::Create => metadata::create(bench),
            Self::Rename => metadata::rename(bench),
            Self::Unlink => metadata::unlink(bench),
            Self::List => metadata::list(bench),
            Self::RandomRead => data::random_read(bench),
            Self::RandomWrite => data::random_write(bench, Offsets::Aligned),
            Self::Append => data::append(bench, Fsync::Never),
            Self::SeqWrite => data::append(bench, Fsync::AtEnd),
            Self::SeqRead => data::sequential_read(bench),
            Self::WriteFsync => data::append(bench, Fsync::EachWrite),
            Self::UnalignedWrite => data::random_write(bench, Offsets::Any),
            Self::UnalignedRead => data::unaligned_read(bench),
            Self::StatBesideWriter => return beside::stat(bench),
            Self::FsyncBesideWriter => return beside::fsync(bench),
        }?;
        bench.sample()
    }

    /// What one operation reads or writes by default.
    pub fn usual_size(self) -> Option<Size> {
        match self {
            Self::Getattr | Self::Lookup | Self::Rename | Self::Unlink | Self::List | Self::StatBesideWriter => None,
            Self::Append => Some(Size(100)),
            Self::SeqWrite | Self::SeqRead => Some(Size(MIB)),
            _ => Some(Size(BLOCK)),
        }
    }

    /// Whether the null server's rate means anything. It does not where the work is storage's, or lies in what the
    /// replies hold.
    pub fn has_ceiling(self) -> bool {
        !matches!(
            self,
            Self::List | Self::WriteFsync | Self::UnalignedRead | Self::StatBesideWriter | Self::FsyncBesideWriter
        )
    }
}

/// How the load is spread. Each connection has a file or directory to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// One connection with one request in flight
    Depth1,
    /// One connection with 32 requests in flight
    Depth32,
    /// 16 connections with one request in flight on each
    Conns16,
    /// 1,000 connections with one request in flight on each
    Conns1000,
}

impl Shape {
    pub fn connections(self) -> usize {
        match self {
            Self::Depth1 | Self::Depth32 => 1,
            Self::Conns16 => 16,
            Self::Conns1000 => 1000,
        }
    }

    pub fn depth(self) -> usize {
        if self == Self::Depth32 { 32 } else { 1 }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&option_name(self))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&option_name(self))
    }
}
