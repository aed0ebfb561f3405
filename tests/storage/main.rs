//! What the server stores, and what it still has after the worst: real processes, compared with a model.
//!
//! Seeds are fixed, and a failing test prints its own. `STORAGE_SEEDS=100..200` runs those seeds instead. The crash
//! tests also depend on scheduling, so a seed repeats their operations but not their exact moment of death.

mod concurrency;
mod crashes;
mod deep_trees;
mod host_disk;
mod integrity;
mod kit;
mod power_loss;
mod random_ops;
