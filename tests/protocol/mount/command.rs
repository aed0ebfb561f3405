//! Flags, and how a mount begins and ends.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::mount::{UnmountFlags, unmount};
use zf_harness::{Errno, Mounted, Signal};

use super::{Volume, chmod, errno, nobody_may, open, shell};
use crate::support::{BINARY, Test, eventually, noise};

fn has_options(mount: &Mounted, wanted: &[&str]) -> bool {
    let entry = mount.entry().unwrap();
    wanted.iter().all(|option| entry.split([' ', ',']).any(|word| word == *option))
}

#[track_caller]
fn umount(mount: &mut Mounted) {
    eventually("it is not busy", || unmount(mount.path(), UnmountFlags::empty()).is_ok());
    assert!(mount.wait().success());
}

#[test]
fn read_only_and_aname_narrow_the_mount() -> Test {
    let volume = volume!();
    let whole = volume.mount();
    assert!(has_options(&whole, &["fuse.zerofs-fast", "rw", "nosuid", "nodev"]));
    fs::create_dir_all(whole.join("a/b"))?;
    fs::write(whole.join("a/b/file"), "old")?;

    for flags in [&["--read-only", "--aname", "/a/b"][..], &["-o", "ro,aname=a/b"]] {
        let part = volume.mount_with(flags);
        assert_eq!(fs::read(part.join("file"))?, b"old");
        assert_eq!(fs::read_dir(part.path())?.count(), 1);
        assert_eq!(errno(fs::write(part.join("file"), "new")), Some(Errno::ROFS));
        assert_eq!(errno(fs::create_dir(part.join("dir"))), Some(Errno::ROFS));
    }
    fs::write(volume.mount_with(&["--aname", "/a"]).join("new"), "new")?;
    assert_eq!(fs::read(whole.join("a/new"))?, b"new");
    Ok(())
}

#[test]
fn access_says_who_may_use_the_mount() -> Test {
    let volume = volume!();
    let all = volume.mount_with(&["--access", "all"]);
    for (name, mode) in [("public", 0o644), ("private", 0o600)] {
        fs::write(all.join(name), name)?;
        chmod(all.join(name), mode);
    }
    assert!(nobody_may("cat $1/public", &all) && !nobody_may("cat $1/private", &all));
    assert!(nobody_may("cat $1/public", &volume.mount_with(&["-o", "allow_other"])));
    for flags in [&[][..], &["--access", "owner"], &["--access", "root"]] {
        let mount = volume.mount_with(flags);
        // What root has just used is in the kernel's caches.
        assert_eq!(fs::read(mount.join("public"))?, b"public");
        assert!(!nobody_may("cat $1/public", &mount) && !nobody_may("ls $1", &mount), "{flags:?}");
    }
    Ok(())
}

#[test]
fn any_message_size_and_channel_carries_large_files() -> Test {
    let volume = volume!();
    let data = noise(1, (2 << 20) + 77);
    for flags in [["--msize", "8192"], ["--msize", "100000"], ["--io-uring", "false"]] {
        let [writer, reader] = [(); 2].map(|()| volume.mount_with(&flags));
        fs::write(writer.join(flags[1]), &data)?;
        assert!(fs::read(reader.join(flags[1]))? == data, "{flags:?}");
    }
    Ok(())
}

#[test]
fn without_writeback_a_write_fails_by_itself() -> Test {
    let volume = volume!("[filesystem]\nmax_size_gb = 0.0001");
    for flag in ["--writeback", "--relaxed-consistency"] {
        let mount = volume.mount_with(&[flag, "false"]);
        let file = open(mount.join("file"));
        assert_eq!(errno(file.write_all_at(&noise(1, 120_000), 0)), Some(Errno::NOSPC));
        file.sync_all()?;
    }
    Ok(())
}

#[test]
fn the_background_serves_until_umount() -> Test {
    let volume = volume!();
    // A relative path must outlast the daemon's leaving its directory.
    let mut command = Command::new(BINARY);
    command.args(["mount", "unix:9p.sock"]).current_dir(volume.site.path());
    let mut mount = Mounted::try_start(&mut command, &["--background"]).unwrap();
    volume.server.stop();
    let _server = volume.site.start();
    fs::write(mount.join("file"), "data")?;
    umount(&mut mount);
    Ok(())
}

