//! The leader/standby pair: real processes, the unchanged clients, and a network and a store that misbehave.
//!
//! Most of the time goes in waiting out graces, so `--test-threads 6` suits even two cores. Further runs are ignored by
//! default, and are chosen by name:
//!
//! | `cargo test --test pair -- --ignored …` | Needs |
//! |---|---|
//! | `minio_` | MinIO at `TEST_MINIO_URL`, with its default keys |
//! | `library_` | A Python at `TEST_PYTHON` that has our package, as `.ci/libraries` makes one |
//! | `browser_` | `chromium` on the path, or another build of it at `TEST_CHROMIUM` |
//! | `long_` | Ten minutes |
//!
//! `STORAGE_SEEDS=100..200` runs those seeds of the long random test.

#[path = "../bucket/support/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the bucket tests use the rest")]
mod bucket;
mod claimants;
mod console;
mod handover;
mod idle;
mod import;
mod journals;
#[path = "../storage/kit/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the storage tests use the rest")]
mod kit;
mod libraries;
mod marker;
mod monitoring;
mod mount;
mod operating;
mod our_client;
mod partitions;
mod reconnect;
mod refusals;
mod required_copies;
mod restarts;
mod shipping;
mod soak;
mod support;
mod takeover;
#[path = "../protocol/valve.rs"]
mod valve;
mod warm_cache;
