//! The admin gRPC service.

use std::time::Duration;

use tokio::runtime::Runtime;
use zf_harness::{Errno, ROOT};
use zf_rpc::messages::{Checkpoints, CreateDirectory, Created, Named, Stats, StreamStats};
use zf_rpc::{CallError, Client, Code, Target};
use zf_wire::{Request, Str};

use crate::kit::{KIB, Op, Setup};
use crate::support::{Medium, Running, Volume, until, within};

struct Admin(Client, Runtime);

fn code(error: CallError) -> Code {
    error.code().unwrap()
}

impl Admin {
    fn of(running: &Running) -> Self {
        let runtime = Runtime::new().unwrap();
        Self(runtime.block_on(Client::connect(&Target::Unix(running.node.site.rpc_socket()))).unwrap(), runtime)
    }

    fn create(&self, path: &str, mode: u32, uid: u32) -> Result<bool, Code> {
        let ask = CreateDirectory { path: path.into(), mode, uid, gid: uid + 1 };
        self.1.block_on(self.0.call::<Created>("CreateDirectory", ask)).map(|created| created.is_new).map_err(code)
    }

    fn remove(&self, path: &str) -> Result<(), Code> {
        self.1.block_on(self.0.call("RemoveDirectory", Named { name: path.into() })).map_err(code)
    }

    fn checkpoints(&self, method: &str, name: &str) -> Result<Checkpoints, Code> {
        self.1.block_on(self.0.call(method, Named { name: name.into() })).map_err(code)
    }
}

#[test]
fn directories_are_made_once_durably_and_for_their_owner() {
    let volume = Volume::on(Medium::directory());
    let mut running = volume.start(Setup::ROOMY);
    let admin = Admin::of(&running);
    running.mount.apply(&Op::Create("file".into())).unwrap();
    assert_eq!(admin.create("/volumes", 0o700, 0), Ok(true));
    assert_eq!(
        ["//volumes/a//b/", "volumes/a/b", "/"].map(|path| admin.create(path, 0o41750, 7)),
        [Ok(true), Ok(false), Ok(false)]
    );
    for path in ["file", "file/below"] {
        assert_eq!(admin.create(path, 0o777, 0), Err(Code::FailedPrecondition));
    }
    for path in ["volumes/../a", "./a", "/.zerofs_trash/a", &"x".repeat(256), &"a/".repeat(3000), "a\0b"] {
        assert_eq!(admin.create(path, 0o777, 0), Err(Code::InvalidArgument), "{path}");
    }
    assert_eq!(admin.create(&"a".repeat(1 << 20), 0o777, 0).map_err(drop), Err(()));

    let client = &mut running.kill().start();
    let mut facts = |path| {
        client
            .mount
            .client
            .walk(ROOT, path)
            .and_then(|fid| client.mount.client.stat(fid))
            .map(|it| (it.mode & 0o7777, it.uid, it.gid))
    };
    assert_eq!(
        ["volumes", "volumes/a", "volumes/a/b"].map(&mut facts),
        [Ok((0o700, 0, 1)), Ok((0o1750, 7, 8)), Ok((0o1750, 7, 8))]
    );
}

#[test]
fn a_tree_is_gone_at_once_and_its_space_follows_even_after_a_crash() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup::ROOMY);
    volume.add(&mut running, "kept", KIB);
    let (admin, client) = (Admin::of(&running), &mut running.mount.client);
    let mut dir = client.mkdir(ROOT, "tree", 0o500).unwrap();
    for depth in 0..40 {
        for number in 0..if depth % 20 == 0 { 600 } else { 2 } {
            let file = client.create(dir, &number.to_string(), 0).unwrap();
            client.write(file, 0, b"data").and_then(|()| client.clunk(file)).unwrap();
        }
        dir = client.mkdir(dir, "deeper", 0).unwrap();
    }
    running.mount.apply(&Op::Link { target: "kept".into(), path: "tree/link".into() }).unwrap();
    assert_eq!(admin.remove("kept"), Err(Code::FailedPrecondition));
    assert_eq!(["", "/", "tree/..", ".zerofs_trash"].map(|path| admin.remove(path)), [Err(Code::InvalidArgument); 4]);
    assert_eq!(["absent", "absent/below", "kept/below", "/tree/", "tree"].map(|path| admin.remove(path)), [Ok(()); 5]);

    let mut running = running.kill().start();
    assert_eq!(running.mount.client.walk(ROOT, "tree"), Err(Errno::NOENT));
    let trash = running.mount.client.walk(ROOT, ".zerofs_trash").unwrap();
    until("the trash is empty", || running.mount.client.list(trash).unwrap().is_empty());
    running.mount.apply(&Op::Rmdir(".zerofs_trash".into())).unwrap();
    running.mount.assert_holds(&volume.model);
}

