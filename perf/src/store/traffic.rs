//! Finds the requests in an HTTP/1.1 stream, and counts them.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, BufRead, Read};

use anyhow::{Context, Result, ensure};

use crate::report::figure;

/// The first line of a request.
pub struct Request {
    method: String,
    target: String,
}

impl Request {
    /// Reads the head of the next request, if there is one, shows it to `note`, and skips its body.
    pub fn scan(stream: &mut impl BufRead, note: impl FnOnce(Self)) -> Result<bool> {
        let Some(line) = stream.lines().next().transpose()? else { return Ok(false) };
        let (method, rest) = line.split_once(' ').context("not an HTTP request")?;
        let mut body_len = 0;
        for header in stream.lines() {
            let header = header?.to_ascii_lowercase();
            let Some((name, value)) = header.split_once(':') else { break };
            ensure!(name != "transfer-encoding", "a request has no length, which S3 requires");
            if name == "content-length" {
                body_len = value.trim().parse()?;
            }
        }
        note(Self { method: method.into(), target: rest.trim_end_matches(" HTTP/1.1").into() });
        io::copy(&mut stream.take(body_len), &mut io::sink())?;
        Ok(true)
    }

    /// The method, except for the listings and bulk deletions that S3 sends as GET and POST.
    fn kind(&self) -> &str {
        match self.method.as_str() {
            "GET" if self.target.contains("list-type=") => "LIST",
            "POST" if self.target.contains("?delete") => "DELETE",
            method => method,
        }
    }

    /// Whether it deletes objects or reads a segment. While no client reads, only a collector does either.
    pub fn suggests_collection(&self) -> bool {
        let names_segment = || ["/log/", "/segments/"].iter().any(|dir| self.target.contains(dir));
        self.kind() == "DELETE" || self.kind() == "GET" && names_segment()
    }
}

/// Requests by kind.
#[derive(Clone, Default)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    pub fn add(&mut self, request: &Request) {
        *self.0.entry(request.kind().into()).or_default() += 1;
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    /// Describes the counts, each divided by `divisor`.
    pub fn per(&self, divisor: f64) -> impl fmt::Display {
        let parts = self.0.iter().map(|(kind, &count)| format!("{} {kind}", figure(count as f64 / divisor)));
        parts.collect::<Vec<_>>().join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_counted_by_kind_and_bodies_are_not_mistaken_for_them() {
        let mut stream = &b"PUT /b/fs/log/1 HTTP/1.1\r\nContent-Length: 18\r\n\r\nGET / HTTP/1.1\r\n\r\n\
            GET /b?list-type=2&prefix=fs/log/ HTTP/1.1\r\nhost: a:1\r\n\r\n\
            POST /b?delete HTTP/1.1\r\ncontent-length: 1\r\n\r\nx\
            GET /b/fs/log/1 HTTP/1.1\r\n\r\n"[..];
        let (mut counts, mut collecting) = (Counts::default(), Vec::new());
        let mut note = |request: Request| {
            counts.add(&request);
            collecting.push(request.suggests_collection());
        };
        while Request::scan(&mut stream, &mut note).unwrap() {}
        assert_eq!(counts.per(2.0).to_string(), "0.50 DELETE, 0.50 GET, 0.50 LIST, 0.50 PUT");
        assert_eq!(collecting, [false, false, true, true]);
    }
}
