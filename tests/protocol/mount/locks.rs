//! `flock`, and both kinds of `fcntl` lock, within a mount and between two.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use libc::{F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW, F_RDLCK, F_SETLK, F_UNLCK, F_WRLCK};
use rustix::fs::{FlockOperation, Mode, OFlags, fcntl_lock};

use super::{open, shell};
use crate::support::{Test, eventually};

fn fcntl(file: &File, command: i32, kind: i32, range: Range<i64>) -> io::Result<(i32, Range<i64>)> {
    let (l_type, l_start, l_len) = (kind as i16, range.start, range.end - range.start);
    let mut lock = libc::flock { l_type, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: each of these commands takes one `flock`, which outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok((lock.l_type.into(), lock.l_start..lock.l_start + lock.l_len)),
        _ => Err(io::Error::last_os_error()),
    }
}

/// With a lock of the open file description.
#[track_caller]
fn gets(file: &File, kind: i32, range: Range<i64>) -> bool {
    fcntl(file, F_OFD_SETLK, kind, range)
        .inspect_err(|error| assert_eq!(error.kind(), io::ErrorKind::WouldBlock))
        .is_ok()
}

#[test]
fn flock_excludes_until_the_last_close() -> Test {
    let volume = volume!();
    let (one, other) = (volume.mount(), volume.mount());
    for (name, rivals) in [("within", &one), ("between", &other)] {
        let (holder, rival) = (open(one.join(name)), open(rivals.join(name)));
        holder.try_lock_shared().and(rival.try_lock_shared())?;
        assert!(rival.try_lock().is_err());
        holder.try_lock()?;
        assert!(rival.try_lock_shared().is_err());
        assert!(gets(&rival, F_WRLCK, 0..0), "the two kinds of lock do not meet");

        let copy = holder.try_clone()?;
        drop((holder, open(one.join(name))));
        assert!(rival.try_lock().is_err());
        drop(copy);
        rival.lock()?;
    }
    Ok(())
}

/// The kernel reuses what identifies an open file before it has told of the close.
#[test]
fn a_late_close_does_not_take_the_next_holders_lock() -> Test {
    let volume = volume!();
    let (one, other) = (volume.mount(), volume.mount());
    let rival = open(other.join("file"));
    for _ in 0..100 {
        let holder = open(one.join("file"));
        fcntl(&holder, F_OFD_SETLKW, F_WRLCK, 0..1)?;
        assert!(!gets(&rival, F_WRLCK, 0..1));
    }
    Ok(())
}

#[test]
fn ranges_conflict_split_and_go_with_their_owners() -> Test {
    let volume = volume!();
    let (one, other) = (volume.mount(), volume.mount());
    for (name, rivals) in [("within", &one), ("between", &other)] {
        let (holder, rival) = (open(one.join(name)), open(rivals.join(name)));
        assert!(gets(&holder, F_WRLCK, 10..20) && gets(&holder, F_RDLCK, 30..40));
        assert_eq!(fcntl(&rival, F_OFD_GETLK, F_RDLCK, 0..100)?, (F_WRLCK, 10..20));
        assert_eq!(fcntl(&rival, F_OFD_GETLK, F_RDLCK, 20..100)?.0, F_UNLCK);
        assert!(!gets(&rival, F_RDLCK, 19..21) && !gets(&rival, F_WRLCK, 39..41) && gets(&rival, F_RDLCK, 20..50));
        assert!(gets(&holder, F_UNLCK, 12..14) && gets(&rival, F_WRLCK, 12..14) && !gets(&rival, F_WRLCK, 14..15));

        // Closing any descriptor ends the process's locks, and no others.
        fcntl(&holder, F_SETLK, F_WRLCK, 60..70)?;
        assert!(!gets(&rival, F_RDLCK, 60..61));
        drop(open(one.join(name)));
        assert!(gets(&rival, F_WRLCK, 60..70) && !gets(&rival, F_WRLCK, 10..11));
        drop(holder);
        fcntl(&rival, F_OFD_SETLKW, F_WRLCK, 0..0)?;
    }
    Ok(())
}

#[test]
fn a_killed_process_or_mount_loses_its_locks() -> Test {
    let volume = volume!();
    let (one, other) = (volume.mount(), volume.mount());
    let (rival, path) = (open(other.join("file")), std::ffi::CString::new(one.join("file").to_str().unwrap())?);
    let lock = move || {
        let file = File::from(rustix::fs::open(&*path, OFlags::RDWR, Mode::empty())?);
        fcntl_lock(&file, FlockOperation::LockExclusive).map_err(io::Error::from).and(file.lock())?;
        std::mem::forget(file);
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes three system calls, and allocates nothing.
    let mut holder = unsafe { Command::new("cat").stdin(Stdio::piped()).pre_exec(lock).spawn() }?;
    assert!(!gets(&rival, F_RDLCK, 0..1) && rival.try_lock().is_err());
    holder.kill().and_then(|()| holder.wait())?;
    rival.lock().and_then(|()| fcntl(&rival, F_OFD_SETLKW, F_WRLCK, 0..1))?;

    let heir = open(one.join("file"));
    assert!(heir.try_lock().is_err());
    drop(other);
    heir.lock()?;
    Ok(())
}

#[test]
fn a_signal_ends_a_wait() -> Test {
    let volume = volume!();
    let (one, other) = (volume.mount(), volume.mount());
    let holder = open(one.join("file"));
    holder.lock()?;
    for mount in [&one, &other] {
        // flock(1) times out by a signal that it handles.
        assert_eq!(shell("flock -w 0.2 -E 42 $1/file true", mount).status()?.code(), Some(42));

        let mut waiter = shell("exec 3<$1/file; echo; exec flock 3", mount).stdout(Stdio::piped()).spawn()?;
        BufReader::new(waiter.stdout.take().unwrap()).read_line(&mut String::new())?;
        let call = format!("/proc/{}/syscall", waiter.id());
        eventually("it waits", || fs::read_to_string(&call).unwrap().starts_with(&format!("{} ", libc::SYS_flock)));
        waiter.kill().and_then(|()| waiter.wait())?;
    }
    holder.unlock()?;
    open(other.join("file")).try_lock()?;
    Ok(())
}

#[test]
fn many_waiters_neither_block_the_mount_nor_overlap() -> Test {
    const WAITERS: usize = 60;
    let volume = volume!();
    let mounts = [volume.mount(), volume.mount()];
    let (holder, arrived, inside) = (open(mounts[0].join("file")), AtomicUsize::new(0), AtomicUsize::new(0));
    holder.lock()?;
    thread::scope(|scope| {
        for mount in mounts.iter().cycle().take(WAITERS) {
            scope.spawn(|| {
                let file = open(mount.join("file"));
                arrived.fetch_add(1, SeqCst);
                file.lock().unwrap();
                assert_eq!(inside.fetch_add(1, SeqCst), 0);
                file.metadata().unwrap();
                inside.fetch_sub(1, SeqCst);
            });
        }
        eventually("all wait", || arrived.load(SeqCst) == WAITERS);
        fs::write(mounts[0].join("other"), "still served").and(holder.unlock())
    })?;
    Ok(())
}
