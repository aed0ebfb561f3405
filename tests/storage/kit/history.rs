//! One client's work across any number of crashes, and the check of what each one left.

use std::collections::HashSet;

use zf_harness::{Errno, ROOT, Server};
use zf_wire::Request;

use super::{Model, Mount, Op, Rng, Setup};

pub struct History {
    sync_writes: bool,
    /// With every answered operation applied.
    latest: Model,
    /// With only those applied that must survive.
    promised: Model,
    /// What was sent after those. The last may have had no answer.
    at_risk: Vec<Op>,
    token: Option<u64>,
    inode_ids: HashSet<u64>,
}

impl History {
    pub fn new(setup: Setup) -> Self {
        let (latest, promised, at_risk, token, inode_ids) = Default::default();
        Self { sync_writes: setup.sync_writes, latest, promised, at_risk, token, inode_ids }
    }

    /// Returns whether the server still answers.
    pub fn send(&mut self, mount: &mut Mount, op: Op) -> bool {
        let answer = mount.apply(&op);
        for id in mount.created.drain(..) {
            assert!(self.inode_ids.insert(id), "inode id {id} was handed out before");
        }
        self.at_risk.push(op.clone());
        if answer == Err(Errno::NOTCONN) {
            return false;
        }
        assert_eq!(answer, self.latest.apply(&op), "the server and the model disagree on {op:?}");
        if self.sync_writes || matches!(op, Op::Fsync) {
            self.promise(self.at_risk.len());
        }
        true
    }

    pub fn send_random(&mut self, mount: &mut Mount, rng: &mut Rng) -> bool {
        self.send(mount, Op::random(rng, &self.latest))
    }

    /// Sends `count` random operations to a server that must stay up.
    pub fn work(&mut self, mount: &mut Mount, rng: &mut Rng, count: usize) {
        (0..count).for_each(|_| assert!(self.send_random(mount, rng), "the server died"));
    }

    /// Connects to a new volume, or to one whose last server died.
    pub fn resume_after_crash(&mut self, server: &Server) -> Mount {
        self.resume(server, self.sync_writes)
    }

    /// Connects after a clean stop, which promises everything that was answered.
    pub fn resume_after_stop(&mut self, server: &Server) -> Mount {
        self.promise(self.at_risk.len().saturating_sub(1));
        self.resume(server, true)
    }

    fn promise(&mut self, count: usize) {
        for op in self.at_risk.drain(..count) {
            let _refused = self.promised.apply(&op);
        }
    }

    fn resume(&mut self, server: &Server, keeps_token: bool) -> Mount {
        let mut mount = Mount::new(server);
        self.latest = self.surviving_prefix(&mut mount);
        self.promised = self.latest.clone();
        self.at_risk.clear();
        mount.assert_holds(&self.latest);

        let token = mount.client.token();
        if let Some(old) = self.token.replace(token) {
            assert!(if keeps_token { token == old } else { token > old }, "the token went from {old} to {token}");
            let mut fsync = |token| mount.client.call(Request::Fsyncdur { fid: ROOT, flags: 0, token }).map(drop);
            assert_eq!(fsync(old), if keeps_token { Ok(()) } else { Err(Errno::STALE) });
            assert_eq!(fsync(token), Ok(()));
        }
        mount
    }

    /// The model after the promised operations and as many more as it takes to equal the server.
    fn surviving_prefix(&mut self, mount: &mut Mount) -> Model {
        let (outline, mut differences) = (mount.outline(), String::new());
        loop {
            let mut candidate = self.promised.clone();
            candidate.disconnect();
            let Err(difference) = mount.compare(&outline, &candidate) else { return candidate };
            let Some(next) = self.at_risk.first() else {
                panic!("no prefix of history that has everything promised equals the tree:\n{differences}{difference}");
            };
            differences += &format!("{difference}\n  then {next:?}\n");
            self.promise(1);
        }
    }
}
