// The tests for one release of the client, which the including module names `library`.

use std::path::Path;
use std::sync::Arc;

use library::{Client, ConnectOptions, FileType, NodeKind, OpenOptions, ZeroFsError};
use tokio::task::JoinSet;
use zf_harness::{Errno, Server, Site};

use crate::support::{Test, noise, restart, start};

/// The Unix socket, which unlike the TCP port is the same after a restart.
fn socket(site: &Site) -> String {
    format!("unix:{}", site.socket().display())
}

async fn connect(target: &str, uid: u32, aname: &str) -> Result<Arc<Client>, ZeroFsError> {
    let options = ConnectOptions { uid: Some(uid), gid: Some(uid), aname: aname.into(), ..ConnectOptions::default() };
    Client::connect_with(target, options).await
}

fn errno<T>(result: Result<T, ZeroFsError>) -> Option<Errno> {
    result.err().map(|error| Errno::from_raw_os_error(error.to_errno()))
}

#[tokio::test]
async fn files_directories_and_links_work_over_both_transports() -> Test {
    let (site, server) = start();
    let (tcp, unix) = (connect(server.address(), 0, "").await?, connect(&socket(&site), 0, "").await?);
    for (seed, writer, reader) in [(1, &tcp, &unix), (2, &unix, &tcp)] {
        writer.create_dir_all("/project/src/deep", 0o755).await?;
        let large = noise(seed, (12 << 20) + 17);
        writer.write("/project/large", &large).await?;
        assert!(reader.read("/project/large").await? == large);
        assert!(reader.read_range("/project/large", 999_999, 3 << 20).await? == large[999_999..][..3 << 20]);
        writer.write("/project/large", b"short").await?;
        writer.append("/project/large", b" again").await?;
        assert_eq!(reader.read("/project/large").await?, "short again");

        assert_eq!(writer.hard_link("/project/large", "/project/src/hard").await?.nlink, 2);
        writer.symlink("../hard", "/project/src/deep/soft").await?;
        writer.rename("/project/src", "/project/lib").await?;
        assert_eq!(reader.read_link("/project/lib/deep/soft").await?, Path::new("../hard"));
        assert_eq!(reader.canonicalize("/project/lib/deep/soft").await?, Path::new("/project/lib/hard"));
        assert_eq!(reader.metadata("/project/lib/deep/soft").await?.size, 11);
        assert_eq!(writer.mknod("/project/fifo", NodeKind::Fifo, 0o600).await?.file_type, FileType::Fifo);
        assert_eq!(errno(reader.read("/project/src/hard").await), Some(Errno::NOENT));
        assert_eq!(errno(writer.remove_dir("/project").await), Some(Errno::NOTEMPTY));
        assert_eq!(errno(writer.create_dir("/project", 0o755).await), Some(Errno::EXIST));

        let mut writes = JoinSet::new();
        for len in 0..200 {
            let writer = writer.clone();
            writes.spawn(async move { writer.write(format!("/project/lib/deep/{len}"), &noise(seed, len)).await });
        }
        writes.join_all().await.into_iter().collect::<Result<(), _>>()?;
        let files: Vec<_> =
            reader.read_dir("/project/lib/deep").await?.into_iter().filter(|e| e.name != "soft").collect();
        assert_eq!(files.len(), 200);
        assert!(files.iter().all(|entry| entry.name == entry.metadata.size.to_string()));

        writer.remove_dir_all("/project").await?;
        writer.sync().await?;
        assert!(reader.read_dir("/").await?.is_empty());
    }
    assert_eq!(tcp.statfs().await?.max_name_len, 255);
    Ok(())
}

