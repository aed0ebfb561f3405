//! A bucket as the volume needs it: patient, and with conditional writes that can be trusted.
//!
//! [`Bucket`] is an [`object_store::ObjectStore`] with stronger promises than the clients under it:
//!
//! - Every attempt has a deadline. During start-up a failure is returned within seconds. After
//!   [`Bucket::wait_out_failures`], a request returns only with a true answer, however long that takes.
//! - A read returns its whole body, and a listing names each object once.
//! - A conditional write succeeds if the object holds its bytes, even when a reply was lost. **Writers that must be
//!   told apart must therefore never write the same bytes.**
//!
//! An attempt that was given up, or whose future was dropped, may still take effect later. A late create can bring
//! back a name that has been deleted since, and a late delete can remove one that has been used again. Some stores,
//! MinIO and a directory among them, also accept an update of an object that has been deleted.

mod backend;
mod bucket;
mod delete;
mod directory;
mod error;
mod failure;
mod get;
mod list;
mod lock;
mod multipart;
mod probe;
mod put;
mod retry;

pub use bucket::Bucket;
pub use error::BucketError;

/// The only directory in which [`Bucket::probe`] writes. A crash can leave a few small objects there.
pub const PROBE_DIR: &str = "probe";
