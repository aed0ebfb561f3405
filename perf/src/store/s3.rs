//! The few S3 calls that the generator makes itself, signed with Signature Version 4.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use hmac_sha256::{HMAC, Hash};

pub const BUCKET: &str = "zf-perf";
pub const REGION: &str = "us-east-1";
pub const ACCESS_KEY: &str = "benchmark";
pub const SECRET_KEY: &str = "only-for-benchmarks";
const TIMEOUT: Duration = Duration::from_secs(60);

pub fn create_bucket(store: SocketAddr) -> Result<()> {
    call(store, "PUT", "", "", &Body::new(&[])).map(drop)
}

/// What a request carries.
pub struct Body<'a> {
    bytes: &'a [u8],
    hash: String,
}

impl<'a> Body<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: hex(Hash::hash(bytes)) }
    }
}

/// How long it takes to store an object, which is then deleted.
pub fn time_upload(store: SocketAddr, body: &Body<'_>) -> Result<Duration> {
    let start = Instant::now();
    call(store, "PUT", "/timed", "", body)?;
    let elapsed = start.elapsed();
    call(store, "DELETE", "/timed", "", &Body::new(&[])).map(|_| elapsed)
}

pub fn stored_bytes(store: SocketAddr) -> Result<u64> {
    let (mut total, mut query) = (0, "list-type=2".to_owned());
    loop {
        let page = call(store, "GET", "", &query, &Body::new(&[]))?;
        total += elements(&page, "<Size>").map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        let Some(token) = elements(&page, "<NextContinuationToken>").next() else { return Ok(total) };
        query = format!("continuation-token={}&list-type=2", escape(token));
    }
}

/// Makes a request of the bucket or of a `path` in it, and returns the reply. `query` must be sorted and escaped, as
/// it is signed.
fn call(store: SocketAddr, method: &str, path: &str, query: &str, body: &Body<'_>) -> Result<String> {
    const SIGNED: &str = "host;x-amz-content-sha256;x-amz-date";
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let scope = format!("{}/{REGION}/s3/aws4_request", &time[..8]);
    let (body_hash, len) = (&body.hash, body.bytes.len());
    let headers = format!("host:{store}\nx-amz-content-sha256:{body_hash}\nx-amz-date:{time}\n");
    let canonical = format!("{method}\n/{BUCKET}{path}\n{query}\n{headers}\n{SIGNED}\n{body_hash}");
    let key = scope.split('/').fold(format!("AWS4{SECRET_KEY}").into_bytes(), |key, part| HMAC::mac(part, key).into());
    let statement = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex(Hash::hash(canonical.as_bytes())));
    let signature = hex(HMAC::mac(statement, key));
    // In HTTP/1.0 a reply is never chunked, and ends with the connection.
    let request = format!(
        "{method} /{BUCKET}{path}?{query} HTTP/1.0\n{headers}content-length:{len}\nauthorization:AWS4-HMAC-SHA256 \
         Credential={ACCESS_KEY}/{scope}, SignedHeaders={SIGNED}, Signature={signature}\n\n"
    );

    let (mut stream, mut reply) = (TcpStream::connect(store)?, String::new());
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(request.replace('\n', "\r\n").as_bytes())?;
    stream.write_all(body.bytes)?;
    stream.read_to_string(&mut reply).context("no reply from the store")?;
    ensure!(matches!(reply.split(' ').nth(1), Some("200" | "204")), "the store answered: {reply}");
    Ok(reply)
}

/// The text after each occurrence of the opening `tag`.
fn elements<'a>(xml: &'a str, tag: &'a str) -> impl Iterator<Item = &'a str> {
    xml.split(tag).skip(1).filter_map(|rest| rest.split('<').next())
}

fn escape(text: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    text.bytes().map(|byte| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

fn hex(digest: [u8; 32]) -> String {
    digest.map(|byte| format!("{byte:02x}")).concat()
}
