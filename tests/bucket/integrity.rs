//! Objects are damaged, swapped, lost or read by a stranger.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use bytes::Bytes;
use zf_harness::{Errno, PASSWORD};

use crate::kit::{KIB, MIB, Mount, Op, Setup, files_below};
use crate::support::{Running, Volume, until};

const FILE_LEN: usize = 256 * KIB;

on_every_bucket!(
    damage_to_indexed_segments_fails_only_their_files,
    damage_to_an_unindexed_segment_that_was_durable_refuses_the_start,
    a_reader_that_follows_an_appender_sees_a_prefix,
    nothing_is_in_clear_in_the_bucket_or_the_cache,
);

fn assert_reads(volume: &Volume, failing: &[&str], intact: &[&str]) {
    let mut running = volume.start(Setup::ROOMY);
    // Twice, because a failure must not leave anything in a cache.
    for &path in failing.iter().chain(failing) {
        assert_eq!(running.mount.read(&path.into(), 0, FILE_LEN).map(drop), Err(Errno::IO), "{path}");
    }
    for &path in intact {
        let expected = volume.model.contents(&path.into()).read(0, FILE_LEN);
        assert!(running.mount.read(&path.into(), 0, FILE_LEN) == Ok(expected), "{path} is not intact");
    }
    running.stop();
}

fn damage_to_indexed_segments_fails_only_their_files(mut volume: Volume) {
    volume.store(&["flipped", "swapped", "other half", "short", "lost", "intact"], FILE_LEN);
    let [flipped, one, other, short, lost, _] = &volume.segments_over(FILE_LEN)[..] else { panic!("not one each") };
    let medium = &volume.medium;
    let originals = [flipped, one, other, short, lost].map(|name| (name, medium.get(name)));
    medium.flip(flipped, FILE_LEN / 2);
    // The two have the same layout, so each frame's place holds a valid frame of the other.
    medium.put(one, originals[2].1.clone());
    medium.put(other, originals[1].1.clone());
    medium.put(short, medium.get(short)[..FILE_LEN / 2].into());
    medium.remove(lost);
    assert_reads(&volume, &["flipped", "swapped", "other half", "short", "lost"], &["intact"]);
    originals.into_iter().for_each(|(name, body)| medium.put(name, body));
    volume.assert_intact();
}

fn damage_to_an_unindexed_segment_that_was_durable_refuses_the_start(mut volume: Volume) {
    let mut running = volume.start(Setup::ROOMY);
    ["a", "b", "c", "d"].iter().for_each(|path| volume.add(&mut running, path, FILE_LEN));
    let node = running.kill();
    let (segments, medium) = (volume.segments_over(FILE_LEN), &volume.medium);
    let (name, whole) = (&segments[1], medium.get(&segments[1]));
    let assert_refused = || {
        let before = volume.segments();
        // A seal that the first attempt leaves must not make the damage look like the end of the log.
        (0..2).for_each(|_| drop(node.assert_refused(&[name])));
        assert_eq!(volume.segments(), before, "the log was changed");
    };
    // This is in the first record's metadata.
    medium.flip(name, 40);
    assert_refused();
    for body in [medium.get(&segments[2]), whole[..FILE_LEN / 2].into(), whole[..20].into()] {
        medium.put(name, body);
        assert_refused();
    }
    medium.remove(name);
    assert_refused();
    assert!(!medium.list("log").contains_key(name), "the name must stay free for the backup");

    // Damage to file data alone costs no more than it would once indexed.
    medium.put(name, whole);
    medium.flip(name, FILE_LEN / 2);
    assert_reads(&volume, &["b"], &["a", "c", "d"]);
    medium.flip(name, FILE_LEN / 2);
    volume.assert_intact();
}

#[test]
fn a_lost_or_rolled_back_index_refuses_the_start() {
    let mut volume = Volume::new();
    volume.store(&["a"], FILE_LEN);
    let index = |volume: &Volume| -> Vec<_> {
        volume.medium.list("index").into_keys().map(|name| (volume.medium.get(&name), name)).collect()
    };
    let old = index(&volume);
    volume.store(&["b"], FILE_LEN);
    volume.store(&["c"], FILE_LEN);
    let right = index(&volume);
    let replace_index = |objects: Vec<(Vec<u8>, String)>| {
        volume.medium.list("index").keys().for_each(|name| volume.medium.remove(name));
        objects.into_iter().for_each(|(body, name)| volume.medium.put(&name, body));
    };
    for wrong in [old, Vec::new()] {
        replace_index(wrong);
        // Each attempt raises the epoch, which must not come to look right.
        (0..3).for_each(|_| drop(volume.node(Setup::ROOMY).assert_refused(&["index", "older than the log"])));
    }
    replace_index(right);
    volume.assert_intact();
}

