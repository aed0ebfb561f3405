//! Paths and data, while nothing goes wrong.

use std::ffi::OsStr;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;

use zf_client::{Access, Errno, Kind, OpenOptions, Options, RenameMode, XattrMode};
use zf_wire::{Dialect, Request};

use super::proxy::Verdict;
use super::rig::{Rig, contents, errno, open, options};
use crate::support::{Test, eventually, noise};

in_both_dialects!(
    paths_resolve_as_on_linux,
    the_smallest_messages_carry_long_paths_and_listings,
    threads_read_and_write_large_files_at_once,
    additions_work_or_are_refused,
    fids_do_not_leak,
);

fn paths_resolve_as_on_linux(rig: Rig) -> Test {
    rig.client().create_dir_all("/home/a/b/", 0o755)?;
    let client = rig.client_with(Options { aname: "/home".into(), ..options() });
    client.write("a/b/file", "data")?;
    let links = [("a/b", "rel"), ("/a/b/file", "a/abs"), ("loop", "loop"), ("a/new", "dangling"), ("a/abs/", "slash")];
    links.into_iter().try_for_each(|(target, link)| client.symlink(target, link))?;
    for path in ["rel/file", "a/abs", "rel/../b/./file", "//a//b/file", "../../a/b/file", "rel/../abs"] {
        assert_eq!(client.read(path)?, b"data", "{path}");
    }
    assert_eq!(client.symlink_metadata("rel")?.kind(), Kind::Symlink);
    assert!(client.symlink_metadata("rel/")?.is_dir());
    assert_eq!(client.read_link("rel/../abs")?.as_os_str(), "/a/b/file");
    assert_eq!(client.read_dir("rel")?[0].name(), "file");

    let (long_name, long_path) = ("n".repeat(256), "a/".repeat(2048));
    for (errno_meant, paths) in [
        (Errno::NOENT, &["", "dangling", "absent/file", "rel/absent"][..]),
        (Errno::NOTDIR, &["a/b/file/", "a/abs/", "a/b/file/x", "a/b/file/..", "slash"]),
        (Errno::LOOP, &["loop", "loop/x"]),
        (Errno::NAMETOOLONG, &[&long_name, &long_path]),
        (Errno::ISDIR, &["a", "rel/", "/"]),
    ] {
        paths.iter().for_each(|path| assert_eq!(errno(client.read(path)), errno_meant, "{path}"));
    }
    assert_eq!(errno(client.remove_file("a/b/file/")), Errno::NOTDIR);
    assert_eq!(errno(client.remove_file("rel/")), Errno::NOTDIR);
    assert_eq!(errno(client.remove_file("a/")), Errno::ISDIR);
    assert_eq!(errno(client.rename("a/b/file", "other/")), Errno::NOTDIR);
    assert_eq!(errno(client.symlink("a", "other/")), Errno::NOENT);
    assert_eq!(errno(client.hard_link("a/b/file", "a/")), Errno::EXIST);
    assert_eq!(errno(client.write("other/", "")), Errno::ISDIR);
    assert_eq!(errno(client.create_dir_all("a/abs", 0o755)), Errno::EXIST);

    client.write("dangling", "through")?;
    assert_eq!(client.read("a/new")?, b"through");
    client.create_dir("rel/c/", 0o755)?;
    client.rename("rel/c/", "d/")?;
    client.remove_dir("d/")?;

    let mut file =
        client.open_with("a/abs", OpenOptions { access: Access::ReadWrite, append: true, ..Default::default() })?;
    file.write_all(b" and more")?;
    file.seek(SeekFrom::End(-6))?;
    let mut end = String::new();
    file.read_to_string(&mut end)?;
    assert_eq!(end, "d more");
    Ok(())
}

