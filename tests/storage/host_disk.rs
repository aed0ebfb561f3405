//! The filesystem under the volume fills up, or dies and forgets whatever was not synced.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Command;

use rustix::process::geteuid;
use zf_harness::{Errno, Server, Site, skip};

use crate::kit::{
    DISK_LEN, Disk, History, MIB, Model, Mount, Op, Rng, Setup, eventually, for_each_seed, run, test_command,
};

/// What removing the neighbour must give back for writes to resume.
const NEIGHBOUR_LEN: usize = 100 * MIB;

impl Disk {
    /// Has another file grow by up to `len`, stopping at the disk's last byte.
    fn grow_neighbour(&self, len: usize) {
        let mut file = File::options().append(true).create(true).open(self.dir.join("neighbour")).unwrap();
        let chunk = vec![1; MIB];
        if let Err(error) = (0..len / MIB).try_for_each(|_| file.write_all(&chunk)) {
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
            while file.write_all(&chunk[..512]).is_ok() {}
        }
    }

    fn remove_neighbour(&self) {
        fs::remove_file(self.dir.join("neighbour")).unwrap();
    }
}

/// Appends until the server refuses, which it must do with ENOSPC and without effect.
fn write_until_full(mount: &mut Mount, model: &mut Model, rng: &mut Rng) {
    for offset in (0..DISK_LEN).step_by(MIB) {
        let write = Op::write("bulk", offset, rng.noise(MIB));
        match mount.apply(&write) {
            Ok(()) => model.apply(&write).unwrap(),
            Err(errno) => return assert!(errno == Errno::NOSPC && offset > 0, "{errno} at offset {offset}"),
        }
    }
    panic!("the disk took more than its size");
}

fn start_with(site: &Site, model: &Model) -> (Server, Mount) {
    let server = site.start();
    let mut mount = Mount::new(&server);
    mount.assert_holds(model);
    mount.apply(&Op::Fsync).unwrap();
    (server, mount)
}

fn a_full_disk_loses_nothing(site: &Site, disk: &Disk) {
    let (mut model, mut rng) = (Model::default(), Rng(0));
    site.start().stop();
    disk.grow_neighbour(NEIGHBOUR_LEN);
    let (server, mut mount) = start_with(site, &model);
    mount.run(&mut model, ["bulk", "first", "second", "third"].map(|path| Op::Create(path.into())));
    write_until_full(&mut mount, &mut model, &mut rng);
    // The restarts below read everything, so most of it goes.
    mount.assert_holds(&model);
    mount.run(
        &mut model,
        [Op::Unlink("first".into()), Op::Truncate { target: "bulk".into(), size: 5 << 20 }, Op::Fsync],
    );
    server.kill();

    let (server, mut mount) = start_with(site, &model);
    mount.run(&mut model, [Op::Unlink("third".into())]);
    server.stop();
    for end in [Server::kill, Server::stop, Server::kill] {
        let (server, _) = start_with(site, &model);
        disk.grow_neighbour(DISK_LEN);
        end(server);
        disk.grow_neighbour(DISK_LEN);
    }

    let (server, mut mount) = start_with(site, &model);
    let write = Op::write("second", 0, rng.noise(MIB));
    assert_eq!(mount.apply(&write), Err(Errno::NOSPC));
    disk.remove_neighbour();
    eventually(|| mount.apply(&write));
    model.apply(&write).unwrap();

    // The server has had no time to notice that the disk is full again.
    disk.grow_neighbour(DISK_LEN);
    server.stop();
    start_with(site, &model);
}

/// Runs `test`, which is the one called `name`, on a tmpfs: as root, or else again in a user namespace.
fn on_tmpfs(name: &str, test: impl FnOnce(&Site, &Disk)) {
    if !geteuid().is_root() {
        let unshare = || {
            let mut command = Command::new("unshare");
            command.arg("-Urm").env_remove("CI");
            command
        };
        let test = test_command(name);
        return match run(unshare().arg("true")) {
            Ok(()) => assert!(unshare().arg(test.get_program()).args(test.get_args()).status().unwrap().success()),
            Err(reason) => skip(reason),
        };
    }
    let site = Setup::ROOMY.site();
    Disk::tmpfs(site.data_dir()).inspect(|disk| test(&site, disk));
}

#[test]
fn a_full_tmpfs_loses_nothing() {
    on_tmpfs("host_disk::a_full_tmpfs_loses_nothing", a_full_disk_loses_nothing);
}

#[test]
fn a_disk_that_is_full_of_sparse_segments_is_repacked() {
    on_tmpfs("host_disk::a_disk_that_is_full_of_sparse_segments_is_repacked", |site, _| {
        let (mut model, mut rng) = (Model::default(), Rng(0));
        let (server, mut mount) = start_with(site, &model);
        mount.run(&mut model, ["bulk", "more"].map(|path| Op::Create(path.into())));
        write_until_full(&mut mount, &mut model, &mut rng);
        // Every segment keeps an eighth, so none can go until that has been written elsewhere.
        let punch = |offset| Op::Zero { target: "bulk".into(), offset, len: 896 << 10, keep_size: true };
        mount.run(&mut model, (0..DISK_LEN as u64).step_by(MIB).map(punch));
        for offset in (0..40 * MIB).step_by(MIB) {
            let write = Op::write("more", offset, rng.noise(MIB));
            eventually(|| mount.apply(&write));
            model.apply(&write).unwrap();
        }
        server.stop();
        start_with(site, &model);
    });
}

#[test]
fn a_full_ext4_loses_nothing() {
    let site = Setup::ROOMY.site();
    let Some(disk) = Disk::ext4(site.data_dir()) else { return };
    a_full_disk_loses_nothing(&site, &disk);
}

/// Nothing but the server has synced the volume's header, its directories, its index or its segments.
#[test]
fn ext4_forgets_what_was_not_synced() {
    for_each_seed(1, |rng| {
        let (site, mut history) = (Setup::ROOMY.site(), History::new(Setup::ROOMY));
        let Some(mut disk) = Disk::ext4(site.data_dir()) else { return };
        for (setup, count) in [(Setup::ROOMY, 0), (Setup::ROOMY, 80), (Setup::TINY, 150), (Setup::ROOMY, 40)] {
            setup.apply_to(&site);
            let server = site.start();
            let mut mount = history.resume_after_crash(&server);
            history.work(&mut mount, rng, count);
            disk.cut_power();
            drop(server);
            disk.remount();
        }
        let server = site.start();
        let mut mount = history.resume_after_crash(&server);
        history.work(&mut mount, rng, 40);
        server.stop();
        disk.cut_power();
        disk.remount();
        history.resume_after_stop(&site.start());
    });
}

#[test]
fn a_dead_disk_ends_the_server_without_a_false_fsync() {
    let (site, mut model) = (Setup::ROOMY.site(), Model::default());
    let Some(mut disk) = Disk::ext4(site.data_dir()) else { return };
    let (mut server, mut mount) = start_with(&site, &model);
    mount.run(&mut model, [Op::Create("kept".into()), Op::write("kept", 0, Rng(0).noise(5000)), Op::Fsync]);
    mount.apply(&Op::Create("lost".into())).unwrap();

    disk.cut_power();
    assert_eq!(mount.apply(&Op::Fsync), Err(Errno::NOTCONN));
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.log().contains("cannot be made durable"));
    disk.remount();
    start_with(&site, &model);
}
