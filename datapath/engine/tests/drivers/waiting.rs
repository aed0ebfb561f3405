use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use rustix::time::{ClockId, clock_gettime};
use zf_engine::ring::{Done, Driver, Op, Ring};

use crate::rig::{PATIENCE, Rig, TOKEN, take_turn};

crate::for_every_driver! {
    a_wait_sleeps_for_its_timeout,
    polling_alone_completes_operations,
    a_wake_ends_the_next_wait_and_no_other,
    no_wake_from_another_thread_is_lost,
}

fn timed_wait(rig: &mut Rig, timeout: Duration) -> Duration {
    let (mut done, started) = (Vec::new(), Instant::now());
    rig.ring.wait(timeout, &mut done).unwrap();
    assert_eq!(done.len(), 0);
    started.elapsed()
}

/// A wait may end early now and then. Returns how many it took for `time` to pass.
fn sleep(rig: &mut Rig, time: Duration) -> usize {
    let (deadline, mut waits) = (Instant::now() + time, 0);
    while let Some(rest) = deadline.checked_duration_since(Instant::now()) {
        assert!(timed_wait(rig, rest) < rest + PATIENCE / 10);
        waits += 1;
    }
    waits
}

fn a_wait_sleeps_for_its_timeout(driver: Driver) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let mut rig = Rig::new(driver);
    // The long timeout of a wait that has ended must not hold for the next.
    let waker = rig.ring.waker();
    thread::spawn(move || (thread::sleep(Duration::from_millis(20)), waker.wake()));
    assert!(timed_wait(&mut rig, PATIENCE) < PATIENCE);

    let before = cpu_time();
    for millis in [1, 30, 600] {
        assert!(sleep(&mut rig, Duration::from_millis(millis)) <= 3);
    }
    assert!(cpu_time() - before < Duration::from_millis(100));
}

fn polling_alone_completes_operations(driver: Driver) {
    let mut rig = Rig::new(driver);
    let ((socket, mut client), mut done, started) = (rig.connect(), Vec::new(), Instant::now());
    rig.ring.submit(TOKEN, Op::Receive { socket, buffer: BytesMut::with_capacity(8) });
    rig.assert_pending();
    client.write_all(b"news").unwrap();
    while done.is_empty() {
        rig.ring.wait(Duration::ZERO, &mut done).unwrap();
        assert!(started.elapsed() < PATIENCE);
    }
    assert!(matches!(done[..], [(TOKEN, Done::Received(Ok(4), _))]));
}

fn a_wake_ends_the_next_wait_and_no_other(driver: Driver) {
    let mut rig = Rig::new(driver);
    let waker = rig.ring.waker();
    (0..100).for_each(|_| waker.wake_by_ref());
    assert!(timed_wait(&mut rig, PATIENCE) < PATIENCE);
    assert!(sleep(&mut rig, Duration::from_millis(50)) <= 3);
    // The log keeps the wakers of cores that have stopped.
    drop(rig);
    waker.wake();
}

/// The wakes come at every stage of falling asleep.
fn no_wake_from_another_thread_is_lost(driver: Driver) {
    const ROUNDS: usize = 2000;
    let mut rig = Rig::new(driver);
    let (waker, asked, (answer, answers)) = (rig.ring.waker(), &AtomicUsize::new(0), std::sync::mpsc::channel());
    thread::scope(move |scope| {
        scope.spawn(move || {
            for round in 1..=ROUNDS {
                (0..round % 200 * 5).for_each(|_| std::hint::spin_loop());
                asked.store(round, SeqCst);
                waker.wake_by_ref();
                answers.recv().unwrap();
            }
        });
        for round in 1..=ROUNDS {
            while asked.load(SeqCst) < round {
                assert!(timed_wait(&mut rig, PATIENCE) < PATIENCE, "wake {round} was lost");
            }
            answer.send(()).unwrap();
        }
        drop(answer);
    });
}