#[test]
fn under_the_helpers_name_it_takes_what_mount_passes() -> Test {
    let volume = volume!();
    let mut helper = Command::new(BINARY);
    helper.arg0("/sbin/mount.zerofs-fast").arg(volume.target());
    let options =
        "rw,noexec,suid,dev,_netdev,nofail,x-systemd.automount,access=all,msize=65536,relaxed_consistency=false";
    let mut mount = Mounted::try_start(&mut helper, &["-n", "-o", options]).unwrap();
    assert!(has_options(&mount, &["rw", "noexec", "allow_other"]));
    assert!(!has_options(&mount, &["nosuid"]) && !has_options(&mount, &["nodev"]));
    assert!(shell("echo data >$1/file; test $(cat $1/file) = data", &mount).status()?.success());
    umount(&mut mount);
    Ok(())
}

#[test]
fn bad_arguments_are_named_and_mount_nothing() -> Test {
    let volume = volume!();
    let target = volume.target();
    fs::write(volume.mount().join("file"), "")?;
    let absent = format!("unix:{}", volume.site.path().join("absent.sock").display());
    for (targets, flags, words) in [
        (&*target, &["--aname", "/missing"][..], "/missing: No such file"),
        (&target, &["--aname", "/file"], "/file: Not a directory"),
        (&target, &["--aname", "/missing", "--background"], "/missing: No such file"),
        (&target, &["--msize", "100"], "at least 8192"),
        (&target, &["--access", "some"], "some"),
        (&target, &["--writeback", "maybe"], "maybe"),
        (&target, &["-o", "ro,bogus"], "\"bogus\": there is no such option"),
        (&target, &["-o", "msize=large"], "msize=large"),
        (&target, &["-o", "aname"], "needs a path"),
        ("127.0.0.1:port", &[], "is not a target"),
        ("", &[], "is not a target"),
        (&absent, &[], "absent.sock"),
    ] {
        let log = Mounted::try_start(Command::new(BINARY).args(["mount", targets]), flags).err();
        assert!(log.as_ref().is_some_and(|log| log.contains(words)), "{targets} {flags:?}: {log:?}");
    }
    symlink("missing", volume.site.path().join("dangling"))?;
    for (name, words) in [("missing", "No such file"), ("dangling", "No such file"), ("config.toml", "Not a directory")]
    {
        let output = Command::new(BINARY).args(["mount", &target]).arg(volume.site.path().join(name)).output()?;
        let log = String::from_utf8(output.stderr)?;
        assert!(output.status.code() == Some(1) && log.contains(&format!("{name}: {words}")), "{log}");
    }
    Ok(())
}

#[test]
fn sigterm_serves_open_files_to_their_end_and_syncs() -> Test {
    let volume = volume!();
    let mut mount = volume.mount();
    let mut file = open(mount.join("file"));
    file.write_all(b"before, ")?;
    mount.signal(Signal::HUP);
    mount.signal(Signal::TERM);
    eventually("it is unmounted", || !mount.is_mounted());
    file.write_all(b"after")?;
    drop(file);
    assert!(mount.wait().success());

    volume.server.kill();
    let volume = Volume { server: volume.site.start(), ..volume };
    assert_eq!(fs::read(volume.mount().join("file"))?, b"before, after");
    Ok(())
}

#[test]
fn a_second_signal_does_not_wait_for_open_files() -> Test {
    let volume = volume!();
    let mut mount = volume.mount();
    let file = open(mount.join("file"));
    mount.signal(Signal::INT);
    eventually("it is unmounted", || !mount.is_mounted());
    mount.signal(Signal::INT);
    assert_eq!(mount.wait().code(), Some(1));
    assert!(file.sync_all().is_err());
    Ok(())
}

#[test]
fn a_user_may_run_what_it_cannot_read_and_use_what_it_has_inherited() -> Test {
    let volume = volume!();
    let mount = volume.mount_with(&["--access", "all"]);
    assert!(
        shell(r#"cd "$1"; install -m 711 /bin/true true; mkdir -m 700 private; mkdir private/open"#, &mount)
            .status()?
            .success()
    );
    assert!(nobody_may(r#""$1/true""#, &mount) && !nobody_may(r#"cat "$1/true""#, &mount));
    let inherit = r#"cd "$1/private/open"; setpriv --reuid 65534 --regid 65534 --clear-groups ls . >out"#;
    assert!(shell(inherit, &mount).status()?.success());
    assert!(!nobody_may(r#"ls "$1/private/open""#, &mount));
    Ok(())
}