fn a_reader_that_follows_an_appender_sees_a_prefix(mut volume: Volume) {
    let mut running = volume.start(Setup { memory_gb: 0.01, ..Setup::ROOMY });
    let mut reader = Mount::new(&running.server);
    running.mount.apply(&Op::Create("log".into())).unwrap();
    let (whole, acknowledged, mut synced) = (volume.rng.noise(6000 * KIB), AtomicUsize::new(0), 0);

    thread::scope(|scope| {
        scope.spawn(|| {
            let mut seen = 0;
            loop {
                let least = acknowledged.load(Ordering::SeqCst);
                let bytes = match reader.read(&"log".into(), seen as u64, whole.len()) {
                    Err(Errno::NOTCONN) => return,
                    result => result.unwrap(),
                };
                assert!(whole[seen..].starts_with(&bytes), "wrong data after offset {seen}");
                seen += bytes.len();
                assert!(seen >= least, "a read missed an acknowledged write");
            }
        });
        let mut end = 0;
        while end < whole.len() {
            let start = end;
            end = whole.len().min(start + volume.rng.within(1..16 * KIB));
            running.mount.apply(&Op::write("log", start, whole.slice(start..end))).unwrap();
            acknowledged.store(end, Ordering::SeqCst);
            if volume.rng.one_in(100) {
                running.mount.apply(&Op::Fsync).unwrap();
                synced = end;
            }
        }
        running.kill();
    });
    let kept = volume.start(Setup::ROOMY).mount.read(&"log".into(), 0, whole.len()).unwrap();
    assert!(whole.starts_with(&kept) && kept.len() >= synced, "the crash left {} bytes of {synced}", kept.len());
}

fn nothing_is_in_clear_in_the_bucket_or_the_cache(mut volume: Volume) {
    const SECRET: &str = "Xq7-confidential";
    // Within noise the secret would also get through a compressor unchanged.
    let mut hidden = |len| Bytes::from([&volume.rng.noise(len), SECRET.as_bytes(), &volume.rng.noise(len)].concat());
    let (small, large) = (hidden(20), hidden(100 * KIB));
    let mut writer = volume.start(Setup::ROOMY);
    // Enough names that the directory has pages of its own.
    volume.run(&mut writer, (0..200).map(|number| Op::Create(format!("{SECRET}{number}"))));
    let ops = [
        Op::Create(SECRET.into()),
        Op::write(SECRET, 0, small.clone()),
        Op::write(SECRET, MIB, large.clone()),
        Op::set_xattr(SECRET, &format!("user.{SECRET}"), small),
        Op::Symlink { path: "link".into(), to: SECRET.into() },
        Op::Fsync,
    ];
    volume.run(&mut writer, ops);

    // One cache is filled by uploads, and the other by downloads.
    let cached = |running: Running| {
        let files = || files_below(&running.node.site.cache_dir()).into_iter().flat_map(fs::read);
        until("the data is cached", || files().map(|bytes| bytes.len()).sum::<usize>() > large.len());
        let node = running.stop();
        files_below(&node.site.cache_dir())
            .into_iter()
            .map(|path| (path.display().to_string(), fs::read(path).unwrap()))
            .collect::<Vec<_>>()
    };
    let mut searched = cached(writer);
    let mut reader = volume.start(Setup::ROOMY);
    reader.mount.assert_holds(&volume.model);
    searched.extend(cached(reader));
    searched.extend(volume.medium.list("").into_keys().map(|name| (name.clone(), volume.medium.get(&name))));
    for (name, bytes) in searched {
        assert!(!name.contains(SECRET));
        for clear in [SECRET.as_bytes(), PASSWORD.as_bytes(), &large[5000..5016]] {
            assert!(!bytes.windows(clear.len()).any(|window| window == clear), "{name} has {clear:?}");
        }
    }
}
