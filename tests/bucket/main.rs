//! Volumes in buckets, and garbage collection anywhere: real processes, real clients, and a store that misbehaves.
//!
//! The store is the in-process S3 server. Further runs are ignored by default, and are chosen by name:
//!
//! | `cargo test --test bucket -- --ignored …` | Needs |
//! |---|---|
//! | `minio_` | MinIO at `TEST_MINIO_URL`, with its default keys |
//! | `redis_` | That, and Redis at `TEST_REDIS_URL` |
//! | `long_` | About half an hour |
//!
//! `STORAGE_SEEDS=100..200` runs those seeds of the random tests.

#[macro_use]
mod support;

mod admin;
mod answers;
mod backups;
mod cache;
mod cache_faults;
mod checkpoints;
mod collection;
mod collection_races;
mod commands;
mod durability;
mod fencing;
mod histories;
mod integrity;
#[path = "../storage/kit/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the storage tests use the rest")]
mod kit;
mod memory;
mod pauses;
mod reads;
mod replicas;
mod startup;
