//! Writes that fail late, crashes and outages.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::process::{Child, Stdio};

use zf_harness::{Errno, Mounted};

use super::{errno, open, shell};
use crate::support::{Test, eventually, noise};

fn close(file: File) -> Option<Errno> {
    // SAFETY: the descriptor is ours, and is not used again.
    let result = unsafe { libc::close(file.into_raw_fd()) };
    Errno::from_io_error(&std::io::Error::last_os_error()).filter(|_| result != 0)
}

#[test]
fn a_write_that_fails_behind_reaches_close_and_fsync() -> Test {
    let volume = volume!("[filesystem]\nmax_size_gb = 0.0001");
    let (mount, too_much) = (volume.mount(), noise(1, 120_000));
    let (file, bystander) = (open(mount.join("file")), open(mount.join("file")));
    file.write_all_at(&too_much, 0)?;
    assert_eq!(close(file.try_clone()?), Some(Errno::NOSPC));
    for file in [&file, &bystander] {
        assert_eq!([errno(file.sync_all()), errno(file.sync_all())], [Some(Errno::NOSPC), None]);
    }
    assert_eq!(fs::read(mount.join("file"))?, b"", "what was refused is not shown");

    let file = open(mount.join("file"));
    file.write_all_at(b"this fits", 0)?;
    assert_eq!(close(file), None);
    Ok(())
}

#[test]
fn fsync_tells_of_writes_that_a_crash_may_have_lost() -> Test {
    let volume = volume!();
    let mount = volume.mount();
    let [synced, unsynced] = ["synced", "unsynced"].map(|name| open(mount.join(name)));
    synced.write_all_at(b"safe", 0).and(synced.sync_all()).and(unsynced.sync_all())?;
    unsynced.write_all_at(b"at risk", 0)?;
    assert_eq!(close(unsynced.try_clone()?), None);

    volume.server.kill();
    let _server = volume.site.start();
    assert_eq!(errno(unsynced.sync_all()), Some(Errno::STALE));
    synced.sync_all()?;
    assert_eq!(fs::read(mount.join("synced"))?, b"safe");
    unsynced.write_all_at(b"again", 0).and(unsynced.sync_all())?;
    Ok(())
}

/// Runs `before`, and `during` once its standard input has a line.
fn prepare(before: &str, during: &str, mount: &Mounted) -> Test<Child> {
    let mut command = shell(&format!("{before}; echo; read go; {during}"), mount);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    assert_eq!(BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new())?, 1);
    Ok(child)
}

fn wait_until_written(child: &Child, len: usize) {
    let counts = format!("/proc/{}/io", child.id());
    eventually("it has written", || fs::read_to_string(&counts).unwrap().contains(&format!("wchar: {len}\n")));
}

#[test]
fn a_process_can_be_killed_during_an_outage() -> Test {
    let volume = volume!();
    let (mount, direct) = (volume.mount(), volume.mount_with(&["--writeback", "false"]));
    // Each comes with what it will have written, its first line included, by the time that it waits for the server.
    let children = [
        (prepare(":", "test -e $1/missing", &mount)?, "\n"),
        // Before the first write to a file, the kernel asks about its capabilities.
        (prepare("exec 3>$1/closed; printf - >&3", "echo acknowledged >&3", &mount)?, "-\nacknowledged\n"),
        (prepare("exec 3>$1/written; printf - >&3", "echo unanswered >&3", &direct)?, "-\n"),
    ];
    // This one will have a lock and a write behind, and wait for nothing until it is killed.
    let mut holder = prepare("exec 3>$1/held; flock 3; printf - >&3", "exec >&3; echo kept; read go", &mount)?;

    volume.server.stop();
    for (mut child, written) in children {
        child.stdin.as_ref().unwrap().write_all(b"\n")?;
        // A write that is about to be acknowledged waits in the same place, and a kill would withdraw it.
        wait_until_written(&child, written.len());
        let place = format!("/proc/{}/wchan", child.id());
        eventually("it is stuck", || fs::read_to_string(&place).unwrap().contains("request"));
        child.kill()?;
        eventually("it is dead", || child.try_wait().unwrap().is_some());
    }
    holder.stdin.as_ref().unwrap().write_all(b"\n")?;
    wait_until_written(&holder, "-\nkept\n".len());
    holder.kill()?;
    eventually("the holder is dead", || holder.try_wait().unwrap().is_some());

    let _server = volume.site.start();
    open(direct.join("held")).lock()?;
    assert_eq!(fs::read(direct.join("held"))?, b"-kept\n");
    assert_eq!(fs::read(mount.join("closed"))?, b"-acknowledged\n");
    Ok(())
}