#[test]
fn nobody_gets_a_tree_deleted_by_giving_it_the_name_of_the_trash() {
    for (mode, removal) in [(0o755, Ok(())), (0o777, Err(Code::Internal))] {
        let volume = Volume::on(Medium::directory());
        let mut running = volume.start(Setup::ROOMY);
        let admin = Admin::of(&running);
        assert_eq!(["victim/roots", "tree/below"].map(|path| admin.create(path, mode, 0)), [Ok(true); 2]);
        let mut user = zf_harness::Client::attach(running.server.address(), zf_wire::Dialect::Z, 1000);
        let mut rename = |dir, old_name: &str, new_name: &str| {
            let (fid, [old_name, new_name]) =
                (user.walk(ROOT, dir)?, [old_name, new_name].map(|name| Str(name.as_bytes())));
            user.call(Request::Renameat { old_dfid: fid, old_name, new_dfid: fid, new_name }).map(drop)
        };
        let client = &mut running.mount.client;
        let id = client.walk(ROOT, "victim/roots").and_then(|fid| client.stat(fid)).unwrap().qid.path.to_string();
        let name = if rename("victim", "roots", &id).is_ok() { &id } else { "roots" };
        rename("", "victim", ".zerofs_trash").unwrap();

        assert_eq!(admin.remove("tree"), removal);
        let trash = client.walk(ROOT, ".zerofs_trash").unwrap();
        until("only what was moved there is left", || client.list(trash).unwrap() == [name]);
        let mut running = running.stop().start();
        let is_gone = || running.mount.client.walk(ROOT, &format!(".zerofs_trash/{name}")).is_err();
        assert!(!within(Duration::from_millis(500), is_gone));
    }
}

#[test]
fn connections_that_never_call_lose_their_places() {
    let running = Volume::on(Medium::directory()).start(Setup::ROOMY);
    let connect = |_| std::os::unix::net::UnixStream::connect(running.node.site.rpc_socket()).unwrap();
    let _idle = Vec::from_iter((0..64).map(connect));
    running.node.site.ask(&["flush"]).unwrap();
}

#[test]
fn flush_makes_what_was_acknowledged_survive_a_crash() {
    let mut volume = Volume::new();
    let mut running = volume.start(Setup { ignore_fsync: true, ..Setup::ROOMY });
    volume.add(&mut running, "file", KIB);
    running.node.site.ask(&["flush"]).unwrap();
    running.kill();
    volume.assert_intact();
}

#[test]
fn checkpoints_and_statistics_are_told_as_zerofs_tells_them() {
    let mut volume = Volume::on(Medium::directory());
    let mut running = volume.start(Setup::ROOMY);
    let admin = Admin::of(&running);
    let created = admin.checkpoints("CreateCheckpoint", "then").unwrap();
    assert!(created.all[0].id.parse::<zf_store::SnapshotId>().is_ok() && created.all[0].created_at.is_some());
    assert_eq!(admin.checkpoints("GetCheckpointInfo", "then").as_ref(), Ok(&created));
    assert_eq!(admin.checkpoints("ListCheckpoints", ""), Ok(created));
    assert_eq!(admin.checkpoints("GetCheckpointInfo", "other"), Err(Code::NotFound));
    assert_eq!(admin.checkpoints("WatchFileAccess", ""), Err(Code::Unimplemented));

    volume.add(&mut running, "file", 3 * KIB);
    volume.run(
        &mut running,
        [Op::Mkdir("dir".into()), Op::Rename { from: "file".into(), to: "moved".into() }, Op::Rmdir("dir".into())],
    );
    assert_eq!(running.mount.apply(&Op::Create("moved".into())), Err(Errno::EXIST));
    running.mount.read(&"moved".into(), KIB as u64, 9999).unwrap();
    let mut stream = admin.1.block_on(admin.0.stream::<Stats>("StreamStats", StreamStats { interval_ms: 0 })).unwrap();
    let stats = admin.1.block_on(stream.message()).unwrap().unwrap();
    assert_eq!(
        [
            stats.files_created,
            stats.files_renamed,
            stats.files_deleted,
            stats.directories_created,
            stats.directories_deleted
        ],
        [1, 1, 0, 1, 1]
    );
    assert_eq!([stats.bytes_written, stats.bytes_read, stats.used_bytes, stats.used_inodes], [3072, 2048, 3072, 2]);
    assert!(admin.1.block_on(stream.message()).unwrap().is_some());
}
