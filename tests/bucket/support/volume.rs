//! A volume, and what it should hold.

use std::collections::BTreeMap;

use zf_test_s3::S3;

use super::{LEAST_SEGMENT_LEN, Medium, Node, Running, until};
use crate::kit::{KIB, MIB, Model, Op, Rng, Setup};

pub struct Volume {
    pub medium: Medium,
    pub model: Model,
    pub rng: Rng,
}

impl Volume {
    /// In the in-process store, which alone can be told to misbehave.
    pub fn new() -> Self {
        Self::on(Medium::InProcess(S3::start()))
    }

    pub fn on(medium: Medium) -> Self {
        Self { medium, model: Model::default(), rng: Rng(0) }
    }

    pub fn s3(&self) -> &S3 {
        let Medium::InProcess(s3) = &self.medium else { panic!("the store is not in this process") };
        s3
    }

    /// A new node, whose cache is empty.
    pub fn node(&self, setup: Setup) -> Node {
        Node::new(&self.medium, setup)
    }

    pub fn start(&self, setup: Setup) -> Running {
        self.node(setup).start()
    }

    pub fn run(&mut self, on: &mut Running, ops: impl IntoIterator<Item = Op>) {
        on.mount.run(&mut self.model, ops);
    }

    /// Writes noise, without an fsync.
    pub fn write(&mut self, on: &mut Running, path: &str, offset: usize, len: usize) {
        let writes = (0..len).step_by(MIB).map(|at| Op::write(path, offset + at, self.rng.noise(MIB.min(len - at))));
        on.mount.run(&mut self.model, writes);
    }

    /// Makes a file of noise durable.
    pub fn add(&mut self, on: &mut Running, path: &str, len: usize) {
        self.run(on, [Op::Create(path.into())]);
        self.write(on, path, 0, len);
        self.run(on, [Op::Fsync]);
    }

    /// Random changes, after which no file is open and `marker` is made durable. Returns what the volume then holds.
    pub fn churn(&mut self, on: &mut Running, count: usize, marker: &str) -> Model {
        for _ in 0..count {
            let op = Op::random(&mut self.rng, &self.model);
            on.mount.mirror(&mut self.model, &op);
        }
        let closings: Vec<_> = (0..self.model.held_count()).rev().map(Op::Release).collect();
        self.run(on, closings.into_iter().chain([Op::Create(marker.into()), Op::Fsync]));
        self.model.clone()
    }

    /// One run of a server that only adds files. Afterwards they are in the index.
    pub fn store(&mut self, paths: &[&str], len: usize) {
        let mut running = self.start(Setup::ROOMY);
        paths.iter().for_each(|path| self.add(&mut running, path, len));
        running.stop();
    }

    /// One run that leaves the 256 KiB of `small` in the same segment as the far larger `padding`. Returns its name.
    pub fn store_small_among_padding(&mut self) -> String {
        let mut running = self.start(Setup::ROOMY);
        self.run(&mut running, [Op::Create("small".into())]);
        self.write(&mut running, "small", 0, 256 * KIB);
        self.add(&mut running, "padding", 3 * MIB);
        running.stop();
        self.segments_over(3 * MIB).remove(0)
    }

    /// The length of each segment, by name. Seals are left out.
    pub fn segments(&self) -> BTreeMap<String, usize> {
        self.medium.list("log").into_iter().filter(|(_, len)| *len >= LEAST_SEGMENT_LEN).collect()
    }

    /// Oldest first.
    pub fn segments_over(&self, least_len: usize) -> Vec<String> {
        self.segments().into_iter().filter(|(_, len)| *len >= least_len).map(|(name, _)| name).collect()
    }

    pub fn seals(&self) -> Vec<String> {
        self.medium.list("log").into_iter().filter(|(_, len)| *len < LEAST_SEGMENT_LEN).map(|(name, _)| name).collect()
    }

    #[track_caller]
    pub fn until_deleted(&self, names: &[String]) {
        until("the segments are deleted", || {
            let stored = self.medium.list("log");
            !names.iter().any(|name| stored.contains_key(name))
        });
    }

    /// A server that starts with an empty cache has everything.
    #[track_caller]
    pub fn assert_intact(&self) {
        self.start(Setup::ROOMY).mount.assert_holds(&self.model);
    }
}
