//! Bucket URLs, provider sections and the disk cache.

use std::path::Path;

use zf_config::{BucketConfig, Config, ConfigError, Provider, Storage};

/// A file that `extra` continues from line 8, in `[storage]`.
fn text(url: &str, extra: &str) -> String {
    format!(
        "[servers]\n[cache]\ndir = '${{HOME:-/home}}/cache'\ndisk_size_gb = 2\n\
         [storage]\nurl = '{url}'\nencryption_password = 'long enough'\n{extra}\n"
    )
}

fn parse(text: &str) -> Result<Config, ConfigError> {
    Config::parse(text, &|name| (name == "SECRET").then(|| "Qz7Xw9".to_owned()))
}

fn bucket(config: Config) -> BucketConfig {
    let Storage::Bucket(bucket) = config.storage else { panic!("not a bucket") };
    bucket
}

#[track_caller]
fn assert_fails(text: &str, expected: &str) {
    let message = parse(text).unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
    assert!(!message.contains("Qz7") && !message.contains('\n'), "{message:?}");
}

#[test]
fn every_url_form_gives_its_provider_and_prefix() {
    use Provider::*;
    for (url, provider, prefix) in [
        ("s3://bucket", S3, ""),
        ("s3://bucket/a/b/", S3, "a/b"),
        ("s3a://bucket/caf%C3%A9%20x", S3, "café x"),
        ("gs://bucket/p", Gcs, "p"),
        ("azure://container/a/b", Azure, "a/b"),
        ("abfs://container/p", Azure, "p"),
        ("abfss://container@account.dfs.core.windows.net/p", Azure, "p"),
        ("adl://container/p", Azure, "p"),
        ("az://host/segment/p", Azure, "p"),
        ("https://s3.eu-west-1.amazonaws.com/bucket/p", S3, "p"),
        ("https://bucket.s3.eu-west-1.amazonaws.com/p", S3, "p"),
        ("https://s3-logs.s3.eu-west-1.amazonaws.com/p", S3, "p"),
        ("https://account.r2.cloudflarestorage.com/bucket/p", S3, "p"),
        ("https://account.blob.core.windows.net/container/p", Azure, "p"),
        ("https://onelake.dfs.fabric.microsoft.com/container", Azure, ""),
        ("memory:///", Memory, ""),
        ("memory://", Memory, ""),
    ] {
        let config = parse(&text(url, "")).unwrap();
        assert_eq!(config.storage.to_string(), url);
        let bucket = bucket(config);
        assert_eq!((bucket.provider, bucket.prefix.as_str()), (provider, prefix), "{url}");
    }
}

#[test]
fn doubtful_urls_are_refused() {
    for (url, expected) in [
        ("s3://", "must name a bucket"),
        ("s3:bucket/p", "must name a bucket"),
        ("s3:///p", "must name a bucket"),
        ("https://s3.eu-west-1.amazonaws.com", "must name a bucket"),
        ("s3://id:Qz7@bucket/p", "holds credentials"),
        ("abfs://id:Qz7@container/p", "holds credentials"),
        ("s3://localhost:9000/bucket", "as endpoint in [aws]"),
        ("http://localhost/bucket", "as endpoint in [aws]"),
        ("https://notamazonaws.com/bucket", "as endpoint in [aws]"),
        ("azure://container/p?sig=Qz7", "keep tokens out"),
        ("s3://bucket/disk#2", "%23"),
        ("s3://bucket/a//b", "an empty part"),
        ("s3://bucket/a/../b", "a . or .. part"),
        ("s3://bucket/a/%2E%2e/b", "a . or .. part"),
        ("s3://bucket/p ", "ends in a space"),
        ("s3://$BUCKET/p", "variable BUCKET"),
    ] {
        assert_fails(&text(url, ""), expected);
    }
}

