//! The readers, driven by what real DRBD said.

mod captures;
mod drbdsetup;
mod netlink;
mod replay;
mod status;

use std::fs;
use std::path::Path;

use zf_drbd::{Resource, Volume};

fn capture(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/captures").join(path)).unwrap()
}

/// For each volume.
fn copies(resource: &Resource) -> Vec<u8> {
    resource.volumes.iter().map(Volume::copies).collect()
}
