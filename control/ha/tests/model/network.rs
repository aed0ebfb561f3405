//! Heartbeats, their answers, and what a witness says.

use zf_ha::{Incarnation, Moment, Report};

use crate::world::{A, B, Side, World};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Wire {
    #[default]
    Up,
    Cut,
    LosesAnswers,
    /// Until this ends.
    DelaysQuestions,
    DelaysAnswers,
}

/// It travels on a connection, so only the incarnation at the other end can get it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Heartbeat {
    side: Side,
    from: Incarnation,
    to: Incarnation,
    asked_at: Moment,
    report: Report,
    is_answer: bool,
}

impl Heartbeat {
    pub fn receiver(&self) -> Incarnation {
        if self.is_answer { self.from } else { self.to }
    }
}

impl World {
    pub fn exchange_heartbeats(&mut self) {
        // What is late comes last, where it may overwrite better news.
        let late = std::mem::take(&mut self.heartbeats);
        for side in [A, B] {
            if let (Some(sender), Some(receiver)) = (self.running(side), self.process(1 - side))
                && !(sender.is_forced || receiver.is_forced)
                && !late.iter().any(|late| (late.from, late.to) == (sender.incarnation, receiver.incarnation))
            {
                let (from, to, asked_at) = (sender.incarnation, receiver.incarnation, self.clock(side));
                let report = sender.node.report(asked_at);
                self.carry(Heartbeat { side, from, to, asked_at, report, is_answer: false });
            }
        }
        late.into_iter().for_each(|heartbeat| self.carry(heartbeat));
    }

    fn carry(&mut self, heartbeat: Heartbeat) {
        let receiver = if heartbeat.is_answer { heartbeat.side } else { 1 - heartbeat.side };
        let Some(process) = self.process(receiver).filter(|it| it.incarnation == heartbeat.receiver()) else { return };
        match (self.hosts[heartbeat.side].wire, heartbeat.is_answer) {
            (Wire::Cut, _) | (Wire::LosesAnswers, true) => return,
            (Wire::DelaysQuestions, false) | (Wire::DelaysAnswers, true) => return self.heartbeats.push(heartbeat),
            _ if process.is_paused => return self.heartbeats.push(heartbeat),
            _ => {}
        }
        let now = self.clock(receiver);
        let node = &mut self.process_mut(receiver).node;
        if heartbeat.is_answer {
            node.answered(now, heartbeat.asked_at, heartbeat.report);
        } else {
            node.heard(now, heartbeat.report);
            let report = node.report(now);
            self.carry(Heartbeat { report, is_answer: true, ..heartbeat });
        }
    }

    pub fn witness_gets_through(&self, side: Side) -> bool {
        self.hosts[side].wire == Wire::Up && self.running(1 - side).is_some_and(|process| !process.is_forced)
    }

    pub fn tell_of_exit(&mut self, side: Side) {
        self.hosts[side].witness_is_due = false;
        let ended = match &self.bucket.marker {
            Some(marker) if self.setup.relabels_proofs => marker.owner.incarnation,
            _ => self.hosts[side].witnessed.expect("a witness tells only of a real exit"),
        };
        let process = self.process_mut(1 - side);
        process.node.witnessed(ended);
        process.past.was_witness_told = true;
    }
}
