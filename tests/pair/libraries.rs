//! The C library and the Python package, used as their users do.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;
use zf_client::{Client, Identity, Lock, Options};
use zf_harness::{Server, Site};

use crate::support::Pair;

fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn targets(pair: &Pair) -> String {
    format!("{},{}", pair.standby.address(), pair.leader.address())
}

/// Cargo has built it, since `zf-c` is a dev-dependency, but tells a test neither where nor in which of its variants.
fn built(library: &str) -> PathBuf {
    let variants = fs::read_dir(Path::new(env!("CARGO_BIN_EXE_zerofs-fast")).with_file_name("build/zf-c")).unwrap();
    let paths = variants.map(|variant| variant.unwrap().path().join("out").join(library)).filter(|path| path.exists());
    paths.max_by_key(|path| path.metadata().unwrap().modified().unwrap()).expect("the library has been built")
}

fn compile(source: &str, library: &str, dir: &TempDir) -> Command {
    let (program, library) = (dir.path().join("program"), built(library));
    let mut cc = Command::new("cc");
    cc.args(["-Wall", "-Wextra", "-Werror", "-pthread", "-Wl,--strip-debug", "-I"]).arg(in_repository("ffi/c/include"));
    cc.arg(in_repository(source)).arg(library).args(["-ldl", "-lm", "-o"]).arg(&program);
    assert!(cc.status().unwrap().success());
    Command::new(program)
}

#[test]
fn every_c_function_works_and_refuses_bad_arguments() {
    let (pair, dir) = (Pair::start(), TempDir::new().unwrap());
    let output = compile("ffi/c/tests/api.c", "libzerofs_fast.a", &dir).arg(targets(&pair)).output().unwrap();
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_c_example_keeps_its_file_and_its_lock_through_a_failover() {
    let (mut pair, dir) = (Pair::start(), TempDir::new().unwrap());
    let options = Options { identity: Identity::new(0, 0), ..Default::default() };
    let observer = Client::connect_with(&targets(&pair), options).unwrap();
    observer.create_dir("/open", 0o777).unwrap();
    let mut example = compile("ffi/c/examples/journal.c", "libzerofs_fast.so", &dir);
    example.args([&targets(&pair), "/open/journal"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut example = example.spawn().unwrap();
    let (mut input, mut echoes) =
        (example.stdin.take().unwrap(), BufReader::new(example.stdout.take().unwrap()).lines());
    let mut next_echo = || echoes.next().expect("the example runs").unwrap();

    writeln!(input, "before").unwrap();
    assert_eq!(next_echo(), "before");
    pair.freeze_leader();
    writeln!(input, "during").unwrap();
    pair.leader.kill();
    pair.until_takeover();
    writeln!(input, "after").unwrap();
    assert_eq!([next_echo(), next_echo()], ["during", "after"]);

    let journal = observer.open("/open/journal").unwrap();
    assert!(!journal.try_lock(Lock::FLOCK, false).unwrap());
    drop(input);
    assert!(example.wait().unwrap().success());
    assert!(journal.try_lock(Lock::FLOCK, false).unwrap());
    assert_eq!(observer.read("/open/journal").unwrap(), b"before\nduring\nafter\n");
}

/// Each line that the tests print is an order, and they wait for a line in answer.
#[test]
#[ignore = "needs the Python package"]
fn library_python_passes_its_tests() {
    let python = env::var_os("TEST_PYTHON").expect("TEST_PYTHON names a Python that has the package");
    let (mut pair, site) = (Pair::start(), Site::new(env!("CARGO_BIN_EXE_zerofs-fast")));
    let (mut single, mut failovers): (Option<Server>, _) = (None, 0);
    let mut tests = Command::new(python);
    tests.args(["-B", "-m", "unittest", "discover", "-v", "-s"]).arg(in_repository("ffi/python/tests"));
    let mut tests =
        tests.env("TEST_TARGETS", targets(&pair)).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();

    let mut answers = tests.stdin.take().unwrap();
    for order in BufReader::new(tests.stdout.take().unwrap()).lines() {
        let address = match order.unwrap().as_str() {
            "leader" => pair.leader.address(),
            "fail over" => {
                pair.kill_leader();
                pair.until_takeover();
                pair.rejoin();
                failovers += 1;
                pair.leader.address()
            }
            "restart single" => {
                if let Some(server) = single.take() {
                    server.kill();
                }
                single = Some(site.start());
                site.socket().display().to_string()
            }
            other => panic!("{other:?} is no order"),
        };
        writeln!(answers, "{address}").unwrap();
    }
    assert!(tests.wait().unwrap().success());
    assert_eq!(failovers, 1);
}
