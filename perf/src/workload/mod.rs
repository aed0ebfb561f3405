//! The workloads, their shapes and their targets. `docs/benchmarking.md` defines each in words.

mod bench;
mod data;
mod metadata;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

pub use self::bench::{Bench, Limits};
use crate::option_name;
use crate::pattern::BLOCK;

/// One operation of the sequential workloads.
pub const MIB: u64 = 1 << 20;
const APPEND_LEN: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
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
}

impl Workload {
    /// Those with a [`Workload::pair_target`].
    pub const FOR_PAIRS: [Self; 3] = [Self::RandomWrite, Self::Create, Self::SeqWrite];

    /// Prepares, measures and verifies.
    pub fn run(self, bench: &Bench<'_>) -> Result<()> {
        match self {
            Self::Getattr => metadata::getattr(bench),
            Self::Lookup => metadata::lookup(bench),
            Self::Create => metadata::create(bench),
            Self::Rename => metadata::rename(bench),
            Self::Unlink => metadata::unlink(bench),
            Self::List => metadata::list(bench),
            Self::RandomRead => data::random_read(bench),
            Self::RandomWrite => data::random_write(bench),
            Self::Append => data::append(bench, APPEND_LEN, data::Fsync::Never),
            Self::SeqWrite => data::append(bench, MIB, data::Fsync::AtEnd),
            Self::SeqRead => data::sequential_read(bench),
            Self::WriteFsync => data::append(bench, BLOCK, data::Fsync::EachWrite),
        }
    }

    pub fn unit(self) -> &'static str {
        if matches!(self, Self::SeqWrite | Self::SeqRead) { "MiB/s" } else { "op/s" }
    }

    /// The multiple of a peer's rate that zerofs-fast aims for.
    pub fn target(self, shape: Shape, peer: &str) -> Option<f64> {
        let (zerofs, diod) = match self {
            Self::Getattr | Self::Lookup => ([2., 3., 1.8], [3., 6., 2.5]),
            Self::Create => ([4., 5., 4.], [3., 4., 2.5]),
            Self::Rename => ([4., 10., 4.], [4., 6., 4.]),
            Self::Unlink => ([4., 6., 4.], [4., 5., 4.]),
            Self::List => ([8., 8., 8.], [2., 2., 2.]),
            Self::RandomRead => ([5., 8., 5.], [2.5, 3., 2.]),
            Self::RandomWrite => ([10., 15., 10.], [2., 3., 2.]),
            Self::Append => ([10., 50., 10.], [2.5, 3., 2.]),
            Self::SeqWrite => ([2., 2., 2.], [2., 2., 2.]),
            Self::SeqRead => ([2., 3., 3.], [2., 1., 1.]),
            Self::WriteFsync => ([3., 10., 3.], [2., 3., 3.]),
        };
        match peer {
            crate::server::ZEROFS => Some(zerofs[shape as usize]),
            crate::server::DIOD => Some(diod[shape as usize]),
            _ => None,
        }
    }

    /// The same when both are Connected pairs.
    pub fn pair_target(self, shape: Shape, peer: &str) -> Option<f64> {
        let zerofs = match self {
            Self::RandomWrite => [5., 20., 8.],
            Self::Create => [4., 15., 4.],
            Self::SeqWrite => [2.5, 2.5, 2.5],
            _ => return None,
        };
        (peer == crate::server::ZEROFS).then_some(zerofs[shape as usize])
    }
}

/// How the load is spread. Each connection has a file or directory to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// One connection with one request in flight.
    Depth1,
    /// One connection with 32 requests in flight.
    Depth32,
    /// 16 connections with one request in flight on each.
    Conns16,
}

impl Shape {
    pub fn connections(self) -> usize {
        if self == Self::Conns16 { 16 } else { 1 }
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
