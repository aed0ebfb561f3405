//! The starter file: what it says and how it is written.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use zf_config::{Config, ConfigError, DEFAULT_PATH, Storage, create, template};

fn starter(dir: impl AsRef<Path>) -> Config {
    Config::parse(&template(dir.as_ref()).unwrap(), &|_| None).unwrap()
}

fn directory(config: &Config) -> &Path {
    let Storage::Directory(dir) = &config.storage else { panic!("{} is not a directory", config.storage) };
    dir
}

#[test]
fn any_directory_name_reads_back() {
    for dir in ["/", "/my files/é", "/a#b?c%20d", "/$HOME/${X}/$$", r#"/'a'/"b"\c"#, "/a\r\n[gc]\n\x1b'''"] {
        let config = starter(dir);
        assert_eq!(directory(&config), Path::new(dir).join("zerofs-data"));
        assert_eq!(config.unix_socket.unwrap(), Path::new(dir).join("zerofs.sock"));
        assert!(config.addresses.is_empty() && config.notices.is_empty());
    }
}

#[test]
fn a_relative_directory_is_made_absolute() {
    for dir in ["", "."] {
        assert_eq!(directory(&starter(dir)), std::env::current_dir().unwrap().join("zerofs-data"));
    }
}

#[test]
fn the_socket_is_relative_when_it_cannot_be_absolute() {
    let longest = format!("/{}", "d".repeat(107 - "//zerofs.sock".len()));
    assert_eq!(starter(&longest).unix_socket.unwrap().as_os_str().len(), 107);
    for dir in [OsStr::new(&format!("{longest}d")), OsStr::from_bytes(b"/caf\xe9")] {
        let config = starter(dir);
        assert_eq!(config.unix_socket.as_ref().unwrap(), Path::new("zerofs.sock"));
        assert_eq!(directory(&config), Path::new(dir).join("zerofs-data"));
    }
}

#[test]
fn each_password_is_new() {
    assert_eq!(starter("/a").password.expose().len(), 32);
    assert_ne!(starter("/a").password.expose(), starter("/a").password.expose());
}

#[test]
fn create_writes_a_private_file_once() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(DEFAULT_PATH);
    create(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(directory(&Config::load(&path).unwrap()), dir.path().canonicalize().unwrap().join("zerofs-data"));

    let first = fs::read(&path).unwrap();
    assert!(matches!(create(&path), Err(ConfigError::AlreadyExists { .. })));
    assert_eq!(fs::read(&path).unwrap(), first);
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1, "a temporary file was left behind");
}

#[test]
fn create_follows_no_link_and_makes_no_directory() {
    let dir = tempfile::tempdir().unwrap();
    let link = dir.path().join("link.toml");
    symlink("absent.toml", &link).unwrap();
    assert!(matches!(create(&link), Err(ConfigError::AlreadyExists { .. })));
    assert!(matches!(create(&dir.path().join("absent/zerofs.toml")), Err(ConfigError::Create { .. })));
}
