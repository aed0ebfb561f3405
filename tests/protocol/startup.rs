//! The command line, and starting in surroundings that are wrong or restricted.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::{Resource, Rlimit, setrlimit};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use zf_harness::{PASSWORD, ROOT, Server, Signal, Site};

use crate::peer::Peer;
use crate::support::{BINARY, Test, noise, start};

fn command(site: &Site, args: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(args).current_dir(site.path());
    command
}

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o7777
}

fn edit_config(site: &Site, old: &str, new: &str) -> Test {
    let text = fs::read_to_string(site.config_file())?;
    assert!(text.contains(old));
    Ok(fs::write(site.config_file(), text.replace(old, new))?)
}

/// Checks that the server does not start, and says `reason`. Returns all that it said.
#[track_caller]
fn assert_refuses(site: &Site, reason: &str) -> String {
    let Err(log) = site.try_start(site.command()) else { panic!("the server started") };
    assert!(log.contains(reason) && !log.contains("panicked"), "{log}");
    log
}

/// A server that listens on no TCP port, which the harness cannot start.
struct Unlisted(Child);

impl Drop for Unlisted {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[tokio::test]
async fn run_needs_no_file_and_keeps_the_one_it_makes() -> Test {
    let site = Site::new(BINARY);
    let (config, socket) = (site.path().join("zerofs.toml"), site.path().canonicalize()?.join("zerofs.sock"));
    let mut first = Unlisted(command(&site, &["run"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?);
    let mut advice = BufReader::new(first.0.stdout.take().unwrap()).lines().map_while(Result::ok);
    let target = format!("unix:{}", socket.display());
    assert!(advice.any(|line| line.contains("zerofs-fast mount") && line.contains(&target)));
    assert!(advice.any(|line| line.contains("mount -t 9p -o trans=unix")));
    assert_eq!((mode(&config), mode(&socket)), (0o600, 0o600));
    let client = zerofs_client_04::Client::connect(&target).await?;
    client.write("/file", b"from the first run").await?;
    client.sync().await?;
    drop((client, first));

    let text = fs::read_to_string(&config)?;
    let mut second = site.try_start(command(&site, &["run", "--listen", "127.0.0.1:0"])).unwrap();
    assert_eq!(Peer::root(&second).contents(ROOT, "file")?, b"from the first run");
    assert_eq!(Peer::over_unix(&second, &socket).list(ROOT)?, ["file"]);
    assert_eq!((fs::read_to_string(&config)?, mode(&socket)), (text, 0o600));
    second.signal(Signal::INT);
    assert!(second.wait().success() && !socket.exists());
    Ok(())
}

#[test]
fn init_writes_a_working_file_and_never_replaces_one() -> Test {
    let site = Site::new(BINARY);
    let (init, path) = (|path| command(&site, &["init", path]).output(), site.path().join("mine.toml"));
    assert!(init("mine.toml")?.status.success());
    let text = fs::read_to_string(&path)?;
    assert!(!init("mine.toml")?.status.success());
    assert_eq!((&fs::read_to_string(&path)?, mode(&path)), (&text, 0o600));

    let password = |text: &str| text.lines().find(|line| line.starts_with("encryption_password")).unwrap().to_owned();
    assert_ne!(password(&String::from_utf8(init("-")?.stdout)?), password(&text));
    site.try_start(command(&site, &["run", "-c", "mine.toml", "--listen", "127.0.0.1:0"])).unwrap().stop();

    let Err(log) = site.try_start(command(&site, &["run", "-c", "typo.toml"])) else { panic!("the server started") };
    assert!(log.contains("typo.toml") && !site.path().join("typo.toml").exists(), "{log}");
    Ok(())
}

#[test]
fn a_zerofs_config_loads_with_a_line_for_each_missing_feature() -> Test {
    let site = Site::new(BINARY);
    let unsupported = r#"
        [servers.nfs]
        addresses = ["127.0.0.1:0"]
        [servers.nbd]
        addresses = ["127.0.0.1:0"]
        [servers.webui]
        addresses = ["127.0.0.1:0"]
        uid = 1000
        gid = 1000
        [lsm]
        l0_max_ssts = 16"#;
    edit_config(site.configure(0.25, unsupported), PASSWORD, "${VOLUME_PASSWORD}")?;
    assert_refuses(&site, "VOLUME_PASSWORD");
    let mut run = site.command();
    run.env("VOLUME_PASSWORD", PASSWORD).env_remove("RUST_LOG");
    let server = site.try_start(run).unwrap();
    let log = server.log();
    for setting in ["servers.nfs", "servers.nbd", "servers.webui", "l0_max_ssts"] {
        assert_eq!(log.lines().filter(|line| line.contains(setting)).count(), 1, "{log}");
    }
    assert!(!log.contains('\x1b'), "a log file gets no terminal escapes: {log:?}");
    server.stop();

    assert_refuses(site.configure(0.25, "[filesystem]\nmax_sise_gb = 1"), "max_sise_gb");
    Ok(())
}

#[test]
fn addresses_that_belong_to_others_are_left_to_them() -> Test {
    let site = Site::new(BINARY);
    let (socket, taken) = (site.socket().display().to_string(), TcpListener::bind("127.0.0.1:0")?);
    edit_config(&site, "127.0.0.1:0", &taken.local_addr()?.to_string())?;
    assert_refuses(&site, &taken.local_addr()?.to_string());
    assert!(!site.data_dir().exists() && !site.socket().exists());

    fs::write(site.configure(0.25, "").socket(), "not a socket")?;
    assert_refuses(&site, &socket);
    assert_eq!(fs::read_to_string(site.socket())?, "not a socket");
    fs::remove_file(site.socket())?;

    // A server that is still recovering has bound its socket, but does not listen yet.
    let recovering =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, rustix::net::SocketFlags::CLOEXEC, None)?;
    rustix::net::bind(&recovering, &SocketAddrUnix::new(site.socket())?)?;
    assert_refuses(&site, &socket);
    assert!(site.socket().exists());
    Ok(())
}

#[test]
fn a_volume_admits_one_server_and_one_password() -> Test {
    let (site, server) = start();
    Peer::root(&server).put(ROOT, "file", b"data")?;
    assert_refuses(&site, "9p.sock");
    edit_config(&site, "9p.sock", "other.sock")?;
    assert_refuses(&site, "rpc.sock");
    edit_config(&site, "rpc.sock", "another.sock")?;
    assert_refuses(&site, "in use by another server");
    assert_eq!(Peer::over_unix(&server, &site.socket()).contents(ROOT, "file")?, b"data");
    server.stop();

    edit_config(&site, PASSWORD, "a wrong guess")?;
    assert!(!assert_refuses(&site, "password does not open").contains("wrong guess"));
    let server = site.configure(0.25, "").start();
    assert_eq!(Peer::root(&server).contents(ROOT, "file")?, b"data");
    Ok(())
}

#[test]
fn a_directory_of_other_files_is_left_untouched() -> Test {
    let site = Site::new(BINARY);
    fs::create_dir(site.data_dir())?;
    fs::write(site.data_dir().join("thesis.tex"), "years of work")?;
    assert_refuses(&site, "not empty");
    assert_eq!(fs::read_dir(site.data_dir())?.count(), 1);
    assert_eq!(fs::read_to_string(site.data_dir().join("thesis.tex"))?, "years of work");
    Ok(())
}

/// Writes, syncs, crashes and reads back from the disk, with `restrict` applied to each run. Returns the last log.
fn serves_under(restrict: impl Fn(&mut Command)) -> Test<String> {
    let site = Site::new(BINARY);
    let start = || -> Server {
        let mut command = site.command();
        restrict(command.env_remove("RUST_LOG"));
        site.try_start(command).unwrap()
    };
    let (data, mut server) = (noise(1, 1_000_000), start());
    for (name, end) in [("killed", Server::kill as fn(Server)), ("stopped", Server::stop)] {
        let mut peer = Peer::over_unix(&server, &site.socket());
        let file = peer.put(ROOT, name, &data)?;
        peer.fsync(file)?;
        end(server);
        server = start();
        assert!(Peer::root(&server).contents(ROOT, name)? == data);
    }
    // This much does not fit a socket's buffer, so it goes out in parts.
    let (mut peer, large) = (Peer::root(&server), noise(2, 9 << 20));
    peer.put(ROOT, "large", &large)?;
    assert!(peer.contents(ROOT, "large")? == large);
    Ok(server.log())
}

#[test]
fn without_io_uring_it_says_so_and_serves() -> Test {
    let (blocked, refusal) = ([(libc::SYS_io_uring_setup, Vec::new())], SeccompAction::Errno(libc::EPERM as u32));
    let filter = SeccompFilter::new(blocked.into(), SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?;
    let program = BpfProgram::try_from(filter)?;
    let log = serves_under(|command| {
        let program = program.clone();
        let install = move || seccompiler::apply_filter(&program).map_err(|_| std::io::Error::last_os_error());
        // SAFETY: between fork and exec it makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(install) };
    })?;
    assert_eq!(log.matches("io_uring is not available").count(), 1, "{log}");
    Ok(())
}

#[test]
fn the_environment_chooses_among_the_drivers_of_the_build() -> Test {
    let (site, _) = start();
    let refusal = |name| {
        let mut command = site.command();
        command.env("ZEROFS_FAST_RING", name);
        site.try_start(command).err().expect("the start fails")
    };
    assert!(refusal("monoio").contains("which is no driver; this binary has compio, epoll"));
    let optional = [("glommio", cfg!(feature = "glommio")), ("tokio-uring", cfg!(feature = "tokio-uring"))];
    for (name, is_built) in [("compio", true), ("epoll", true)].into_iter().chain(optional) {
        if is_built {
            let log = serves_under(|command| _ = command.env("ZEROFS_FAST_RING", name))?;
            assert!(log.contains(&format!("the ring's driver is {name}")), "{log}");
        } else {
            assert!(refusal(name).contains(&format!("build it with `--features {name}`")));
        }
    }
    Ok(())
}

#[test]
fn little_locked_memory_is_enough() -> Test {
    const CAP_IPC_LOCK: libc::c_ulong = 14;
    let limit = || {
        // SAFETY: it takes no pointers. The superuser is exempt from the limit while it has this capability; for
        // anyone else the call fails, harmlessly.
        unsafe { libc::prctl(libc::PR_CAPBSET_DROP, CAP_IPC_LOCK) };
        Ok(setrlimit(Resource::Memlock, Rlimit { current: Some(64 << 10), maximum: Some(64 << 10) })?)
    };
    serves_under(|command| {
        // SAFETY: between fork and exec it makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(limit) };
    })
    .map(drop)
}
