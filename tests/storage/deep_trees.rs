//! Bursts that make the B+trees several levels deep and then empty them, and the sweeps that large removals leave.

use zf_harness::{Server, Site};

use crate::kit::{History, Model, Mount, Op, Rng, Setup, Target, for_each_seed};

/// Several times what one record may remove, so that the rest is swept in the background.
const EXTENTS: usize = 3700;
/// Each extent is followed by a hole.
const STRIDE: usize = 700;

/// Kills the server once everything is durable, and checks what the next one has.
fn crash(site: &Site, server: Server, mut mount: Mount, model: &mut Model) -> (Server, Mount) {
    mount.apply(&Op::Fsync).unwrap();
    server.kill();
    model.disconnect();
    let server = site.start();
    let mut mount = Mount::new(&server);
    mount.assert_holds(model);
    (server, mount)
}

/// Makes a file of many extents, in random order.
fn fragmented(rng: &mut Rng, path: &str) -> Vec<Op> {
    let mut slots: Vec<usize> = (0..EXTENTS).collect();
    rng.shuffle(&mut slots);
    let writes = slots.into_iter().map(|slot| Op::write(path, slot * STRIDE, rng.noise(STRIDE - 100)));
    [Op::Create(path.into())].into_iter().chain(writes).collect()
}

#[test]
fn a_directory_grows_deep_and_is_emptied() {
    for_each_seed(1, |rng| {
        let (site, mut model) = (Setup::ROOMY.site(), Model::default());
        let server = site.start();
        let mut mount = Mount::new(&server);
        let mut paths: Vec<String> = (0..2000).map(|_| format!("dir/{:x}", rng.word())).collect();
        mount.run(&mut model, [Op::Mkdir("dir".into())]);
        mount.run(&mut model, paths.iter().cloned().map(Op::Create));
        // The directory still does not fit, but not every single change makes a checkpoint.
        Setup { memory_gb: 0.004, ..Setup::TINY }.apply_to(&site);
        let (server, mut mount) = crash(&site, server, mount, &mut model);

        // Removing in order of name frees whole leaves of one tree and thins out all those of the other.
        paths.sort();
        mount.run(&mut model, paths.drain(..1600).map(Op::Unlink));
        rng.shuffle(&mut paths);
        for path in &mut paths[..200] {
            let to = format!("dir/{:x}", rng.word());
            mount.run(&mut model, [Op::Rename { from: std::mem::replace(path, to.clone()), to }]);
        }
        let (server, mut mount) = crash(&site, server, mount, &mut model);

        mount.run(&mut model, paths.into_iter().map(Op::Unlink));
        mount.run(&mut model, [Op::Create("dir/again".into())]);
        mount.assert_holds(&model);
        mount.run(&mut model, [Op::Unlink("dir/again".into()), Op::Rmdir("dir".into())]);
        crash(&site, server, mount, &mut model);
    });
}

#[test]
fn thousands_of_extents_go_at_once() {
    for_each_seed(1, |rng| {
        let (site, mut model) = (Setup::ROOMY.site(), Model::default());
        let server = site.start();
        let mut mount = Mount::new(&server);
        mount.run(&mut model, fragmented(rng, "file"));
        Setup::TINY.apply_to(&site);
        let (server, mut mount) = crash(&site, server, mount, &mut model);

        let (target, part) = (Target::from("file"), (1200 * STRIDE) as u64);
        let removals = [
            Op::Zero { target: target.clone(), offset: part + 333, len: part, keep_size: true },
            Op::write("file", 55, rng.text(part as usize)),
            Op::Truncate { target: target.clone(), size: 2 * part + 9999 },
            // What a sweep has yet to remove must not come back when the file grows.
            Op::Truncate { target, size: 5 * part },
        ];
        for op in removals {
            mount.run(&mut model, [op]);
            mount.assert_holds(&model);
        }
        crash(&site, server, mount, &mut model);
    });
}

/// A sweep goes one record at a time, and with little memory each step waits for pages and checkpoints. So a server
/// that ends right after the request leaves most of the sweep to its successor.
#[test]
fn a_restart_interrupts_sweeps() {
    for_each_seed(1, |rng| {
        let (site, mut history) = (Setup::ROOMY.site(), History::new(Setup::ROOMY));
        let mut server = site.start();
        let mut mount = history.resume_after_crash(&server);
        for op in ["punched", "truncated", "unlinked"].into_iter().flat_map(|path| fragmented(rng, path)) {
            assert!(history.send(&mut mount, op));
        }
        Setup::TINY.apply_to(&site);
        assert!(history.send(&mut mount, Op::Fsync));
        server.stop();
        server = site.start();
        mount = history.resume_after_stop(&server);

        let len = ((EXTENTS - 10) * STRIDE) as u64;
        for (removal, is_clean) in [
            (Op::Zero { target: "punched".into(), offset: 1000, len, keep_size: true }, false),
            (Op::Truncate { target: "truncated".into(), size: 1000 }, true),
            (Op::Unlink("unlinked".into()), false),
        ] {
            assert!(history.send(&mut mount, removal) && history.send(&mut mount, Op::Fsync));
            if is_clean {
                server.stop()
            } else {
                server.kill()
            }
            server = site.start();
            mount = if is_clean { history.resume_after_stop(&server) } else { history.resume_after_crash(&server) };
        }
        for path in ["punched", "truncated"] {
            assert!(history.send(&mut mount, Op::write(path, len as usize / 2, rng.noise(5000))));
        }
        assert!(history.send(&mut mount, Op::Fsync));
        server.kill();
        history.resume_after_crash(&site.start());
    });
}

#[test]
fn an_inode_with_many_xattrs_is_destroyed() {
    let (site, mut model, mut rng) = (Setup::TINY.site(), Model::default(), Rng(0));
    let server = site.start();
    let mut mount = Mount::new(&server);
    for (path, create) in [("file", Op::Create as fn(String) -> Op), ("dir", Op::Mkdir)] {
        mount.run(&mut model, [create(path.into())]);
        mount.run(&mut model, (0..300).map(|_| Op::set_xattr(path, &format!("user.{}", rng.word()), rng.noise(20))));
    }
    let (server, mut mount) = crash(&site, server, mount, &mut model);
    mount.run(&mut model, [Op::Hold("file".into()), Op::Unlink("file".into()), Op::Rmdir("dir".into())]);
    mount.assert_holds(&model);
    mount.run(&mut model, [Op::Release(0)]);
    crash(&site, server, mount, &mut model);
}
