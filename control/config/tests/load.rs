//! Loading files: values, notices and errors.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::time::Duration;

use zf_config::{Compression, Config, ConfigError, MAX_FILE_BYTES, Storage};

const EVERY_KEY: &str = include_str!("samples/every_key.toml");
const MINIMAL: &str = r#"[storage]
url = "file:///data"
encryption_password = "long enough"
[servers]
[cache]
dir = "/cache"
disk_size_gb = 1
"#;

fn parse(text: &str) -> Result<Config, ConfigError> {
    let variables = [("ZEROFS_PASSWORD", "Qz7Xw9 $HOME"), ("HOME", "/home/zoë"), ("EMPTY", "")];
    Config::parse(text, &|wanted| variables.iter().find(|(name, _)| *name == wanted).map(|(_, v)| v.to_string()))
}

/// The minimal file, continued from line 8 in `[cache]`.
fn with(extra: &str) -> Result<Config, ConfigError> {
    parse(&format!("{MINIMAL}{extra}\n"))
}

fn with_url(url: &str) -> Result<Config, ConfigError> {
    parse(&MINIMAL.replace(r#""file:///data""#, &toml::Value::from(url).to_string()))
}

fn with_password(as_written: &str) -> Result<Config, ConfigError> {
    parse(&MINIMAL.replace(r#""long enough""#, as_written))
}

#[track_caller]
fn assert_fails(result: Result<Config, ConfigError>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(!message.contains(char::is_control), "{message:?} is not one plain line");
}

fn directory(config: &Config) -> &Path {
    let Storage::Directory(dir) = &config.storage else { panic!("{} is not a directory", config.storage) };
    dir
}

#[test]
fn defaults() {
    let config = parse(MINIMAL).unwrap();
    assert_eq!(directory(&config), Path::new("/data"));
    assert_eq!((config.memory_bytes, config.quota_bytes), (250_000_000, None));
    assert_eq!(config.compression, Compression::Zstd(1));
    assert_eq!(config.flush_interval, Duration::from_secs(30));
    assert_eq!((config.collect_after, config.cache_bytes), (Duration::from_secs(5), 0));
    assert!(!config.ignore_fsync && !config.sync_writes);
    assert!(config.addresses.is_empty() && config.unix_socket.is_none() && config.notices.is_empty());
    assert!(config.replication.is_none() && config.metrics_addresses.is_empty());
}

#[test]
fn every_key_loads_although_unused_variables_are_unset() {
    let config = parse(EVERY_KEY).unwrap();
    assert_eq!(directory(&config), Path::new("/srv/zerofs"));
    assert_eq!(config.password.expose(), "Qz7Xw9 $HOME");
    assert_eq!((config.memory_bytes, config.quota_bytes), (1_500_000_000, Some(100_000_000_000)));
    assert_eq!(config.compression, Compression::Zstd(7));
    assert_eq!(config.flush_interval, Duration::from_secs(10));
    assert!(config.sync_writes && !config.ignore_fsync);
    assert_eq!(config.addresses, ["127.0.0.1:5564".parse().unwrap(), "[::1]:5564".parse().unwrap()]);
    assert_eq!(config.unix_socket.unwrap(), Path::new("/run/zerofs/9p.sock"));
    assert_eq!(config.rpc_addresses, ["127.0.0.1:7000".parse().unwrap()]);
    assert_eq!(config.rpc_socket.unwrap(), Path::new("/run/zerofs/rpc.sock"));
}

#[test]
fn each_unused_part_gets_one_notice() {
    let notices = parse(EVERY_KEY).unwrap().notices;
    let subjects: Vec<_> = notices.iter().map(|line| line.split_once(" has no effect: ").unwrap().0).collect();
    assert_eq!(
        subjects.join(" "),
        "cache.warm_metadata [servers.nfs] [servers.nbd] [servers.webui] \
         lsm.l0_max_ssts lsm.max_concurrent_compactions gc.interval_secs gc.busy_backlog_interval_secs \
         gc.busy_backlog_dead_percent gc.tail_scrub_min_dead_percent gc.min_batches_per_pass gc.compact_round_max_mib \
         gc.read_directed [telemetry] storage.storage_class [aws] [azure] [gcp]"
    );
    assert_eq!(with("[telemetry]").unwrap().notices.len(), 1);
    assert!(with("[telemetry]\nenabled = false").unwrap().notices.is_empty());
}

#[test]
fn the_documented_example_loads() {
    let page = include_str!("../../../docs/configuration.md");
    let example = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(parse(example).unwrap().notices.is_empty());
}

#[test]
fn sizes_intervals_and_compression() {
    for (gigabytes, bytes) in [("2", 2_000_000_000), ("0.067", 67_000_000), ("1e-30", 1), ("1e30", u64::MAX)] {
        assert_eq!(with(&format!("memory_size_gb = {gigabytes}")).unwrap().memory_bytes, bytes);
    }
    for (gigabytes, bytes) in [("0", None), ("-1.5", None), ("+1_000.0", Some(1_000_000_000_000))] {
        assert_eq!(with(&format!("[filesystem]\nmax_size_gb = {gigabytes}")).unwrap().quota_bytes, bytes);
    }
    for (written, secs) in [("0", 5), ("3_600", 3600), ("0x10", 16), ("9223372036854775807", u32::MAX.into())] {
        assert_eq!(with(&format!("[lsm]\nflush_interval_secs = {written}")).unwrap().flush_interval.as_secs(), secs);
    }
    for (written, secs) in [("0", 1), ("90", 90)] {
        assert_eq!(with(&format!("[gc]\nidle_interval_secs = {written}")).unwrap().collect_after.as_secs(), secs);
    }
    for (name, compression) in [("lz4", Compression::Lz4), ("zstd-22", Compression::Zstd(22))] {
        assert_eq!(with(&format!("[filesystem]\ncompression = '{name}'")).unwrap().compression, compression);
    }
}

#[test]
fn mistakes_are_reported_with_position_and_key() {
    for (extra, expected) in [
        ("  memory_size = 1", "line 8, column 3: cache.memory_size is not a known setting; expected one of dir,"),
        ("[filesytem]", "line 8, column 2: filesytem is not a known setting"),
        ("[servers.9p]", "line 8, column 10: servers.9p is not a known setting"),
        ("[gc]\ninterval = 1", "line 9, column 1: gc.interval is not"),
        (r#""a\n\u001b[2J" = 1"#, r"cache.a\n\u{1b}[2J is not"),
        ("memory_size_gb = '1'", "line 8, column 18: cache.memory_size_gb must be a number"),
        ("memory_size_gb = 1,5", "invalid TOML in the value of memory_size_gb"),
        ("memory_size_gb = 0", "must be greater than 0"),
        ("memory_size_gb = nan", "must be a finite number"),
        ("memory_size_gb = inf", "must be a finite number"),
        ("dir = '/again'", "line 8, column 1: invalid TOML: duplicate key"),
        ("warm_metadata = 'on'", "must be one of off, filters_index, full"),
        ("[filesystem]\ncompression = 'zstd-23'", "must be lz4, or zstd-1 to zstd-22"),
        ("[filesystem]\ncompression = 'zstd'", "must be lz4, or zstd-1 to zstd-22"),
        ("[filesystem]\nignore_fsync = true\n[lsm]\nsync_writes = true", "contradicts filesystem.ignore_fsync"),
        ("[lsm]\nsync_writes = 'true'", "must be true or false"),
        ("[lsm]\nflush_interval_secs = -1", "is negative or too large"),
        ("[[lsm]]", "lsm must be a section"),
        ("[servers.ninep]\naddresses = '127.0.0.1:1'", "must be a list"),
        ("[servers.ninep]\naddresses = ['localhost:1']", "line 9, column 14: servers.ninep.addresses needs an IP"),
        ("[servers.ninep]\naddresses = ['$IP:1']", "environment variable IP, which is not set"),
        ("[servers.ninep]\nunix_socket = '$EMPTY'", "must be a path of 1 to 107 bytes"),
        ("[servers.nfs]\naddresses = ['2049']", "servers.nfs.addresses needs an IP"),
        ("[servers.webui]\nuid = 0", "servers.webui.gid is required"),
        ("[servers.webui]\nuid = 4294967296", "must fit in 32 bits"),
        ("[aws]\nallow_http = true", "aws.allow_http must be a string in quotes"),
    ] {
        assert_fails(with(extra), expected);
    }
    assert_fails(parse(""), "cache is required");
    assert_fails(parse(&MINIMAL.replace("url", "#url")), "storage.url is required");
    assert_fails(parse(&MINIMAL.replace("url", "uri")), "line 2, column 1: storage.uri is not");
}

#[test]
fn substitution_happens_once() {
    for (written, expected) in [
        ("'$ZEROFS_PASSWORD'", "Qz7Xw9 $HOME"),
        ("'${UNSET:-a fallback}'", "a fallback"),
        ("'password${EMPTY:-unused}'", "password"),
        ("'pa$$word$$HOME'", "pa$word$HOME"),
        ("'~/password$'", "~/password$"),
    ] {
        assert_eq!(with_password(written).unwrap().password.expose(), expected);
    }
}

#[test]
fn unusable_passwords_are_refused() {
    assert_fails(with_password("'1234567'"), "at least 8 bytes");
    assert_fails(with_password("'CHANGEME'"), "placeholder");
    assert_fails(with_password("'${MY_PASSWORD}'"), "environment variable MY_PASSWORD, which is not set");
    assert_fails(with_password("'pa$sword'"), "write $$");
    assert_fails(with_password("unquoted"), "line 3, column 23: invalid TOML in the value of encryption_password");
}

#[test]
fn file_urls_name_exactly_one_directory() {
    for (url, dir) in [
        ("file:///my data/é", "/my data/é"),
        ("file:///my%20data/%C3%A9%23%3F%25", "/my data/é#?%"),
        ("file:///100%", "/100%"),
        ("FILE://localhost/data/", "/data"),
        ("file:/data", "/data"),
        ("file://${HOME}/data", "/home/zoë/data"),
        ("file:///${HOME}/data", "/home/zoë/data"),
    ] {
        assert_eq!(directory(&with_url(url).unwrap()), Path::new(dir));
    }
    for url in ["file://./data", "file://data", "file://data/x", "file:data", "file://~/x", "file:///./x", "file://"] {
        assert_fails(with_url(url), "must hold an absolute path");
    }
    assert_fails(with_url("file://localhostel/data"), "must hold an absolute path");
    assert_fails(with_url("file:///${EMPTY}"), "names no directory");
    assert_fails(with_url("file://${UNSET}/data"), "variable UNSET");
    for url in ["file:///disk#2", "file:///what?", r"file:///a\b"] {
        assert_fails(with_url(url), "%23, %3F or %5C");
    }
    for url in ["file:///data ", "file:///data\n", "file:///a%00b"] {
        assert_fails(with_url(url), "control character");
    }
}

#[test]
fn other_urls_are_refused() {
    for url in ["ftp://host/data", "/data", ""] {
        assert_fails(with_url(url), "does not start with a known scheme");
    }
}

#[test]
fn nothing_printable_holds_part_of_a_secret() {
    let passwords = [
        "Qz7Xw9Qz7",
        "Qz7 Xw9=Qz7",
        "'Qz7$Xw9Qz7'",
        "'$QZ7XW9QZ7'",
        "'Qz7${XW9}'",
        "'${Qz7Xw9}'",
        "'Qz7Xw9",
        "'Qz7'",
        r#""Qz7\Xw9""#,
        r#""Qz7"Xw9""#,
        "'Qz7\nXw9=Qz7'",
        "\nQz7Xw9==",
        "97979797",
        "9797979797979797979797979797",
        "9797.9797",
        "9797-01-01",
        "9797-97-97",
        "['Qz7Xw9']",
        "{ Qz7 = 'Xw9' }",
        "{ Qz7 = 1, Qz7 = 2 }",
        "{ Qz7 = 1, Qz7.Xw9 = 2 }",
    ];
    let urls = ["s3://Qz7:Xw9@b/p", "s3://a:Qz7$Xw9@b", "Qz7:Xw9@host", "file://a:Qz7$Xw9@h/p", "file:///p?Qz7"];
    let cloud = ["secret_access_key = Qz7/Xw9", "secret_access_key = 97979797", "Qz7Xw9", "Qz7Xw9=="];

    let failures = (passwords.into_iter().map(with_password))
        .chain(urls.map(with_url))
        .chain(cloud.map(|line| with(&format!("[aws]\n{line}"))))
        .map(Result::unwrap_err)
        .map(|error| format!("{error} {error:?} {:?}", error.source()));
    for output in failures.chain([format!("{:?}", parse(EVERY_KEY).unwrap())]) {
        assert!(!["qz7", "xw9", "97"].iter().any(|part| output.to_lowercase().contains(part)), "{output}");
    }
}

#[test]
fn bom_and_crlf_change_nothing() {
    let windows = |text: &str| parse(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
    for text in [EVERY_KEY, "[cachee]\n", "[cache]\ndir = é\n"] {
        assert_eq!(format!("{:?}", windows(text)), format!("{:?}", parse(text)));
    }
    let multi_line = MINIMAL.replace(r#""long enough""#, "'''two\nlines'''");
    assert_eq!(windows(&multi_line).unwrap().password.expose(), "two\nlines");
}

#[test]
fn a_file_cut_anywhere_does_not_panic() {
    let text = EVERY_KEY.replace("zerofs", "zérofs");
    for (end, _) in text.char_indices() {
        let _ = parse(&text[..end]);
    }
}

#[test]
fn oversized_and_deeply_nested_input_is_refused() {
    assert_fails(with(&"#".repeat(MAX_FILE_BYTES)), "larger than 1 MiB");
    for nested in [
        format!("a = {}", "[".repeat(200_000)),
        format!("a = {}", "{a=".repeat(200_000)),
        format!("{}a = 1", "a.".repeat(200_000)),
        format!("[{}a]", "a.".repeat(200_000)),
    ] {
        assert_fails(with(&nested), "recurs");
    }
}

#[test]
fn load_names_the_file() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("my.toml");
    let missing = Config::load(&path).unwrap_err();
    assert!(missing.to_string().ends_with("my.toml") && missing.source().is_some());

    fs::write(&path, "\n[cachee]").unwrap();
    assert_fails(Config::load(&path), "my.toml:2:2: cachee is not");
    fs::write(&path, b"\n# caf\xe9").unwrap();
    assert_fails(Config::load(&path), "my.toml:2:6: the file is not UTF-8");
    fs::File::create(&path).unwrap().set_len(1 << 32).unwrap();
    assert_fails(Config::load(&path), "larger than 1 MiB");
}
