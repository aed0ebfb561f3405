//! What clients and operators can rely on, checked against the real binary over real sockets.

mod attach;
mod attributes;
mod bad_clients;
mod data;
mod dialect_f;
mod frames;
mod import;
mod ledger;
mod lineage;
mod listing;
mod locks;
mod mount;
mod namespace;
mod ordering;
mod our_client;
mod peer;
mod permissions;
mod published_clients;
mod rebind;
mod startup;
mod support;
mod valve;
mod walk_and_open;
mod xattrs;
