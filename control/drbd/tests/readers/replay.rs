//! A kernel that answers from a capture.

use std::collections::BTreeMap;
use std::ops::Range;

use zf_drbd::netlink::{Dialogue, Family, Next, Version};
use zf_drbd::{ReadError, Resource};

use crate::capture;

pub const RESOURCES: u8 = 30;
pub const DEVICES: u8 = 31;
pub const CONNECTIONS: u8 = 32;
pub const PEER_DEVICES: u8 = 33;

// Places in a message.
pub const KIND: usize = 4;
pub const FLAGS: usize = 6;
pub const SEQUENCE: Range<usize> = 8..12;
pub const COMMAND: usize = 16;
pub const VERSION: usize = 17;
pub const CODE: usize = 24;

#[derive(Clone)]
pub struct Dump {
    request: Vec<u8>,
    pub replies: Vec<Vec<u8>>,
}

#[derive(Clone)]
pub struct Kernel {
    /// By command.
    pub dumps: BTreeMap<u8, Dump>,
}

impl Kernel {
    pub fn load(name: &str) -> Self {
        let mut dumps = Vec::new();
        for line in capture(&format!("{name}.hex")).lines() {
            match line.split_once(' ').unwrap() {
                (">", hex) => dumps.push(Dump { request: unhex(hex), replies: Vec::new() }),
                (_, hex) => dumps.last_mut().unwrap().replies.push(unhex(hex)),
            }
        }
        Self { dumps: dumps.into_iter().map(|dump| (dump.request[COMMAND], dump)).collect() }
    }

    pub fn replies(&mut self, command: u8) -> &mut Vec<Vec<u8>> {
        &mut self.dumps.get_mut(&command).unwrap().replies
    }

    pub fn dialogue(&self) -> Dialogue {
        let request = &self.dumps[&RESOURCES].request;
        let version = if request[VERSION] == 1 { Version::Drbd84 } else { Version::Drbd9 };
        Dialogue::new(Family { id: u16::from_le_bytes([request[KIND], request[KIND + 1]]), version }, "r0").unwrap()
    }

    pub fn read(&self) -> Result<Resource, ReadError> {
        converse(&mut self.dialogue(), |request| self.answer(request))
    }

    /// Requires the very bytes that the real kernel accepted, apart from the sequence number.
    pub fn answer(&self, request: &[u8]) -> Vec<Vec<u8>> {
        let dump = &self.dumps[&request[COMMAND]];
        let renumber = |message: &Vec<u8>| {
            let mut message = message.clone();
            // A test may have spoilt the number, or cut it off.
            if message.get(SEQUENCE) == Some(&dump.request[SEQUENCE]) {
                message[SEQUENCE].copy_from_slice(&request[SEQUENCE]);
            }
            message
        };
        assert_eq!(request, renumber(&dump.request));
        dump.replies.iter().map(renumber).collect()
    }
}

pub fn converse(dialogue: &mut Dialogue, mut answer: impl FnMut(&[u8]) -> Vec<Vec<u8>>) -> Result<Resource, ReadError> {
    let mut replies = answer(dialogue.begin()).into_iter();
    while let Some(datagram) = replies.next() {
        match dialogue.handle(&datagram)? {
            Next::Send(request) => replies = answer(request).into_iter(),
            Next::Receive => {}
            Next::Done(resource) => return Ok(resource),
        }
    }
    Err(ReadError::Timeout { asked: "the capture" })
}

pub fn unhex(hex: &str) -> Vec<u8> {
    let hex = hex.replace(' ', "");
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}
