//! The bucket client against servers on loopback, over real HTTP, and against a directory.

mod directory;
mod errors;
mod listing;
mod locks;
mod minio;
mod mock;
mod outages;
mod probe;
mod providers;
mod reads;
mod support;
mod writes;
