//! Putting the server on the volume, and preparing nodes to run it from there.

mod account;
mod configure;
mod handover;
mod kit;

pub use configure::configure;
pub use handover::{
    adopt, mark_lineage_broken, prepare_from_kit, prepare_from_volume, release, with_volume, write_kit,
};
