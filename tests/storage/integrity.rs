//! Stored files are damaged, swapped, lost or read by a stranger.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use zf_harness::{Errno, PASSWORD, Server, Signal, Site};

use crate::kit::{KIB, MIB, Model, Mount, Op, Rng, Setup, files_below, segments};

/// Files are noise of this length, so the middle of the nth such stretch of a segment is data of its nth file.
const FILE_LEN: usize = 256 * KIB;
/// In the `volume` file and in a segment, the format version follows eight bytes of magic.
const VERSION_OFFSET: usize = 8;

/// A volume, and what it should hold.
struct Volume {
    site: Site,
    model: Model,
    rng: Rng,
}

impl Volume {
    fn new() -> Self {
        Self { site: Setup::ROOMY.site(), model: Model::default(), rng: Rng(0) }
    }

    /// One run of the server, which writes and syncs each file in turn. Returns its first segment.
    ///
    /// If it ends with a stop the files are in the index, and after a kill they are only in the log.
    fn run(&mut self, files: &[&str], end: fn(Server)) -> PathBuf {
        let server = self.site.start();
        let mut mount = Mount::new(&server);
        for &path in files {
            let write = Op::write(path, 0, self.rng.noise(FILE_LEN));
            mount.run(&mut self.model, [Op::Create(path.into()), write, Op::Fsync]);
        }
        end(server);
        segments(&self.site).into_iter().rfind(|path| name(path).ends_with("-000000000000")).unwrap()
    }

    fn assert_intact(&self) {
        Mount::new(&self.site.start()).assert_holds(&self.model);
    }

    fn assert_reads(&self, failing: &[&str], intact: &[&str]) {
        let server = self.site.start();
        let mut mount = Mount::new(&server);
        // Twice, because a failure must not leave anything in a cache.
        for &path in failing.iter().chain(failing) {
            assert_eq!(mount.read(&path.into(), 0, FILE_LEN).map(drop), Err(Errno::IO), "{path}");
        }
        for &path in intact {
            let expected = self.model.contents(&path.into()).read(0, FILE_LEN);
            assert!(mount.read(&path.into(), 0, FILE_LEN) == Ok(expected), "{path} is not intact");
        }
        server.stop();
    }

    /// The server refuses to start, says all of `words` and leaves the log alone, also when it is tried again.
    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        let log = || segments(&self.site).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect::<Vec<_>>();
        let before = log();
        for _ in 0..2 {
            let Err(message) = self.site.try_start(self.site.command()) else { panic!("the server started") };
            assert!(words.iter().all(|word| message.contains(word)), "not all of {words:?} are in: {message}");
        }
        assert!(log() == before, "the log was changed");
    }
}

fn name(path: &Path) -> &str {
    path.file_name().unwrap().to_str().unwrap()
}

/// Doing it again undoes it.
fn flip(path: &Path, offset: usize) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, offset as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 0x40], offset as u64).unwrap();
}

fn middle_of_file(nth: usize) -> usize {
    nth * FILE_LEN + FILE_LEN / 2
}

fn swap(one: &Path, other: &Path) {
    let aside = one.with_extension("aside");
    for (from, to) in [(one, &*aside), (other, one), (&aside, other)] {
        fs::rename(from, to).unwrap();
    }
}

#[test]
fn a_flipped_byte_in_an_indexed_frame_fails_only_its_file() {
    let mut volume = Volume::new();
    let segment = volume.run(&["a", "b", "c"], Server::stop);
    flip(&segment, middle_of_file(1));
    volume.assert_reads(&["b"], &["a", "c"]);
    flip(&segment, middle_of_file(1));
    volume.assert_intact();
}

#[test]
fn swapped_or_lost_indexed_segments_fail_only_their_files() {
    let mut volume = Volume::new();
    // The two have the same layout, so each frame's place holds a valid frame of the other.
    let [first, second, _] = ["a", "b", "c"].map(|path| volume.run(&[path], Server::stop));
    swap(&first, &second);
    volume.assert_reads(&["a", "b"], &["c"]);
    swap(&first, &second);
    fs::remove_file(first).unwrap();
    volume.assert_reads(&["a"], &["b", "c"]);
}

#[test]
fn damage_below_a_synced_position_refuses_start_up() {
    let mut volume = Volume::new();
    let segment = volume.run(&["a", "b", "c"], Server::kill);
    // The first record's header, its sealed metadata, and file data.
    for offset in [13, 40, middle_of_file(1)] {
        flip(&segment, offset);
        volume.assert_refused(&[name(&segment), "damaged"]);
        flip(&segment, offset);
    }
    volume.assert_intact();
}

#[test]
fn damage_in_the_last_batch_is_a_torn_tail() {
    let mut volume = Volume::new();
    let segment = volume.run(&["a", "b"], Server::kill);
    flip(&segment, middle_of_file(1));
    volume.model.apply(&Op::Unlink("b".into())).unwrap();
    volume.assert_intact();
    // The next run builds on the shorter log, so the tail must stay gone.
    volume.run(&["c"], Server::kill);
    volume.assert_intact();
}

#[test]
fn a_lost_or_shortened_unindexed_segment_refuses_start_up() {
    let mut volume = Volume::new();
    let server = volume.site.start();
    let writes = (0..10).map(|_| Op::write("bulk", 0, volume.rng.noise(4 * MIB)));
    let ops = [Op::Create("bulk".into())].into_iter().chain(writes).chain([Op::Fsync]);
    Mount::new(&server).run(&mut volume.model, ops);
    server.kill();

    let (used, aside) = (&segments(&volume.site)[..2], volume.site.path().join("aside"));
    for segment in used {
        fs::rename(segment, &aside).unwrap();
        volume.assert_refused(&[name(segment)]);
        fs::rename(&aside, segment).unwrap();
    }
    let whole = fs::read(&used[0]).unwrap();
    fs::write(&used[0], &whole[..10 * MIB]).unwrap();
    volume.assert_refused(&[name(&used[0]), "damaged"]);
    fs::write(&used[0], whole).unwrap();
    volume.assert_intact();
}

