//! A headless Chromium, driven over its DevTools pipe. `TEST_CHROMIUM` names the program, if it is not `chromium`.

use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::PATIENCE;

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--no-first-run",
    "--log-level=3",
    // Every tab counts as being looked at.
    "--disable-background-timer-throttling",
    // It reaches nothing but the test's servers.
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

pub struct Browser {
    process: Child,
    pipe: UnixStream,
    _profile: TempDir,
}

pub struct Tab<'a> {
    browser: &'a Browser,
    session: Value,
}

impl Browser {
    pub fn start() -> Self {
        let (profile, (pipe, theirs)) = (TempDir::new().unwrap(), UnixStream::pair().unwrap());
        pipe.set_read_timeout(Some(PATIENCE)).unwrap();
        // Chromium reads from descriptor 3 and writes to 4, which a shell can arrange without `unsafe`.
        let process = Command::new("sh")
            .args(["-c", r#"exec "$0" "$@" 3<&0 4<&0 </dev/null"#])
            .arg(env::var_os("TEST_CHROMIUM").unwrap_or("chromium".into()))
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            // It refuses to start as root otherwise.
            .args(geteuid().is_root().then_some("--no-sandbox"))
            .env("TMPDIR", profile.path())
            .stdin(OwnedFd::from(theirs))
            .process_group(0)
            .spawn()
            .unwrap();
        Self { process, pipe, _profile: profile }
    }

    /// Returns once the console has shown its first answer.
    #[track_caller]
    pub fn open(&self, address: SocketAddr) -> Tab<'_> {
        let target = self.call(None, "Target.createTarget", json!({ "url": format!("http://{address}/") }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        let tab = Tab { browser: self, session: self.call(None, "Target.attachToTarget", attach)["sessionId"].take() };
        tab.until_says("#updated", &["Last answer"]);
        tab
    }

    /// Each message is JSON and a NUL. One call is under way at a time, so all else is an event, and can be dropped.
    fn call(&self, session: Option<&Value>, method: &str, params: Value) -> Value {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = session {
            request["sessionId"] = session.clone();
        }
        (&self.pipe).write_all(format!("{request}\0").as_bytes()).expect("Chromium runs");
        // Unbuffered, since a buffer could swallow the start of an event.
        let messages = BufReader::with_capacity(1, &self.pipe).split(0);
        let mut messages =
            messages.map(|bytes| serde_json::from_slice::<Value>(&bytes.expect("Chromium answers")).unwrap());
        messages.find(|message| message["id"] == 1).expect("Chromium runs")["result"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _ = self.process.wait();
    }
}

impl Tab<'_> {
    /// The value of a JavaScript expression, or null if it throws or the page is loading.
    pub fn eval(&self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        self.browser.call(Some(&self.session), "Runtime.evaluate", params)["result"]["value"].take()
    }

    /// What a reader sees there, with single spaces between the words.
    pub fn text(&self, selector: &str) -> String {
        let text = self.eval(&format!("document.querySelector({selector:?}).innerText"));
        text.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub fn until_says(&self, selector: &str, phrases: &[&str]) {
        self.until(selector, &format!("{phrases:?}"), |text| phrases.iter().all(|phrase| text.contains(phrase)));
    }

    #[track_caller]
    pub fn until(&self, selector: &str, what: &str, holds: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds(&self.text(selector)) {
            assert!(Instant::now() < deadline, "{selector} never showed {what}; the page says: {}", self.text("body"));
            thread::sleep(Duration::from_millis(100));
        }
    }

    /// Types into a field, and presses the button of its form.
    pub fn submit(&self, selector: &str, text: &str) {
        self.eval(&format!("document.querySelector({selector:?}).focus()"));
        self.browser.call(Some(&self.session), "Input.insertText", json!({ "text": text }));
        self.eval(&format!("document.querySelector({selector:?}).form.querySelector('button').click()"));
    }

    pub fn resize(&self, width: u32) {
        let size = json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.browser.call(Some(&self.session), "Emulation.setDeviceMetricsOverride", size);
    }
}
