//! The log on its way to the standby. A takeover shows what the standby really has.

use std::thread;
use std::time::Duration;

use zf_harness::ROOT;
use zf_wire::consts::open;

use crate::bucket::within;
use crate::kit::{KIB, MIB, Model, Mount, Op, Rng};
use crate::support::{Load, Pair, SUSPICION, Way, fsync_under, swaps_marker, until, until_undisturbed};

/// Of a Twrite on a Z connection, with its envelope.
const WRITE_HEADER_LEN: usize = 48;

#[test]
fn a_frozen_standby_costs_one_pause_and_deposes_nobody() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.freeze();
    pair.until_solo();
    let switches = pair.leader.logged("switching to Solo");
    load.until_progress();
    thread::sleep(SUSPICION);
    assert!(switches > 0 && pair.leader.logged("switching to Solo") == switches);

    pair.standby.thaw();
    pair.until_connected();
    assert_eq!((pair.standby.logged("waiting out the grace"), pair.leader.status().failovers), (0, 0));
    pair.kill_leader();
    pair.until_takeover();
    load.finish(&pair.leader);
}

#[test]
fn a_restarted_standby_catches_up_and_can_take_over() {
    let mut pair = Pair::start();
    let load = Load::start(&pair);
    pair.standby.kill();
    pair.rejoin();
    pair.kill_leader();
    pair.until_takeover();
    load.finish(&pair.leader);
}

#[test]
fn the_largest_writes_keep_the_pair_connected_and_survive() {
    let (mut pair, mut rng) = (Pair::start(), Rng(0));
    let mut client = pair.leader.client();
    let (fid, len) = (client.create(ROOT, "file", 0o644).unwrap(), client.msize as usize - WRITE_HEADER_LEN);
    let mut pieces = Vec::new();
    until_undisturbed(|| {
        pair.until_connected();
        let switches = pair.leader.logged("switching to Solo");
        let mut piece = || (0..len.div_ceil(MIB)).map(|_| rng.noise(MIB)).collect::<Vec<_>>().concat()[..len].to_vec();
        pieces = vec![piece(), piece(), piece()];
        (0..).zip(&pieces).for_each(|(index, piece)| client.write(fid, index * len as u64, piece).unwrap());
        pair.leader.logged("switching to Solo") == switches
    });
    pair.kill_leader();
    pair.until_takeover();

    let mut client = pair.leader.client();
    let fid = client.open(ROOT, "file", open::RDONLY).unwrap();
    for (index, piece) in (0..).zip(&pieces) {
        assert!(client.read(fid, index * len as u64, len as u32).unwrap() == *piece, "write {index} differs");
    }
}

#[test]
fn a_corrupted_or_broken_connection_never_reaches_the_volume() {
    let (mut pair, mut model, mut rng) = (Pair::start(), Model::default(), Rng(0));
    let (mut mount, token) = (pair.leader.mount(), pair.leader.token());
    mount.run(&mut model, [Op::Create("file".into())]);
    let mut offsets = (0..).step_by(256 * KIB);
    let mut append = |mount: &mut Mount| {
        mount.run(&mut model, [Op::write("file", offsets.next().unwrap(), rng.noise(256 * KIB))]);
    };
    pair.reset();
    append(&mut mount);
    pair.until_connected();
    pair.leader.proxy.corrupt();
    until("a bit is flipped", || {
        append(&mut mount);
        pair.leader.proxy.has_corrupted()
    });
    append(&mut mount);

    pair.kill_leader();
    pair.until_takeover();
    mount = pair.leader.mount();
    mount.assert_holds(&model);
    assert_eq!(fsync_under(&mut mount.client, token), Ok(()));
    pair.stop_and_fsck();
}

#[test]
fn nothing_shows_until_the_standby_has_it_or_the_marker_says_solo() {
    until_undisturbed(|| {
        let mut pair = Pair::start();
        let (mut writer, mut reader) = (pair.leader.client(), pair.leader.client());
        let swaps = pair.leader.node.hold(swaps_marker);
        if pair.leader.logged("switching to Solo") > 0 {
            return false;
        }
        let head = pair.leader.status().positions.head;
        pair.leader.proxy.stall(Way::Out);
        thread::scope(|scope| {
            let created = scope.spawn(|| writer.create(ROOT, "file", 0o644));
            pair.leader.until("has executed it", |status| status.positions.head > head);
            let found = scope.spawn(|| reader.walk(ROOT, "file"));
            let was_answered = within(Duration::from_millis(1500), || created.is_finished() || found.is_finished());
            swaps.release();
            assert!(!was_answered && created.join().unwrap().is_ok() && found.join().unwrap().is_ok());
        });
        true
    });
}
