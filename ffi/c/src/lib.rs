//! libzerofs_fast, the C interface of `zf-client`. The comments on what is exported become `include/zerofs_fast.h`, and
//! the rules that hold for every function are at the top of that header.
//!
//! Pointers to handles and structs arrive as `Option<&T>` or `Option<Box<T>>`, which have the layout of a nullable pointer.

#![allow(clippy::missing_safety_doc, reason = "the header states the one contract of all functions")]

mod arguments;
mod attributes;
mod client;
mod error;
mod file;
mod listing;
mod names;
mod xattrs;