#[test]
fn a_lost_or_rolled_back_index_refuses_start_up() {
    let mut volume = Volume::new();
    let (index, old, lost) =
        (volume.site.data_dir().join("index"), volume.site.path().join("old"), volume.site.path().join("lost"));
    volume.run(&["a"], Server::stop);
    for file in files_below(&index) {
        let copy = old.join(file.strip_prefix(&index).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).and_then(|()| fs::copy(&file, &copy)).unwrap();
    }
    fs::create_dir(&lost).unwrap();
    // After a run that wrote nothing, the only trace of its epoch is segments that are still empty.
    for files in [&[][..], &["b"]] {
        volume.run(files, Server::stop);
        for wrong in [&old, &lost] {
            swap(&index, wrong);
            volume.assert_refused(&["index", "older than the log"]);
            swap(&index, wrong);
        }
    }
    volume.assert_intact();
}

#[test]
fn an_unknown_format_version_is_refused_by_name() {
    let mut volume = Volume::new();
    let segment = volume.run(&["a"], Server::kill);
    for path in [volume.site.data_dir().join("volume"), segment] {
        flip(&path, VERSION_OFFSET);
        let version = fs::read(&path).unwrap()[VERSION_OFFSET];
        volume.assert_refused(&[path.to_str().unwrap(), &format!("format version {version}")]);
        flip(&path, VERSION_OFFSET);
    }
    volume.assert_intact();
}

#[test]
fn nothing_is_stored_in_clear() {
    const SECRET: &str = "Xq7-confidential";
    let (site, mut model, mut rng) = (Setup::ROOMY.site(), Model::default(), Rng(0));
    // Within noise the secret would also get through a compressor unchanged.
    let mut hidden = |len| Bytes::from([&rng.noise(len), SECRET.as_bytes(), &rng.noise(len)].concat());
    let (small, large) = (hidden(20), hidden(100 * KIB));
    let server = site.start();
    let mut mount = Mount::new(&server);
    // Enough names that the directory has pages of its own.
    mount.run(&mut model, (0..200).map(|number| Op::Create(format!("{SECRET}{number}"))));
    let ops = [
        Op::Create(SECRET.into()),
        Op::write(SECRET, 0, small.clone()),
        Op::write(SECRET, MIB, large.clone()),
        Op::set_xattr(SECRET, &format!("user.{SECRET}"), small),
        Op::Symlink { path: "link".into(), to: SECRET.into() },
    ];
    mount.run(&mut model, ops);
    server.stop();
    // The next start gives back the space that segments have not used, which would be slow to search.
    let server = site.start();
    Mount::new(&server).assert_holds(&model);
    server.stop();

    let mut searched = 0;
    for path in files_below(&site.data_dir()) {
        assert!(!path.to_str().unwrap().contains(SECRET));
        let bytes = fs::read(&path).unwrap();
        if bytes != vec![0; bytes.len()] {
            searched += bytes.len();
            for clear in [SECRET.as_bytes(), PASSWORD.as_bytes(), &large[5000..5016]] {
                assert!(!bytes.windows(clear.len()).any(|window| window == clear), "{path:?} has {clear:?}");
            }
        }
    }
    assert!(searched > large.len());
}

fn newest_index_file(volume: &Volume, dir: &str) -> PathBuf {
    files_below(&volume.site.data_dir().join("index").join(dir)).into_iter().max().unwrap()
}

#[test]
fn any_damage_to_the_manifest_refuses_the_start() {
    let mut volume = Volume::new();
    volume.run(&["a"], Server::stop);
    volume.run(&["b"], Server::stop);
    let manifest = newest_index_file(&volume, "manifest");
    let len = manifest.metadata().unwrap().len() as usize;
    for offset in [0, len / 3, len / 2, len - 1] {
        flip(&manifest, offset);
        volume.assert_refused(&[name(&manifest), "damaged"]);
        flip(&manifest, offset);
    }
    volume.assert_intact();
}

#[test]
fn a_table_that_is_cut_short_refuses_the_start_instead_of_hanging_it() {
    let mut volume = Volume::new();
    volume.run(&["a"], Server::stop);
    let table = newest_index_file(&volume, "compacted");
    let whole = fs::read(&table).unwrap();
    fs::write(&table, &whole[..40]).unwrap();
    volume.assert_refused(&["index"]);
    fs::write(&table, whole).unwrap();
    volume.assert_intact();
}

#[test]
fn an_index_that_cannot_be_written_ends_the_server_and_loses_nothing() {
    let mut volume = Volume::new();
    let mut server = volume.site.start();
    let write = Op::write("a", 0, volume.rng.noise(FILE_LEN));
    Mount::new(&server).run(&mut volume.model, [Op::Create("a".into()), write]);

    let (tables, aside) = (volume.site.data_dir().join("index/compacted"), volume.site.path().join("aside"));
    fs::rename(&tables, &aside).and_then(|()| fs::write(&tables, "in the way")).unwrap();
    server.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(1));
    assert!(server.log().contains("the index failed"));

    fs::remove_file(&tables).and_then(|()| fs::rename(&aside, &tables)).unwrap();
    volume.assert_intact();
}
