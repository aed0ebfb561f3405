//! Other people's conformance tests. `cargo install pjdfstest fsx`, then `cargo test --test protocol -- --ignored posix_`.

use std::process::Command;
use std::{env, fs};

use super::chmod;
use crate::support::Test;

/// Every Linux has these users, each with a group of its own.
const PJDFSTEST: &str = r#"
[features]
posix_fallocate = {}
rename_ctime = {}
utime_now = {}
utimensat = {}
[dummy_auth]
entries = [["daemon", "daemon"], ["bin", "bin"]]
[settings]
naptime = 0.01
"#;

/// Without `-i`, mount(8) leaves a remount to FUSE's helper. And the mount is busy until it has heard of each last close.
const MOUNT: &str = r#"#!/bin/sh
for _ in $(seq 100); do PATH=${PATH#*:} mount -i "$@" && exit; sleep 0.1; done
exit 1
"#;

const FSX: &str = "
flen = 1048576
[weights]
read = 10
write = 10
mapread = 10
mapwrite = 10
truncate = 4
punch_hole = 4
posix_fallocate = 2
close_open = 2
invalidate = 2
sendfile = 2
copy_file_range = 2
posix_fadvise = 2
fsync = 0.2
fdatasync = 0.2
";

/// All that it prints.
fn run(command: &mut Command) -> Test<String> {
    let output = command
        .env("NO_COLOR", "1")
        .env("RUST_BACKTRACE", "0")
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let text = String::from_utf8([output.stderr, output.stdout].concat())?;
    assert!(output.status.success(), "{text}");
    Ok(text)
}

#[test]
#[ignore = "needs pjdfstest"]
fn posix_pjdfstest_has_no_failure() -> Test {
    let volume = volume!();
    let (mount, dir) = (volume.mount_with(&["-o", "allow_other,suid,dev"]), volume.site.path());
    chmod(mount.path(), 0o755);
    fs::write(dir.join("mount"), MOUNT)?;
    chmod(dir.join("mount"), 0o755);
    // Some cases leave files open, after which no filesystem can be made read-only. So those that do that run by themselves.
    for (allows_remount, filter, least) in [(true, "erofs", 13), (false, "", 384)] {
        fs::write(dir.join("pjdfstest.toml"), format!("{PJDFSTEST}allow_remount = {allows_remount}"))?;
        let mut command = Command::new("pjdfstest");
        command.env("PATH", format!("{}:{}", dir.display(), env::var("PATH")?)).current_dir(dir);
        let text = run(command.args(["-c", "pjdfstest.toml", filter, "-p"]).arg(mount.path()).arg("-s").arg(dir))?;
        let passed = text.lines().filter(|line| line.ends_with(" ok")).count();
        assert!(text.contains("Summary: 0 failed") && passed >= least, "{text}");
    }
    Ok(())
}

#[test]
#[ignore = "needs fsx"]
fn posix_fsx_reads_what_it_wrote() -> Test {
    let volume = volume!();
    let config = volume.site.path().join("fsx.toml");
    fs::write(&config, FSX)?;
    for (seed, flags) in [("1", &[][..]), ("2", &["--relaxed-consistency", "false"])] {
        let (mount, mut command) = (volume.mount_with(flags), Command::new("fsx"));
        command.args(["-v", "-N", "2500", "-S", seed, "-f"]).arg(&config).arg("-P").arg(volume.site.path());
        let text = run(command.arg(mount.join(seed)))?;
        assert!(text.contains("All operations completed A-OK!"));
        for operation in ["mapread", "mapwrite", "punch_hole", "truncate"] {
            assert!(text.matches(operation).count() >= 100, "too few of {operation}");
        }
    }
    Ok(())
}
