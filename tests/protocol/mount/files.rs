//! What one mount does beyond pjdfstest and fsx.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use rustix::fs::{
    CWD, FallocateFlags, RenameFlags, SeekFrom, XattrFlags, fallocate, fgetxattr, fsetxattr, getxattr, getxattr_query,
    listxattr, removexattr, renameat_with, seek, setxattr, statvfs,
};
use zf_harness::Errno;

use super::{chmod, nobody_may, open, open_to_append};
use crate::support::{Test, eventually, noise};

#[test]
fn extended_attributes_reach_another_mount() -> Test {
    let volume = volume!();
    let (one, other) = (volume.mount(), volume.mount());
    let (here, there, large) = (one.join("file"), other.join("file"), noise(1, 64 << 10));
    let mut buffer = vec![0; 64 << 10];
    fs::write(&here, "")?;
    assert_eq!(setxattr(&here, "user.a", b"", XattrFlags::REPLACE), Err(Errno::NODATA));
    for (name, value) in [("user.a", &large[..]), ("user.empty", b""), ("security.b", b"label")] {
        setxattr(&here, name, value, XattrFlags::CREATE)?;
        for path in [&here, &there] {
            assert_eq!(getxattr_query(path, name), Ok(value.len()));
            let len = getxattr(path, name, &mut buffer[..])?;
            assert!(buffer[..len] == *value, "{name}");
        }
    }
    assert_eq!(setxattr(&there, "user.a", b"", XattrFlags::CREATE), Err(Errno::EXIST));
    assert_eq!(getxattr(&there, "user.a", &mut [0; 10]), Err(Errno::RANGE));
    assert_eq!(getxattr(&there, "system.posix_acl_access", &mut [0; 10]), Err(Errno::OPNOTSUPP));

    removexattr(&there, "user.a")?;
    assert_eq!(removexattr(&here, "user.a"), Err(Errno::NODATA));
    let len = listxattr(&here, &mut buffer[..])?;
    let names: BTreeSet<_> = str::from_utf8(&buffer[..len])?.split_terminator('\0').collect();
    assert_eq!(names, ["security.b", "user.empty"].into());
    Ok(())
}

#[test]
fn a_rename_can_refuse_to_replace_or_exchange() -> Test {
    let volume = volume!();
    let (mount, other) = (volume.mount(), volume.mount());
    let rename = |from, to, flags| renameat_with(CWD, mount.join(from), CWD, mount.join(to), flags);
    fs::write(mount.join("a"), "a")?;
    fs::create_dir_all(other.join("dir/b"))?;
    fs::write(other.join("dir/b/inner"), "inner")?;

    assert_eq!(rename("a", "dir/b/inner", RenameFlags::NOREPLACE), Err(Errno::EXIST));
    assert_eq!(rename("a", "missing", RenameFlags::EXCHANGE), Err(Errno::NOENT));
    assert_eq!(rename("a", "c", RenameFlags::WHITEOUT), Err(Errno::INVAL));
    rename("a", "c", RenameFlags::NOREPLACE)?;
    rename("c", "dir/b", RenameFlags::EXCHANGE)?;
    for mount in [&mount, &volume.mount()] {
        assert_eq!(fs::read(mount.join("dir/b"))?, b"a");
        assert_eq!(fs::read(mount.join("c/inner"))?, b"inner");
        assert_eq!([mount.join(""), mount.join("dir")].map(|dir| dir.metadata().unwrap().nlink()), [4, 2]);
    }
    Ok(())
}

#[test]
fn seeking_finds_holes_and_writes_that_are_behind() -> Test {
    const MIB: u64 = 1 << 20;
    let volume = volume!();
    let mount = volume.mount();
    let file = open(mount.join("file"));
    file.set_len(9 * MIB)?;
    file.write_all_at(&noise(1, 3 * MIB as usize), MIB)?;
    assert_eq!([SeekFrom::Data(0), SeekFrom::Hole(MIB)].map(|from| seek(&file, from)), [Ok(MIB), Ok(4 * MIB)]);

    fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 2 * MIB, MIB)?;
    for (from, found) in [
        (SeekFrom::Hole(5), Ok(5)),
        (SeekFrom::Hole(MIB + 5), Ok(2 * MIB)),
        (SeekFrom::Data(2 * MIB), Ok(3 * MIB)),
        (SeekFrom::Data(4 * MIB), Err(Errno::NXIO)),
        (SeekFrom::Hole(9 * MIB), Err(Errno::NXIO)),
    ] {
        assert_eq!(seek(&file, from), found, "{from:?}");
    }
    assert_eq!(file.metadata()?.blocks() * 512, 2 * MIB);
    Ok(())
}

