//! One `sqlite3` process in WAL mode, which inserts a row in each transaction.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::Database;

pub struct Sqlite {
    process: Child,
    answers: BufReader<ChildStdout>,
    rows: u64,
}

impl Sqlite {
    pub fn create(path: &Path) -> Result<Self> {
        let mut command = Command::new("sqlite3");
        let mut process = command.arg("-bail").arg(path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(process.stdout.take().expect("it is piped"));
        let mut sqlite = Self { process, answers, rows: 0 };
        sqlite.expect("pragma journal_mode = wal;", "wal")?;
        sqlite.expect("pragma synchronous = full; create table rows (body); select 1;", "1").map(|()| sqlite)
    }

    fn expect(&mut self, statements: &str, answer: &str) -> Result<()> {
        let mut line = String::new();
        self.process.stdin.as_ref().context("it has no input")?.write_all(format!("{statements}\n").as_bytes())?;
        self.answers.read_line(&mut line)?;
        ensure!(line.trim_end() == answer, "SQLite has answered {statements:?} with {line:?}, and not {answer:?}");
        Ok(())
    }
}

impl Database for Sqlite {
    fn work(&mut self, time: Duration) -> Result<u64> {
        let (before, deadline) = (self.rows, Instant::now() + time);
        while Instant::now() < deadline {
            self.expect("insert into rows values (randomblob(200)); select 1;", "1")?;
            self.rows += 1;
        }
        self.expect("pragma shrink_memory; pragma integrity_check;", "ok")?;
        self.expect("select count(*) from rows;", &self.rows.to_string()).map(|()| self.rows - before)
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _status = self.process.wait();
    }
}
