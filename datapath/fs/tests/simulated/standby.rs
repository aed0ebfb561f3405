//! A standby that applies records and follows checkpoints must end up with the leader's very pages and receipts.

use std::collections::{BTreeMap, VecDeque};
use std::iter;
use std::sync::Arc;

use zf_fs::{Context, Expect, Filesystem, IndexedState, InodeId, Kind, NewNode, OpId, Operation, Outcome, Txn};
use zf_log::{Epoch, Mirror, Payload, Position, SegmentKind};

use crate::{World, filesystem, finish, root};

/// A checkpoint that the standby has yet to follow.
type Stored = (IndexedState, Arc<World>);

struct Node {
    world: Arc<World>,
    fs: Filesystem,
    cx: Context,
}

impl Node {
    fn new(state: &IndexedState, world: Arc<World>, epochs: u8) -> Self {
        let fs = filesystem(state, &world, SegmentKind::Object, epochs, 1 << 20, None);
        Self { cx: fs.context(), world, fs }
    }

    /// Operation `step` creates a file, or removes one. Its outcome depends on all steps before it.
    fn run(&mut self, step: u32, is_retry: bool) -> Option<Outcome> {
        let name = (step.wrapping_mul(2_654_435_761) >> 23).to_string();
        let mutation = |txn: &mut Txn<'_>| match txn.create(
            &root(),
            InodeId::ROOT,
            name.as_bytes(),
            NewNode::new(Kind::File, 0o644, 0),
        ) {
            Err(zf_fs::Error::Errno(_)) => {
                txn.unlink(&root(), InodeId::ROOT, name.as_bytes(), Expect::Either).map(|()| Outcome::Done)
            }
            created => created.map(Outcome::Inode),
        };
        let operation = Operation { id: OpId(u128::from(step + 1).to_le_bytes()), kind: 0, is_retry };
        finish(self.fs.persist(&mut self.cx, |cx| self.fs.mutate(cx, Some(operation), Payload::EMPTY, mutation))).ok()
    }

    fn checkpoint(&self) -> Stored {
        let state = self.world.checkpoint(&self.fs);
        (state, self.world.copy())
    }

    fn pages(&self) -> BTreeMap<[u8; 17], bytes::Bytes> {
        self.checkpoint().1.rows.lock().drain().filter(|(key, _)| key[0] != b'R').collect()
    }
}

#[test]
fn a_standby_that_takes_over_has_the_pages_and_receipts_of_its_leader() {
    // With a lag of 2 it skips checkpoints, and takes over from one that it has never followed.
    for lag in [0, 2] {
        let mut leader = Node::new(&IndexedState::default(), Arc::default(), 1);
        finish(leader.fs.format(&mut leader.cx)).unwrap();
        let mut last = leader.checkpoint();
        let (mut standby, mirror) = (Node::new(&last.0, last.1.copy(), 2), Mirror::new(Epoch(1), usize::MAX));
        let (mut applied, mut unfollowed, mut outcomes) = (Position(0), VecDeque::new(), Vec::new());

        for step in 0..800 {
            outcomes.push(leader.run(step, false).expect("it creates or removes"));
            if step % 70 == 69 {
                last = leader.checkpoint();
                unfollowed.push_back(last.clone());
            }
            if step % 40 != 39 {
                continue;
            }
            let feed = mirror.new_feed();
            for (label, bytes) in leader.fs.log().shipment(mirror.progress().accepted, usize::MAX) {
                mirror.accept(feed, label, bytes).unwrap();
            }
            let mut excerpt = mirror.excerpt(applied).unwrap();
            let records = iter::from_fn(|| excerpt.next_record(standby.fs.keys())).collect();
            finish(standby.fs.replay(&mut standby.cx, records)).unwrap();
            applied = excerpt.position();
            if unfollowed.len() > lag {
                let (state, world) = unfollowed.drain(..).next_back().unwrap();
                *standby.world.rows.lock() = world.rows.lock().clone();
                standby.fs.follow_checkpoint(&state);
            }
        }

        let mut successor = Node::new(&last.0, last.1.copy(), 2);
        successor.fs.adopt(&standby.fs, &last.0);
        assert_eq!(successor.fs.stored_usage(), leader.fs.stored_usage());
        for (step, outcome) in (0..).zip(outcomes).step_by(7) {
            assert_eq!(successor.run(step, true), Some(outcome), "the receipt of step {step}");
        }
        assert!(successor.pages() == leader.pages(), "with a lag of {lag}");
    }
}