#[test]
fn appends_are_not_misplaced_by_lookups_and_listings() -> Test {
    const LINES: usize = 200;
    // The server lets other requests overtake a large write.
    let text = |line: usize| format!("{line:7}\n").repeat(if line.is_multiple_of(2) { 16_000 } else { 1 });
    let volume = volume!();
    let mount = volume.mount();
    let (path, is_done) = (mount.join("log"), AtomicBool::new(false));
    let files = [(); 2].map(|()| open_to_append(&path));
    let until_done = |work: &dyn Fn()| {
        while !is_done.load(Relaxed) {
            work();
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| until_done(&|| assert!(fs::read_dir(mount.path()).unwrap().all(|entry| entry.is_ok()))));
        // An exclusive create has the kernel look the name up again, whatever it has cached.
        scope.spawn(|| until_done(&|| assert!(File::create_new(&path).is_err())));
        let written = (0..LINES).try_for_each(|line| (&files[line / 20 % 2]).write_all(text(line).as_bytes()));
        is_done.store(true, Relaxed);
        written
    })?;
    drop(files);
    let expected: String = (0..LINES).map(text).collect();
    for mount in [&mount, &volume.mount()] {
        assert!(fs::read_to_string(mount.join("log"))? == expected);
    }
    Ok(())
}

#[test]
fn a_change_by_another_user_clears_setuid_and_setgid() -> Test {
    let volume = volume!();
    let mount = volume.mount_with(&["-o", "allow_other,suid"]);
    let path = mount.join("program");
    fs::write(&path, "data")?;
    for script in [
        "echo more >>$1/program",
        "truncate -s 1 $1/program",
        ": >$1/program",
        "fallocate -l 10 $1/program",
        "dd if=/dev/zero of=$1/program bs=4096 count=1 oflag=direct conv=notrunc",
    ] {
        chmod(&path, 0o6777);
        fs::write(&path, "root keeps them")?;
        assert_eq!(path.metadata()?.mode() & 0o7777, 0o6777);
        assert!(nobody_may(script, &mount), "{script}");
        assert_eq!(path.metadata()?.mode() & 0o7777, 0o777, "{script}");
    }
    assert_eq!(volume.mount().join("program").metadata()?.mode() & 0o7777, 0o777);
    Ok(())
}

#[test]
fn an_unlinked_file_lives_until_its_last_close() -> Test {
    let volume = volume!();
    let (mount, other) = (volume.mount_with(&["--relaxed-consistency", "false"]), volume.mount());
    let free_inodes = || statvfs(mount.path()).unwrap().f_ffree;
    let at_first = free_inodes();
    for remover in [&mount, &other] {
        let (file, mut read) = (open(mount.join("file")), [0; 6]);
        file.write_all_at(b"abc", 0)?;
        fs::remove_file(remover.join("file"))?;
        file.write_all_at(b"defghi", 3)?;
        file.set_len(6).and_then(|()| file.sync_all()).and_then(|()| file.read_exact_at(&mut read, 0))?;
        fsetxattr(&file, "user.a", b"value", XattrFlags::empty())?;
        assert_eq!((&read, file.metadata()?.nlink()), (b"abcdef", 0));
        assert_eq!(fgetxattr(&file, "user.a", &mut read), Ok(5));
        assert_eq!(fs::read(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file)))?, b"abcdef");
        assert_eq!(fs::read_dir(mount.path())?.count(), 0);
    }
    eventually("the files are gone", || free_inodes() == at_first);
    Ok(())
}

#[test]
fn a_listing_has_each_lasting_entry_once_while_others_go() -> Test {
    let volume = volume!();
    // With small messages, few entries make many parts.
    let (mount, other) = (volume.mount_with(&["--msize", "16384"]), volume.mount());
    let name = |number: usize| format!("{number:0100}");
    (0..900).try_for_each(|number| File::create(other.join(name(number))).map(drop))?;

    let mut listed = Vec::new();
    thread::scope(|scope| -> Test {
        scope.spawn(|| (0..900).step_by(3).for_each(|number| fs::remove_file(other.join(name(number))).unwrap()));
        for entry in fs::read_dir(mount.path())? {
            let number: usize = entry?.file_name().to_string_lossy().parse()?;
            if number % 3 == 1 {
                fs::remove_file(mount.join(name(number)))?;
            }
            listed.extend((!number.is_multiple_of(3)).then_some(number));
        }
        Ok(())
    })?;
    listed.sort();
    assert!(listed.into_iter().eq((0..900).filter(|number| number % 3 != 0)));
    assert_eq!([&mount, &other].map(|mount| fs::read_dir(mount.path()).unwrap().count()), [300; 2]);
    Ok(())
}