fn the_smallest_messages_carry_long_paths_and_listings(rig: Rig) -> Test {
    let client = rig.client_with(Options { msize: 4096, ..options() });
    let (dir, data) = (vec!["d".repeat(255); 15].join("/"), noise(1, 50_000));
    let longest = format!("{dir}/{}", "f".repeat(255));
    client.create_dir_all(&dir, 0o755)?;
    client.write(&longest, &data)?;
    assert!(client.read(&longest)? == data);

    let deep = "e/".repeat(40);
    client.create_dir_all(&deep, 0o755)?;
    let names: Vec<String> = (1..=255).step_by(3).map(|len| "n".repeat(len)).collect();
    names.iter().try_for_each(|name| client.write(format!("{deep}{name}"), ""))?;
    let mut listed: Vec<_> = client.read_dir(&deep)?.iter().map(|entry| entry.name().display().to_string()).collect();
    listed.sort();
    assert_eq!(listed, names);
    Ok(())
}

/// Together they have more under way than the sockets and the server take, in both directions.
fn threads_read_and_write_large_files_at_once(rig: Rig) -> Test {
    let (client, data) = (rig.client(), noise(2, (5 << 20) + 7));
    client.write("shared", &data)?;
    thread::scope(|scope| {
        for number in 0..3 {
            let (client, data) = (&client, &data);
            scope.spawn(move || assert!(client.read("shared").unwrap() == *data));
            scope.spawn(move || {
                let file = open(client, &number.to_string());
                file.node().write_at(0, &data[number..]).unwrap();
                assert!(contents(&file).unwrap() == data[number..]);
            });
        }
    });
    let many: Vec<_> = (0..3000).map(|_| client.root().metadata()).collect();
    many.into_iter().rev().try_for_each(|metadata| metadata.wait().map(drop))?;
    assert_eq!(client.unanswered_len(), 0);
    Ok(())
}

fn additions_work_or_are_refused(rig: Rig) -> Test {
    let (client, name) = (rig.client(), OsStr::new("user.a"));
    let file = open(&client, "file");
    let node = file.node();
    node.write_at(1 << 20, b"data")?;
    file.set_len(2 << 20)?;
    client.write("other", "other")?;
    let (set, exchanged) = (
        node.set_xattr(name, b"value", XattrMode::Create).wait(),
        client.rename_with("file", "other", RenameMode::Exchange),
    );
    assert_eq!([errno(node.seek_data(2 << 20)), errno(node.seek_hole(2 << 20))], [Errno::NXIO; 2]);
    if rig.dialect == Dialect::Z {
        assert_eq!([errno(set), errno(exchanged)], [Errno::OPNOTSUPP; 2]);
        assert_eq!((node.seek_data(5)?, node.seek_hole(5)?), (5, 2 << 20));
        return Ok(());
    }
    set.and(exchanged)?;
    assert_eq!(client.read("file")?, b"other");
    assert_eq!(errno(client.rename_with("file", "other", RenameMode::NoReplace)), Errno::EXIST);
    assert_eq!((node.xattr(name).wait()?, node.xattr_names().wait()?), ("value".into(), vec![name.into()]));
    assert_eq!((node.seek_data(5)?, node.seek_hole(5)?, node.seek_hole(1 << 20)?), (1 << 20, 5, (1 << 20) + 4));
    Ok(())
}

fn fids_do_not_leak(rig: Rig) -> Test {
    let (client, highest) = (rig.client(), Arc::new(AtomicU32::new(0)));
    let (seen, free_inodes) = (highest.clone(), client.statfs()?.ffree);
    rig.proxy.judge(move |_, request| {
        if let Request::Walkgetattr { newfid, .. } = request {
            seen.fetch_max(newfid.0, SeqCst);
        }
        Verdict::Pass
    });
    for _ in 0..100 {
        let file = open(&client, "file");
        assert!(file.try_lock(0..=9, true)? && client.read("absent/file").is_err() && client.read("file/").is_err());
        drop(file.node().open(Access::Read));
        client.remove_file("file")?;
    }
    assert!(highest.load(SeqCst) < 50, "fids are not used again");
    eventually("the server has let go of every file", || client.statfs().unwrap().ffree == free_inodes);
    Ok(())
}
