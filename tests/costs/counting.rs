//! An allocator and a ring that count what the cores do, and pass it on.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::Duration;

use bytes::Bytes;
use zf_engine::ring::{CompioRing, Done, Op, Ring, Token};

thread_local! {
    /// The number and the bytes of this thread's allocations, since its ring last collected them.
    static ALLOCATED: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

pub struct CountingAllocator;

// SAFETY: the system's allocator does the work, and the counter allocates nothing.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.with(|allocated| allocated.update(|(count, len)| (count + 1, len + layout.size())));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the memory came from `alloc`.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    /// The engine's own, and their bytes.
    pub allocations: f64,
    pub allocated_bytes: f64,
    pub driver_allocations: f64,
    /// On the ring. They need one system call between them, or none of their own if others are under way.
    pub operations: f64,
}

impl Costs {
    pub fn per(self, requests: u32) -> Self {
        let [allocations, allocated_bytes, driver_allocations, operations] =
            [self.allocations, self.allocated_bytes, self.driver_allocations, self.operations]
                .map(|all| all / f64::from(requests));
        Self { allocations, allocated_bytes, driver_allocations, operations }
    }
}

/// Over all cores.
#[derive(Default)]
pub struct Counts {
    costs: Mutex<Costs>,
    last_sent: Mutex<Vec<Bytes>>,
}

impl Counts {
    pub fn take(&self) -> Costs {
        std::mem::take(&mut self.costs.lock().unwrap())
    }

    /// While they are held, no other bytes can come to lie in their place.
    pub fn last_sent(&self) -> Vec<Bytes> {
        self.last_sent.lock().unwrap().clone()
    }
}

pub struct CountingRing {
    real: CompioRing,
    counts: Arc<Counts>,
}

impl CountingRing {
    pub fn new(counts: Arc<Counts>) -> io::Result<Self> {
        Ok(Self { real: CompioRing::new()?, counts })
    }
}

impl Ring for CountingRing {
    type Handle = <CompioRing as Ring>::Handle;

    fn submit(&mut self, token: Token, op: Op<Self::Handle>) {
        let (count, len) = ALLOCATED.take();
        if let Op::Send { parts, .. } = &op {
            *self.counts.last_sent.lock().unwrap() = parts[1..].to_vec();
        }
        ALLOCATED.take();
        self.real.submit(token, op);
        let mut costs = self.counts.costs.lock().unwrap();
        costs.allocations += count as f64;
        costs.allocated_bytes += len as f64;
        costs.driver_allocations += ALLOCATED.take().0 as f64;
        costs.operations += 1.0;
    }

    fn wait(&mut self, timeout: Duration, done: &mut Vec<(Token, Done<Self::Handle>)>) -> io::Result<()> {
        self.real.wait(timeout, done)
    }

    fn shut_down(&mut self, socket: &Self::Handle) {
        self.real.shut_down(socket);
    }

    fn waker(&self) -> Waker {
        self.real.waker()
    }
}
