//! An S3 server for tests, with delays and faults. It keeps one bucket in memory and speaks real HTTP on loopback.
//!
//! An [`S3`] is the bucket. Each [`Endpoint`] is a port onto it with its own hook and log, so that one client can be
//! paused while another works. The server has its own thread, and so suits blocking and async tests alike.
//!
//! ```
//! use zf_test_s3::{Action, Method, S3};
//!
//! let s3 = S3::start();
//! let endpoint = s3.endpoint();
//! endpoint.once(|request| request.method == Method::Put, Action::LoseReply);
//! // Point a client at `endpoint.url()`, with `BUCKET`, `REGION`, `ACCESS_KEY` and `SECRET_KEY`.
//! assert!(endpoint.requests().is_empty() && s3.keys("").is_empty());
//! ```

mod bucket;
mod endpoint;
mod hook;
mod http;
mod operations;

pub use bucket::{Object, S3};
pub use endpoint::Endpoint;
pub use hook::{Action, Condition, Hold, Method, Preconditions, Request, Support};

/// Any other bucket is `NoSuchBucket`.
pub const BUCKET: &str = "bucket";
pub const REGION: &str = "us-east-1";
pub const ACCESS_KEY: &str = "test-access-key";
pub const SECRET_KEY: &str = "test-secret-key";