#[test]
fn only_the_providers_own_section_is_read() {
    let extra = "storage_class = '${CLASS:-STANDARD_IA}'\n\
                 [aws]\nSecret_Access_Key = '$SECRET'\naws_endpoint_url = 'http://localhost'\n\
                 conditional_put = 'rediss://:${SECRET}@localhost'\n[gcp]\nservice_account = '$UNSET'";
    let config = parse(&text("s3://bucket/p", extra)).unwrap();
    assert_eq!(config.notices, ["[gcp] has no effect: storage.url names no bucket of that provider"]);
    assert!(!format!("{config:?}").contains("Qz7"));

    let bucket = bucket(config);
    let settings: Vec<_> = bucket.settings.iter().map(|s| (s.key.as_str(), s.value.expose(), s.at.line)).collect();
    assert_eq!(settings, [("aws_secret_access_key", "Qz7Xw9", 10), ("aws_endpoint", "http://localhost", 11)]);
    assert_eq!(bucket.redis.unwrap().value.expose(), "rediss://:Qz7Xw9@localhost");
    assert_eq!(bucket.storage_class.unwrap(), "STANDARD_IA");
}

#[test]
fn a_misspelt_endpoint_or_credential_is_an_error() {
    for (line, meant) in [
        ("endpiont = 'x'", "endpoint"),
        ("end_point = 'x'", "endpoint"),
        ("server = 'http://localhost'", "endpoint"),
        ("acess_key_id = 'x'", "access_key_id"),
        ("accessKeyId = 'x'", "access_key_id"),
        ("access_key = 'x'", "access_key_id"),
        ("secret_key = 'Qz7'", "secret_access_key"),
        ("aws_secret_acess_key = 'Qz7'", "secret_access_key"),
        ("regoin = 'x'", "region"),
        ("lock = 'redis://:Qz7@localhost'", "conditional_put"),
    ] {
        let key = line.split(' ').next().unwrap();
        let expected = format!("line 9, column 1: aws.{key} is not a known setting; did you mean {meant}?");
        assert_fails(&text("s3://b", &format!("[aws]\n{line}")), &expected);
    }
    assert_fails(&text("gs://b", "[gcp]\nservice_acount = 'x'"), "did you mean service_account?");
    assert_fails(&text("azure://c", "[azure]\nstorage_key = 'Qz7'"), "did you mean storage_account_key?");
}

#[test]
fn other_unknown_keys_get_a_notice() {
    let extra = "[aws]\nforce_path_style = '$UNSET'\nendpiont = 'x'\nendpoint = 'http://localhost'";
    let notices = parse(&text("s3://b", extra)).unwrap().notices;
    let expected =
        ["force_path_style", "endpiont"].map(|k| format!("aws.{k} has no effect: it is not a known setting"));
    assert_eq!(notices, expected);
}

#[test]
fn unusable_values_are_refused() {
    for (extra, expected) in [
        ("[aws]\nsecret_access_key = 'Qz7$Qz7'", "write $$"),
        ("[aws]\nconditional_put = 'reddis://:Qz7@localhost'", "aws.conditional_put must be etag, or"),
        ("[aws]\nendpoint = 'a'\nendpoint_url = 'b'", "aws.endpoint_url contradicts aws.endpoint"),
        ("storage_class = 'très froid'", "must be one word"),
    ] {
        assert_fails(&text("s3://b", extra), expected);
    }
}

#[test]
fn only_a_remote_bucket_has_a_disk_cache() {
    let config = parse(&text("s3://b", "")).unwrap();
    assert_eq!((config.cache_dir.as_path(), config.cache_bytes), (Path::new("/home/cache"), 2_000_000_000));

    let unset = |url| text(url, "").replace(":-/home", "");
    assert_fails(&unset("s3://b"), "cache.dir uses the environment variable HOME");
    for text in [unset("memory:///"), unset("file:///data"), unset("s3://b").replace("= 2", "= -1")] {
        assert_eq!(parse(&text).unwrap().cache_bytes, 0);
    }
}

#[test]
fn settings_know_their_file() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("my.toml");
    std::fs::write(&path, text("s3://b", "[aws]\nregion = 'x'")).unwrap();
    assert!(bucket(Config::load(&path).unwrap()).settings[0].at.to_string().ends_with("my.toml:9:1"));
}
