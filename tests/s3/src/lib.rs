//! An S3 server for tests, with delays and faults.