#[tokio::test]
async fn users_and_attach_roots_are_kept_apart() -> Test {
    let (_site, server) = start();
    let root = connect(server.address(), 0, "").await?;
    root.write("/secret", b"outside").await?;
    root.create_dir("/home", 0o755).await?;
    root.chown("/home", Some(1000), Some(1000)).await?;
    assert!(connect(server.address(), 0, "/missing").await.is_err());

    let (alice, bob) =
        (connect(server.address(), 1000, "/home").await?, connect(server.address(), 2000, "home").await?);
    alice.write("/diary", b"dear diary").await?;
    assert_eq!(root.stat("/home/diary").await.map(|diary| (diary.uid, diary.gid))?, (1000, 1000));
    assert_eq!(bob.read("/diary").await?, "dear diary");
    alice.chmod("/diary", 0o600).await?;
    assert_eq!(errno(bob.read("/diary").await), Some(Errno::ACCESS));
    assert_eq!(errno(bob.remove_file("/diary").await), Some(Errno::ACCESS));
    assert_eq!(errno(bob.chmod("/diary", 0o666).await), Some(Errno::PERM));

    alice.symlink("../../secret", "/escape").await?;
    assert_eq!(errno(alice.metadata("/escape").await), Some(Errno::NOENT));
    Ok(())
}

#[tokio::test]
async fn handles_outlive_a_clean_restart_without_any_error() -> Test {
    let (site, server) = start();
    connect(&socket(&site), 0, "").await?.create_dir("/volume", 0o777).await?;
    let client = connect(&socket(&site), 1000, "/volume").await?;
    let options = OpenOptions::read_write().create(true).truncate(true).mode(0o400);
    let (named, unlinked) = (client.open("/named", options).await?, client.open("/unlinked", options).await?);
    let (dir, ino) = (client.open_dir("/").await?, named.metadata().await?.ino);
    client.remove_file("/unlinked").await?;
    for file in [&named, &unlinked] {
        file.write_at(0, b"before").await?;
    }

    let _server = restart(&site, server, Server::stop);
    for file in [&named, &unlinked] {
        file.sync_all().await?;
        file.write_at(6, b" and after").await?;
        assert_eq!(file.read_at(0, 99).await?, "before and after");
    }
    assert_eq!(dir.next_batch(None).await?.iter().map(|entry| entry.ino).collect::<Vec<_>>(), [ino]);
    Ok(client.sync().await?)
}

#[tokio::test]
async fn after_a_crash_fsync_fails_exactly_where_writes_may_be_lost() -> Test {
    let (site, server) = start();
    let client = connect(&socket(&site), 0, "").await?;
    let (synced, unsynced) = (client.create("/synced").await?, client.create("/unsynced").await?);
    synced.write_at(0, b"safe").await?;
    client.sync().await?;
    unsynced.write_at(0, b"at risk").await?;

    let _server = restart(&site, server, Server::kill);
    synced.sync_all().await?;
    assert_eq!(client.read("/synced").await?, "safe");
    assert_eq!(errno(unsynced.sync_all().await), Some(Errno::STALE));
    assert_eq!(errno(client.sync().await), Some(Errno::STALE));
    unsynced.write_at(0, b"written again").await?;
    unsynced.sync_all().await?;
    assert_eq!(client.read("/unsynced").await?, "written again");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn calls_in_flight_during_a_restart_take_effect_once() -> Test {
    let (site, server) = start();
    let client = connect(&socket(&site), 0, "").await?;
    let mut workers = JoinSet::new();
    for worker in 0..4 {
        let client = client.clone();
        // Each step fails if it, or the one before, runs twice or not at all.
        workers.spawn(async move {
            let (made, moved) = (format!("/made {worker}"), format!("/moved {worker}"));
            while !client.exists("/stop").await? {
                client.open(&made, OpenOptions::write_only().create_new(true)).await?.write_at(0, b"data").await?;
                client.rename(&made, &moved).await?;
                assert_eq!(client.read(&moved).await?, "data");
                client.remove_file(&moved).await?;
            }
            Ok::<(), ZeroFsError>(())
        });
    }
    let mut server = server;
    for _ in 0..2 {
        while client.read_dir("/").await?.is_empty() && !workers.is_empty() {
            workers.try_join_next().transpose()?.transpose()?;
        }
        server = restart(&site, server, Server::stop);
    }
    client.create_dir("/stop", 0o755).await?;
    workers.join_all().await.into_iter().collect::<Result<(), _>>()?;
    assert_eq!(client.read_dir("/").await?.len(), 1);
    Ok(client.sync().await?)
}
