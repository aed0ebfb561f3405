//! Finding a server, and the ways in which a client ends.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use rustix::process::{Pid, WaitOptions, waitpid};
use zf_client::{Client, Errno, Error, Lock, Options};
use zf_wire::{Data, Dialect, Reply, Request};

use super::proxy::{Verdict, pass};
use super::rig::{Rig, errno, open, options};
use crate::support::{Test, eventually, noise, start};

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn silent_and_absent_targets_hold_up_no_other() -> Test {
    let ((site, server), (black_hole, silent)) = (start(), listen());
    let absent = site.path().join("absent.sock").display().to_string();
    let client = Client::connect(&format!("{silent},{absent},{}", server.address()))?;
    assert!(client.root().keeps_order() && client.metadata("/")?.is_dir());

    // The second target is dialled while the first has yet to answer.
    let ((gate, gated), (second, second_address)) = (listen(), listen());
    let connecting = thread::spawn(|| Client::connect_multi([gated, second_address], brief()).map(drop));
    let (mut first, _) = gate.accept()?;
    let dialled = second.accept()?;
    first.set_nonblocking(true)?;
    assert_eq!(first.read_to_end(&mut Vec::new()).unwrap_err().kind(), ErrorKind::WouldBlock);
    drop((gate, second, first, dialled, black_hole));
    assert!(matches!(connecting.join().unwrap(), Err(Error::Unreachable(failures)) if failures.len() == 2));
    Ok(())
}

fn brief() -> Options {
    Options { connect_timeout: Some(Default::default()), ..options() }
}

#[test]
fn a_failure_to_connect_names_its_cause() -> Test {
    let ((site, server), (web_server, web)) = (start(), listen());
    let absent = site.path().join("absent.sock").display().to_string();
    thread::scope(|scope| {
        let serving = scope.spawn(|| {
            let (mut socket, _) = web_server.accept().unwrap();
            socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").map(|()| socket)
        });
        let complaint = Client::connect(&web).err().unwrap().to_string();
        assert!(complaint.contains(&format!("{web}: it does not speak 9P")), "{complaint}");
        serving.join().unwrap().unwrap();
    });
    assert!(Client::connect(&absent).err().unwrap().to_string().contains("absent.sock: No such file"));
    assert!(matches!(Client::connect_multi([""; 0], options()), Err(Error::BadTarget { .. })));
    let elsewhere = Options { aname: "/absent".into(), ..options() };
    assert_eq!(errno(Client::connect_with(server.address(), elsewhere).map(drop)), Errno::NOENT);
    Ok(())
}

#[test]
fn garbage_fails_one_call_or_costs_one_connection() -> Test {
    let rig = Rig::start(Dialect::F);
    let client = rig.client();
    let file = open(&client, "file");
    file.node().write_at(0, b"data")?;
    let read = || file.node().read_at(0, &mut [0; 4]);

    for reply in [Reply::Clunk {}, Reply::Read { data: Data(b"too much") }, Reply::Lerror { ecode: 0 }] {
        rig.proxy.judge(move |tag, request| match request {
            Request::Read { .. } => Verdict::reply(tag, reply),
            Request::Write { .. } => Verdict::reply(tag, Reply::Write { count: 1 }),
            _ => Verdict::Pass,
        });
        assert_eq!([errno(read()), errno(file.node().write_at(0, b"data"))], [Errno::IO; 2]);
    }
    for seed in 0..20 {
        let mut is_first = true;
        rig.proxy.judge(move |tag, request| {
            if !matches!(request, Request::Read { .. }) || !std::mem::take(&mut is_first) {
                return Verdict::Pass;
            }
            let len = [40, 3, u32::MAX][seed as usize % 3];
            Verdict::Answer([&len.to_le_bytes()[..], &noise(seed, 1), &tag.0.to_le_bytes(), &noise(seed, 33)].concat())
        });
        assert_eq!(read().map_err(|error| error.errno()), if seed % 3 == 0 { Err(Errno::IO) } else { Ok(4) });
    }
    rig.proxy.judge(pass);
    assert_eq!(client.read("file")?, b"data");
    Ok(())
}

#[test]
fn an_interrupted_call_leaves_the_client_usable_and_no_lock_behind() -> Test {
    let (rig, is_interrupted) = (Rig::start(Dialect::F), Arc::new(AtomicBool::new(false)));
    let flag = is_interrupted.clone();
    let client = rig.client_with(Options { is_interrupted: Some(Arc::new(move || flag.load(SeqCst))), ..options() });
    let (file, rival) = (open(&client, "file"), open(&rig.other_client(), "file"));
    rig.proxy.close();
    is_interrupted.store(true, SeqCst);
    assert!(matches!(client.create_dir("never", 0o755), Err(Error::Interrupted)));
    is_interrupted.store(false, SeqCst);
    rig.proxy.open();
    assert_eq!(errno(client.metadata("never")), Errno::NOENT);

    // The server grants the lock only after its caller has given up.
    let flag = is_interrupted.clone();
    rig.proxy.judge(move |_, request| {
        if matches!(request, Request::Lock { lock, .. } if lock.length == 1) && !flag.swap(true, SeqCst) {
            eventually("the caller has given up", || !flag.load(SeqCst));
        }
        Verdict::Pass
    });
    assert!(matches!(file.try_lock(0..=0, true), Err(Error::Interrupted)));
    is_interrupted.store(false, SeqCst);
    file.unlock(Lock::ALL_BYTES)?;
    file.node().metadata_after().wait()?;
    assert!(rival.try_lock(0..=0, true)?);

    rig.proxy.judge(pass);
    is_interrupted.store(true, SeqCst);
    assert!(matches!(file.lock(0..=0, true), Err(Error::Interrupted)));
    is_interrupted.store(false, SeqCst);
    Ok(())
}

#[test]
fn closing_fails_the_calls_that_wait_and_releases_the_locks() -> Test {
    let rig = Rig::start(Dialect::F);
    let (client, cut_off) = (rig.other_client(), rig.client());
    let (file, rival) = (open(&client, "file"), open(&rig.other_client(), "file"));
    assert!(file.try_lock(Lock::FLOCK, true)?);
    client.close();
    rival.lock(Lock::FLOCK, true)?;
    assert!(matches!(file.metadata(), Err(Error::Closed)) && matches!(client.read("file"), Err(Error::Closed)));

    rig.proxy.close();
    let call = cut_off.root().statfs();
    let waiting = thread::spawn(|| call.wait());
    cut_off.close();
    assert!(matches!(waiting.join().unwrap(), Err(Error::Closed)));
    Ok(())
}

#[test]
fn a_forked_child_is_refused_and_does_not_harm_its_parent() -> Test {
    let rig = Rig::start(Dialect::F);
    let client = rig.client();
    let file = open(&client, "file");
    assert!(file.try_lock(Lock::FLOCK, true)?);
    // SAFETY: the child takes no lock but the allocator's, which fork resets, and leaves without unwinding.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let is_refused = matches!(file.metadata(), Err(Error::Forked));
        drop(file);
        client.close();
        // SAFETY: it only ends the process.
        unsafe { libc::_exit((!is_refused).into()) };
    }
    let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty())?.unwrap();
    assert_eq!(status.exit_status(), Some(0));
    assert!(file.metadata().is_ok() && !open(&rig.other_client(), "file").try_lock(Lock::FLOCK, true)?);
    Ok(())
}
