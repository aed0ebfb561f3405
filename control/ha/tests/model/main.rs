//! A model check of the real [`zf_ha::Node`]. Only the world round it is modelled: the marker, the network, the clocks,
//! the volume and the gate. [`record::Promise`] lists what must hold.
//!
//! **Exhaustive, within bounds** (`exhaustive.rs`, `sabotage.rs`). A scenario is a prepared pair and a script of up to
//! six turns. Each turn is one fault or repair out of a menu, at any step within a window of time. Every choice, every
//! placement and every order of the steps in between is tried. From the first tick after the last turn, the world runs
//! in one fixed order: with its faults in place for a whole takeover or not at all, and then fairly until it recovers.
//!
//! **Sampled** (`sampled.rs`). Seeded random runs of many turns, with every fault on the menu.
//!
//! **Not covered.** Time moves in ticks, of 500 ms or in some samples 100 ms, and a step takes none unless a fault
//! holds it up. Clocks run at a constant rate. Writes are counted, and have no bytes, positions or gaps. There is no
//! third node and no deleted marker, and both journals take a write in one step. The drain is not counted when the grace is skipped for a leader
//! that has truly exited or resigned: by design, its successor does not wait for replies that are on their way.

mod bucket;
mod exhaustive;
mod fault;
mod gate;
mod journal;
mod network;
mod process;
mod record;
mod recovery;
mod regressions;
mod sabotage;
mod sampled;
mod scenario;
mod volume;
mod world;
