//! `zerofs-fast import`, from a directory and from a server.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::fs::{AtFlags, CWD, Mode, OFlags, Timespec, Timestamps, XattrFlags};
use tempfile::TempDir;
use zf_client::{Access, Changes, Client, Identity, Kind, OpenOptions, Options, SetTime, Time, XattrMode};
use zf_harness::{Server, Signal};

use crate::support::{BINARY, Test, eventually, noise, start};
use crate::valve::Valve;

const MIB: usize = 1 << 20;
const STAGING: &str = ".zerofs-fast-import";

fn spawn(source: impl AsRef<OsStr>, targets: &str, flags: &[&str]) -> Child {
    let mut command = Command::new(BINARY);
    command.arg("import").arg(source).arg(targets).args(flags);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// All that it printed, as an error if it failed.
fn finish(import: Child) -> Result<String, String> {
    let output = import.wait_with_output().unwrap();
    assert!(output.status.code().is_some(), "{output:?}");
    let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

fn import(source: impl AsRef<OsStr>, server: &Server, flags: &[&str]) -> Result<String, String> {
    finish(spawn(source, server.address(), flags))
}

#[track_caller]
fn assert_says(text: String, words: &[&str]) {
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} is not all in:\n{text}");
}

fn connect(server: &Server) -> Client {
    Client::connect_with(server.address(), Options { identity: Identity::new(0, 0), ..Options::default() }).unwrap()
}

fn names(client: &Client, dir: &str) -> Vec<String> {
    let mut names: Vec<_> =
        client.read_dir(dir).unwrap().iter().map(|entry| entry.name().display().to_string()).collect();
    names.sort();
    names
}

/// All that an import keeps of each entry below `top`, and the top itself.
fn describe(client: &Client, top: &str) -> Test<BTreeMap<PathBuf, String>> {
    let (mut described, mut ahead) = (BTreeMap::new(), vec![PathBuf::from(top)]);
    while let Some(path) = ahead.pop() {
        let (node, found) = client.resolve(&path, false)?;
        let holds = match found.kind() {
            Kind::RegularFile => crc32c::crc32c(&client.read(&path)?).to_string(),
            Kind::Symlink => format!("{:?}", client.read_link(&path)?),
            Kind::Directory => {
                ahead.extend(client.read_dir(&path)?.iter().map(|entry| path.join(entry.name())));
                String::new()
            }
            _ => found.rdev.to_string(),
        };
        let xattrs = node.xattr_names().wait()?.into_iter().filter(|name| name != "trusted.zerofs-fast.import");
        let xattrs: BTreeMap<_, _> = xattrs.map(|name| (name.clone(), node.xattr(&name).wait().unwrap())).collect();
        let attributes = (found.mode, found.uid, found.gid, found.nlink, found.atime, found.mtime);
        described.insert(path.strip_prefix(top)?.into(), format!("{attributes:?} {holds} {xattrs:?}"));
    }
    Ok(described)
}

fn directory_with(files: &[(&str, &[u8])]) -> Test<TempDir> {
    let dir = TempDir::new()?;
    files.iter().try_for_each(|(name, data)| fs::write(dir.path().join(name), data))?;
    Ok(dir)
}

#[test]
fn everything_about_a_servers_tree_is_kept_and_a_second_run_copies_nothing() -> Test {
    let ((_site, server), (_other_site, destination)) = (start(), start());
    let (source, copy) = (connect(&server), connect(&destination));
    source.create_dir_all("/top/dir/empty", 0o755)?;
    source.write("/top/dir/large", noise(1, MIB + 5))?;
    source.write(OsStr::from_bytes(b"/top/\xff\n"), "")?;
    source.create("/top/sparse")?.node().write_at(2 * MIB as u64 + 1, b"end")?;
    source.symlink("nowhere", "/top/symlink")?;
    let (top, _) = source.resolve("/top", true)?;
    for (name, mode, rdev) in
        [("char", 0o020600, 0x103), ("block", 0o060600, 0x801), ("fifo", 0o010600, 0), ("socket", 0o140600, 0)]
    {
        top.mknod(name.as_ref(), mode, rdev).wait()?;
    }
    for name in ["dir/large", "symlink", "fifo"] {
        source.hard_link(format!("/top/{name}"), format!("/top/{name}-again"))?;
    }
    for (n, path) in (0..).zip(describe(&source, "/top")?.into_keys()) {
        let (node, found) = source.resolve(Path::new("/top").join(path), false)?;
        let time = |sec| Some(SetTime::To(Time { sec, nsec: 999_999_000 + u64::from(n) }));
        let permissions = (found.kind() != Kind::Symlink).then_some(0o7000 + 0o21 * n);
        node.change(&Changes {
            permissions,
            uid: Some(n),
            gid: Some(n + 50),
            size: None,
            atime: time(7),
            mtime: time(-9),
        })
        .wait()?;
        node.set_xattr("security.label".as_ref(), &[n as u8, 0], XattrMode::Either).wait()?;
    }

    let flags = ["--from", "top", "--to", "/a/b"];
    assert_says(import(server.address(), &destination, &flags).unwrap(), &["Directories: 3", "11 copied"]);
    assert_eq!(describe(&copy, "/a/b")?, describe(&source, "/top")?);
    assert!(copy.metadata("/a/b/sparse")?.blocks <= 8);
    assert_says(import(server.address(), &destination, &flags).unwrap(), &["0 copied, 0 updated, 11 unchanged; 0 B"]);

    let (dir, _) = source.resolve("/top/dir", true)?;
    dir.remove_xattr("security.label".as_ref()).wait()?;
    dir.set_xattr("user.new".as_ref(), b"", XattrMode::Either).wait()?;
    source.resolve("/top/char", false)?.0.remove_xattr("security.label".as_ref()).wait()?;
    assert_says(import(server.address(), &destination, &flags).unwrap(), &["1 copied"]);
    assert_eq!(describe(&copy, "/a/b")?, describe(&source, "/top")?);
    Ok(())
}

#[test]
fn a_local_tree_keeps_its_times_holes_and_links() -> Test {
    let ((_site, server), source) = (start(), directory_with(&[("file", b"data")])?);
    let path = |name| source.path().join(name);
    fs::set_permissions(path("file"), fs::Permissions::from_mode(0o4751))?;
    fs::hard_link(path("file"), path("again"))?;
    symlink("file", path("symlink"))?;
    let sparse = fs::File::create(path("sparse"))?;
    sparse.write_all_at(&[&[0; 3 * 4096][..], b"middle"].concat(), 1 << 39)?;
    sparse.set_len(1 << 40)?;
    let (time, kept) = (Timespec { tv_sec: 1, tv_nsec: 23 }, Time { sec: 1, nsec: 23 });
    for name in ["file", "symlink", "."] {
        let times = Timestamps { last_access: time, last_modification: time };
        rustix::fs::utimensat(CWD, path(name), &times, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    import(source.path(), &server, &[]).unwrap();

    let client = connect(&server);
    assert_eq!(names(&client, "/"), ["again", "file", "sparse", "symlink"]);
    for name in ["file", "symlink", "."] {
        let (copy, original) = (client.symlink_metadata(name)?, fs::symlink_metadata(path(name))?);
        assert_eq!(
            (copy.mode, copy.uid, copy.atime, copy.mtime),
            (original.mode(), original.uid(), kept, kept),
            "{name}"
        );
    }
    assert_eq!(client.metadata("again")?.ino, client.metadata("symlink")?.ino);
    let (sparse, mut middle) = (client.open("sparse")?, [0; 6]);
    sparse.node().read_at((1 << 39) + 3 * 4096, &mut middle)?;
    assert_eq!((&middle, sparse.metadata()?.size, sparse.metadata()?.blocks), (b"middle", 1 << 40, 8));
    Ok(())
}

#[test]
fn a_tree_deeper_than_any_path_and_a_directory_of_many_pages_are_copied() -> Test {
    let ((_site, server), (_other_site, second), source) = (start(), start(), TempDir::new()?);
    let (name, open) = ("d".repeat(255), OFlags::DIRECTORY | OFlags::CLOEXEC);
    let mut dir = rustix::fs::open(source.path(), open, Mode::empty())?;
    for _ in 0..40 {
        rustix::fs::mkdirat(&dir, &name, Mode::RWXU)?;
        dir = rustix::fs::openat(&dir, &name, open, Mode::empty())?;
    }
    for n in 0..700 {
        rustix::fs::openat(&dir, format!("{n:0255}"), OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR)?;
    }
    assert_says(import(source.path(), &server, &[]).unwrap(), &["Directories: 41", "700 copied"]);
    assert_says(import(server.address(), &second, &[]).unwrap(), &["Directories: 41", "700 copied"]);
    Ok(())
}

#[test]
fn a_second_run_follows_what_has_changed() -> Test {
    let files = ["same", "edited", "chmod", "linked", "now-dir", "removed"].map(|name| (name, &b"old"[..]));
    let ((_site, server), source) = (start(), directory_with(&files)?);
    let path = |name| source.path().join(name);
    fs::hard_link(path("linked"), path("split"))?;
    import(source.path(), &server, &[]).unwrap();
    let client = connect(&server);
    let before = ["same", "chmod"].map(|name| client.metadata(name).unwrap().ino);

    // Only its ctime tells of this edit.
    let old = fs::metadata(path("edited"))?;
    eventually("the clock has moved on", || {
        fs::write(path("edited"), "new").unwrap();
        fs::metadata(path("edited")).unwrap().modified().unwrap() != old.modified().unwrap()
    });
    fs::File::open(path("edited"))?.set_modified(old.modified()?)?;
    fs::set_permissions(path("chmod"), fs::Permissions::from_mode(0o500))?;
    ["split", "now-dir", "removed"].into_iter().try_for_each(|name| fs::remove_file(path(name)))?;
    fs::write(path("split"), "old")?;
    fs::create_dir(path("now-dir"))?;
    import(source.path(), &server, &[]).unwrap();

    assert_eq!(["same", "chmod"].map(|name| client.metadata(name).unwrap().ino), before);
    assert!(client.read("edited")? == b"new" && client.metadata("removed").is_err());
    assert_eq!((client.metadata("chmod")?.permissions(), client.metadata("split")?.nlink), (0o500, 1));
    assert!(client.metadata("now-dir")?.is_dir());
    Ok(())
}

#[test]
fn what_others_wrote_is_kept_and_reported() -> Test {
    let files = ["theirs\x1b[2J", "edited", "directory", "fine"].map(|name| (name, &b"source"[..]));
    let ((_site, server), source) = (start(), directory_with(&files)?);
    let client = connect(&server);
    client.write("theirs\x1b[2J", "theirs")?;
    client.create_dir("directory", 0o755)?;
    let text = import(source.path(), &server, &[]).unwrap_err();
    assert_says(text, &[r#""./theirs\u{1b}[2J": not copied"#, r#""./directory": not copied"#, "2 copied", "above: 2"]);

    let mtime = Some(SetTime::To(client.metadata("edited")?.mtime));
    client.write("edited", "theirs")?;
    client.change("edited", &Changes { mtime, ..Changes::default() })?;
    assert_says(import(source.path(), &server, &["--compare"]).unwrap_err(), &[r#""./edited": not copied"#]);
    fs::write(source.path().join("edited"), "a newer source")?;
    assert_says(import(source.path(), &server, &[]).unwrap_err(), &[r#""./edited": not copied"#]);
    let another = directory_with(&[("fine", b"another source")])?;
    assert_says(import(another.path(), &server, &[]).unwrap_err(), &[r#""./fine": not copied"#]);

    for (name, data) in [("theirs\x1b[2J", "theirs"), ("edited", "theirs"), ("fine", "source")] {
        assert_eq!(client.read(name)?, data.as_bytes());
    }
    Ok(())
}

#[test]
fn what_the_source_has_lost_is_removed_unless_somebody_has_touched_it() -> Test {
    let files = ["db", "db-wal", "edited", "chmod", "moved"].map(|name| (name, &b"old"[..]));
    let ((_site, server), source) = (start(), directory_with(&files)?);
    let (path, client) = (|name| source.path().join(name), connect(&server));
    ["gone/deep", "shared", "merged", "emptied"].into_iter().try_for_each(|name| fs::create_dir_all(path(name)))?;
    for name in ["gone/deep/link", "shared/link", "merged/link", "emptied/link"] {
        fs::hard_link(path("db"), path(name))?;
    }
    client.create_dir("merged", 0o755)?;
    import(source.path(), &server, &[]).unwrap();
    ["edited", "theirs", "shared/theirs"].into_iter().try_for_each(|name| client.write(name, "new"))?;
    client.change("chmod", &Changes { permissions: Some(0o501), ..Changes::default() })?;
    client.rename("moved", "renamed")?;
    for name in ["db-wal", "edited", "chmod", "moved", "emptied/link"] {
        fs::remove_file(path(name))?;
    }
    ["gone", "shared", "merged"].into_iter().try_for_each(|name| fs::remove_dir_all(path(name)))?;

    let text = import(source.path(), &server, &[]).unwrap_err();
    assert_says(text, &[r#""./edited": the source no"#, r#""./chmod": the source no"#, "Removed: 7", "above: 2"]);
    assert_eq!(names(&client, "/"), ["chmod", "db", "edited", "emptied", "merged", "renamed", "shared", "theirs"]);
    assert_eq!((names(&client, "shared"), client.metadata("db")?.nlink), (vec!["theirs".into()], 1));
    Ok(())
}

#[test]
fn nothing_is_removed_for_what_may_be_an_empty_mount_point() -> Test {
    let ((_site, server), source) = (start(), TempDir::new()?);
    let (path, client) = (|name| source.path().join(name), connect(&server));
    fs::create_dir_all(path("top/below"))?;
    fs::write(path("top/below/file"), "data")?;
    import(path("top"), &server, &[]).unwrap();
    for (dir, away, words) in [("top/below", "one", r#""./below": it is empty"#), ("top", "two", r#"".": it is empty"#)]
    {
        fs::rename(path(dir), path(away)).and_then(|()| fs::create_dir(path(dir)))?;
        assert_says(import(path("top"), &server, &[]).unwrap_err(), &[words]);
        assert_eq!(client.read("below/file")?, b"data");
    }
    Ok(())
}

/// A store through `mmap` leaves the same state: two sides that differ, with all times as they were.
#[test]
fn a_file_that_was_copied_just_after_a_change_is_compared_by_the_next_run() -> Test {
    let ((_site, server), source) = (start(), directory_with(&[("file", b"one")])?);
    import(source.path(), &server, &[]).unwrap();
    let client = connect(&server);
    let mtime = Some(SetTime::To(client.metadata("file")?.mtime));
    client.write("file", "two")?;
    client.change("file", &Changes { mtime, ..Changes::default() })?;
    assert_says(import(source.path(), &server, &[]).unwrap_err(), &[r#""./file": not copied"#]);
    Ok(())
}

#[test]
fn the_summary_claims_only_what_was_done() -> Test {
    let ((_site, server), source) = (start(), directory_with(&[("file", b"data")])?);
    for (flags, words) in
        [(&[][..], "Read back: 1"), (&[], "Read back: 0"), (&["--no-verify", "--to", "b"], "Read back: 0")]
    {
        assert_says(import(source.path(), &server, flags).unwrap(), &["Synced", words]);
    }
    connect(&server).write("file", "theirs")?;
    let text = import(source.path(), &server, &[]).unwrap_err();
    assert!(text.contains("Incomplete") && !text.contains("Synced"), "{text}");
    Ok(())
}

#[test]
fn a_new_destination_is_private_until_it_is_done() -> Test {
    let ((_site, server), source) = (start(), directory_with(&[("large", &noise(5, 2 * MIB))])?);
    fs::set_permissions(source.path(), fs::Permissions::from_mode(0o751))?;
    let (valve, client) = (Valve::new(), connect(&server));
    let modes = || ["/a", "/a/b"].map(|path| client.metadata(path).unwrap().permissions());
    valve.allow(server.address(), MIB);
    let held = spawn(source.path(), &valve.address, &["--to", "/a/b"]);
    valve.until_shut();
    let meanwhile = modes();
    valve.allow(server.address(), usize::MAX);
    finish(held).unwrap();
    assert_eq!((meanwhile, modes()), ([0o755, 0o700], [0o755, 0o751]));
    Ok(())
}

#[test]
fn an_acl_is_reported_by_every_run() -> Test {
    let ((_site, server), source) = (start(), directory_with(&[("file", b"data")])?);
    let entries = [(1u16, u32::MAX), (2, 1234), (4, u32::MAX), (0x10, u32::MAX), (0x20, u32::MAX)];
    let entries = entries.map(|(tag, id)| [&tag.to_le_bytes()[..], &[4, 0], &id.to_le_bytes()].concat()).concat();
    let acl = [&2u32.to_le_bytes()[..], &entries].concat();
    match rustix::fs::setxattr(source.path().join("file"), "system.posix_acl_access", &acl, XattrFlags::empty()) {
        Err(rustix::io::Errno::OPNOTSUPP) => {
            eprintln!("the temporary directory has no ACLs");
            return Ok(());
        }
        set => set?,
    }
    for outcome in ["1 copied", "1 unchanged"] {
        assert_says(import(source.path(), &server, &[]).unwrap_err(), &["\"./file\": its ACL", outcome]);
    }
    Ok(())
}

#[test]
fn bad_ends_are_refused_before_anything_is_made() -> Test {
    let (site, server) = start();
    let client = connect(&server);
    client.create_dir("/dir", 0o755)?;
    client.symlink("dir", "/alias")?;
    for (source, flags, words) in [
        (site.socket(), &[][..], "inside the source"),
        (site.socket(), &["--from", "/dir", "--to", "/alias/new/er"], "inside the source"),
        (site.socket(), &["--from", "/missing", "--to", "/new"], "source directory \"/missing\": No such file"),
        ("mistyped".into(), &["--to", "/new"], "source directory \"mistyped\": No such file"),
        (site.config_file(), &[], "Not a directory"),
    ] {
        assert_says(import(source, &server, flags).unwrap_err(), &[words]);
    }
    assert_eq!((names(&client, "/"), names(&client, "/dir").len()), (vec!["alias".into(), "dir".into()], 0));
    import(site.socket(), &server, &["--from", "/dir", "--to", "/beside"]).unwrap();
    Ok(())
}

/// An import that is held after its first MiB.
fn held_import(source: &TempDir, server: &Server, flags: &[&str]) -> (Child, Valve) {
    let valve = Valve::new();
    valve.allow(server.address(), MIB);
    let import = spawn(source.path(), &valve.address, flags);
    valve.until_shut();
    until_part_holds(server, MIB / 2);
    (import, valve)
}

fn until_part_holds(server: &Server, len: usize) {
    let client = connect(server);
    let holds = || client.read_dir(STAGING).unwrap().iter().any(|part| part.metadata.size >= len as u64);
    eventually("the copy has grown", holds);
}

#[test]
fn a_killed_import_leaves_no_half_file_and_resumes_with_its_links() -> Test {
    let ((_site, server), source) = (start(), directory_with(&[("first", b"linked")])?);
    let (path, data) = (|name| source.path().join(name), noise(2, 3 * MIB));
    import(source.path(), &server, &[]).unwrap();
    fs::write(path("large"), &data)?;
    let (mut held, valve) = held_import(&source, &server, &[]);
    assert_says(import(source.path(), &server, &[]).unwrap_err(), &["another import"]);
    held.kill().and(held.wait())?;
    valve.allow(server.address(), usize::MAX);
    let client = connect(&server);
    assert_eq!(names(&client, "/"), [STAGING, "first"]);

    fs::hard_link(path("first"), path("second"))?;
    fs::hard_link(path("large"), path("large-again"))?;
    import(source.path(), &server, &[]).unwrap();
    assert_eq!(names(&client, "/"), ["first", "large", "large-again", "second"]);
    assert!(client.read("large")? == data);
    for (one, other) in [("first", "second"), ("large", "large-again")] {
        assert_eq!(client.metadata(one)?.ino, client.metadata(other)?.ino);
    }
    Ok(())
}

#[test]
fn writes_that_a_crash_has_lost_do_not_pass_for_a_file() -> Test {
    let ((site, server), data) = (start(), noise(3, 4 * MIB));
    let source = directory_with(&[("large", &data)])?;
    let (held, valve) = held_import(&source, &server, &["--no-verify"]);
    // Going back to this copy of the volume loses writes that have been answered.
    let earlier = site.path().join("earlier");
    connect(&server).sync()?;
    server.signal(Signal::STOP);
    assert!(Command::new("cp").arg("-a").arg(site.data_dir()).arg(&earlier).status()?.success());
    server.signal(Signal::CONT);
    valve.allow(server.address(), 2 * MIB);
    valve.until_shut();
    until_part_holds(&server, 5 * MIB / 2);
    server.kill();
    fs::remove_dir_all(site.data_dir()).and_then(|()| fs::rename(earlier, site.data_dir()))?;
    let server = site.start();
    valve.allow(server.address(), usize::MAX);

    assert_says(finish(held).unwrap_err(), &["the same command resumes it", "crashed"]);
    let client = connect(&server);
    assert!(client.metadata("large").is_err());
    import(source.path(), &server, &[]).unwrap();
    assert!(client.read("large")? == data);
    Ok(())
}

#[test]
fn a_file_that_changes_on_either_side_while_it_is_copied_gets_no_name() -> Test {
    let ((_site, server), source) = (start(), directory_with(&[("large", &noise(4, 6 * MIB))])?);
    let client = connect(&server);
    let change_source = || fs::File::options().write(true).open(source.path().join("large"))?.set_len(5 * MIB as u64);
    let damage_copy = || {
        let part = Path::new(STAGING).join(names(&client, STAGING).pop().unwrap());
        let options = OpenOptions { access: Access::Write, ..OpenOptions::default() };
        Ok(client.open_with(part, options)?.node().write_at(9, b"damage")?)
    };
    let cases: [(&dyn Fn() -> std::io::Result<()>, _); 2] =
        [(&change_source, "changed during the import"), (&damage_copy, "did not read back with the same contents")];
    for (interfere, words) in cases {
        let (held, valve) = held_import(&source, &server, &[]);
        interfere()?;
        valve.allow(server.address(), usize::MAX);
        assert_says(finish(held).unwrap_err(), &["\"./large\"", words]);
        assert!(names(&client, "/").is_empty());
    }
    Ok(())
}
