//! When one mount sees what another has done.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::thread;

use super::{chmod, open, open_to_append};
use crate::support::{Test, eventually, noise};

#[test]
fn an_open_sees_what_was_written_before_a_close() -> Test {
    let volume = volume!();
    let mounts = [volume.mount(), volume.mount()];
    for (round, len) in [10, 10, 10, 5000, 300_000, 300_000, 300_000, 7, 0, 9].into_iter().enumerate() {
        let data = noise(round as u64, len);
        fs::write(mounts[round / 2 % 2].join("file"), &data)?;
        for mount in &mounts {
            assert!(fs::read(mount.join("file"))? == data, "round {round}");
        }
    }
    // The kernel still has the name, and the file that it led to is gone.
    fs::write(mounts[0].join("new"), "replaced")?;
    fs::rename(mounts[0].join("new"), mounts[0].join("file"))?;
    assert_eq!(fs::read(mounts[1].join("file"))?, b"replaced");
    Ok(())
}

#[test]
fn mounts_that_take_turns_append_after_each_other() -> Test {
    let volume = volume!();
    let (mounts, mut expected) = ([volume.mount(), volume.mount()], String::new());
    for round in 0..10 {
        let mut file = open_to_append(mounts[round % 2].join("log"));
        for part in [format!("round {round}"), "\n".into()] {
            file.write_all(part.as_bytes())?;
            expected += &part;
        }
    }
    for mount in &mounts {
        assert_eq!(fs::read_to_string(mount.join("log"))?, expected);
    }
    Ok(())
}

#[test]
fn data_is_coherent_under_a_lock() -> Test {
    const ROUNDS: u64 = 40;
    let volume = volume!();
    let mounts = [volume.mount(), volume.mount()];
    open(mounts[0].join("counter")).set_len(8)?;
    let work = |counter: File, mut log: File| -> Test {
        for _ in 0..ROUNDS {
            let mut count = [0; 8];
            counter.lock().and_then(|()| counter.read_exact_at(&mut count, 0))?;
            counter.write_all_at(&(u64::from_le_bytes(count) + 1).to_le_bytes(), 0).and_then(|()| counter.unlock())?;
            log.lock().and_then(|()| log.write_all(b"line\n")).and_then(|()| log.unlock())?;
        }
        Ok(())
    };
    thread::scope(|scope| {
        for mount in mounts.iter().chain(&mounts) {
            scope.spawn(|| work(open(mount.join("counter")), open_to_append(mount.join("log"))));
        }
    });
    for mount in &mounts {
        assert_eq!(fs::read(mount.join("counter"))?, (4 * ROUNDS).to_le_bytes());
        assert_eq!(fs::read_to_string(mount.join("log"))?, "line\n".repeat(4 * ROUNDS as usize));
    }
    Ok(())
}

#[test]
fn an_open_file_comes_to_show_another_mounts_appends() -> Test {
    let volume = volume!();
    let (one, other) = (volume.mount(), volume.mount());
    let mut writer = open_to_append(one.join("log"));
    let (mut reader, mut seen) = (open(other.join("log")), String::new());
    for word in ["first ", "second"] {
        writer.write_all(word.as_bytes())?;
        eventually("the append shows", || reader.read_to_string(&mut seen).is_ok() && seen.ends_with(word));
    }
    assert_eq!(seen, "first second");
    Ok(())
}

#[test]
fn without_relaxed_consistency_every_change_shows_at_once() -> Test {
    let volume = volume!();
    let [one, other] = [(); 2].map(|()| volume.mount_with(&["--relaxed-consistency", "false"]));
    let (writer, reader, mut byte) = (open(one.join("file")), open(other.join("file")), [0]);
    for round in 0..8 {
        writer.write_all_at(&[round], 0).and_then(|()| reader.read_exact_at(&mut byte, 0))?;
        chmod(one.join("file"), 0o600 + u32::from(round));
        assert_eq!((byte[0], other.join("file").metadata()?.mode() as u8 & 7), (round, round));
    }
    let appenders = [&one, &other].map(|mount| open_to_append(mount.join("log")));
    (0..6).try_for_each(|round| (&appenders[round % 2]).write_all(&[round as u8]))?;
    assert_eq!(fs::read(one.join("log"))?, [0, 1, 2, 3, 4, 5]);

    fs::rename(one.join("file"), one.join("moved"))?;
    assert!(!other.join("file").exists() && other.join("moved").exists());
    Ok(())
}

#[test]
fn a_lock_shows_an_overwrite_although_a_chmod_has_told_the_kernel_the_new_time() -> Test {
    let volume = volume!();
    let (a, b) = (volume.mount(), volume.mount());
    fs::write(a.join("file"), "old")?;
    let (reader, mut seen) = (open(a.join("file")), [0; 3]);
    reader.read_exact_at(&mut seen, 0)?;
    open(b.join("file")).write_all_at(b"new", 0)?;
    reader.lock()?;
    reader.set_permissions(fs::Permissions::from_mode(0o400))?;
    reader.read_exact_at(&mut seen, 0)?;
    assert_eq!(&seen, b"new");
    Ok(())
}

#[test]
fn contents_that_came_with_an_open_are_not_cached_as_a_later_version() -> Test {
    let volume = volume!();
    let (a, b) = (volume.mount(), volume.mount());
    fs::write(b.join("file"), "one")?;
    fs::metadata(a.join("file"))?;
    open(b.join("file")).write_all_at(b"two", 0)?;
    let (reader, mut seen) = (File::open(a.join("file"))?, [0; 3]);
    open(b.join("file")).write_all_at(b"end", 0)?;
    eventually("the last contents show", || reader.read_exact_at(&mut seen, 0).is_ok() && &seen == b"end");
    Ok(())
}

#[test]
fn a_chown_clears_setuid_that_another_mount_has_just_set() -> Test {
    let volume = volume!();
    let (a, b) = (volume.mount(), volume.mount());
    let file = open(a.join("file"));
    chmod(b.join("file"), 0o4755);
    std::os::unix::fs::fchown(&file, Some(0), None)?;
    assert_eq!(file.metadata()?.mode() & 0o7777, 0o755);
    Ok(())
}

#[test]
fn a_large_direct_append_stays_in_order() -> Test {
    let volume = volume!();
    let (mount, data) = (volume.mount_with(&["--relaxed-consistency", "false"]), noise(1, 4 << 20));
    File::options()
        .create(true)
        .append(true)
        .custom_flags(libc::O_DIRECT)
        .open(mount.join("file"))?
        .write_all(&data)?;
    assert!(fs::read(mount.join("file"))? == data);
    Ok(())
}
