//! FUSE over io_uring. The kernel has a queue for each CPU, and gives a request to a slot in the queue of the CPU that made it.
//! A thread pinned there runs as soon as the caller sleeps, with no other CPU to wake.

use std::io::{self, IoSliceMut};
use std::mem::ManuallyDrop;
use std::os::fd::RawFd;

use io_uring::{IoUring, opcode, squeue, types};
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use crate::abi::{InHeader, OutHeader, RingCommand, RingHeader, ring_op};
use crate::message::{Reply, Request};

/// One ring with one slot, for one thread.
pub(super) struct Slot {
    ring: IoUring<squeue::Entry128>,
    device: RawFd,
    queue: u16,
    /// The kernel may write to these from a command's submission to its completion. They are never freed, since a slot can be
    /// dropped between the two, and slots end only with the process anyway.
    header: ManuallyDrop<Box<RingHeader>>,
    payload: ManuallyDrop<Box<[u8]>>,
}

/// One for each CPU that the machine could ever have. The kernel sends nothing until all have a slot.
pub(super) fn queue_count() -> io::Result<u16> {
    let possible = std::fs::read_to_string("/sys/devices/system/cpu/possible")?;
    let last: u16 = possible.trim().rsplit(['-', ',']).next().unwrap_or_default().parse().map_err(io::Error::other)?;
    Ok(last + 1)
}

impl Slot {
    pub fn new(device: RawFd, queue: u16, payload_len: usize) -> io::Result<Self> {
        let ring = IoUring::builder().setup_coop_taskrun().build(1)?;
        let (header, payload) = (ManuallyDrop::new(Box::default()), ManuallyDrop::new(vec![0; payload_len].into()));
        Ok(Self { ring, device, queue, header, payload })
    }

    pub fn queue(&self) -> u16 {
        self.queue
    }

    /// To be called once, by the thread that will `receive`.
    pub fn register(&mut self) -> io::Result<()> {
        self.push(ring_op::REGISTER, 0)
    }

    /// Submits the last reply with the same system call. `None` once the mount has ended.
    pub fn receive(&mut self) -> io::Result<Option<Request<'_>>> {
        let result = loop {
            if let Some(completion) = self.ring.completion().next() {
                break completion.result();
            }
            match self.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        };
        match (result < 0).then(|| Errno::from_raw_os_error(-result)) {
            None => {}
            Some(Errno::NOTCONN | Errno::CONNABORTED | Errno::CANCELED) => return Ok(None),
            Some(errno) => return Err(errno.into()),
        }
        let (header, _) = InHeader::read_from_prefix(self.header.header.as_bytes()).expect("the field is larger");
        Ok(Some(Request::new(
            header,
            Some(self.header.fixed.as_bytes()),
            &self.payload[..self.header.payload_len as usize],
        )))
    }

    /// To be called once for each request.
    pub fn send(&mut self, header: OutHeader, reply: &Reply) -> io::Result<()> {
        header.write_to_prefix(self.header.header.as_mut_bytes()).expect("the field is larger");
        let (head, data) = self.payload.split_at_mut(reply.head.len());
        head.copy_from_slice(&reply.head);
        data[..reply.data.len()].copy_from_slice(&reply.data);
        self.header.payload_len = (reply.head.len() + reply.data.len()) as u32;
        self.push(ring_op::COMMIT_AND_FETCH, self.header.commit_id)
    }

    fn push(&mut self, operation: u32, commit_id: u64) -> io::Result<()> {
        let mut command = [0; 80];
        RingCommand { commit_id, queue: self.queue, ..Default::default() }
            .write_to_prefix(&mut command)
            .expect("it fits");
        let mut entry = opcode::UringCmd80::new(types::Fd(self.device), operation).cmd(command);
        let buffers = [IoSliceMut::new(self.header.as_mut_bytes()), IoSliceMut::new(&mut self.payload)];
        if operation == ring_op::REGISTER {
            entry = entry.addr(Some(buffers.as_ptr() as u64)).len(buffers.len() as u32);
        }
        // SAFETY: the kernel reads `buffers` only during the `submit` below. What they point to is never freed, and is not
        // touched again before `receive` has seen the completion.
        unsafe { self.ring.submission().push(&entry.build()) }.expect("a slot has one command at a time");
        if operation == ring_op::REGISTER {
            self.ring.submit()?;
        }
        Ok(())
    }
}
