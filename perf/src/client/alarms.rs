//! The lanes that wait for a time, not for a reply.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Instant;

#[derive(Default)]
pub struct Alarms(RefCell<BinaryHeap<Reverse<Alarm>>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Alarm {
    pub due: Instant,
    pub connection: usize,
    pub lane: usize,
}

impl Alarms {
    pub fn set(&self, alarm: Alarm) {
        self.0.borrow_mut().push(Reverse(alarm));
    }

    pub fn earliest(&self) -> Option<Instant> {
        self.0.borrow().peek().map(|Reverse(alarm)| alarm.due)
    }

    pub fn take_due(&self) -> Option<Alarm> {
        self.earliest().filter(|&due| due <= Instant::now())?;
        self.0.borrow_mut().pop().map(|Reverse(alarm)| alarm)
    }
}
