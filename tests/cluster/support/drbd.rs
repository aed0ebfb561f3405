//! The real status socket, with a test in the place of the kernel.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use tokio::net::UnixListener;
use tokio::runtime::{self, Runtime};
use zf_copies::{Source, SourceError, serve_replica};
use zf_drbd::{Device, Protocol, Resource};

type Reading = Result<Resource, SourceError>;
type Script = Arc<dyn Fn() -> Reading + Send + Sync>;

pub fn captures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("control/drbd/tests/captures/utils-9.34")
}

pub struct Drbd {
    pub socket: PathBuf,
    data_dir: PathBuf,
    device: Device,
    kernel: Kernel,
    server: Option<Runtime>,
}

#[derive(Clone)]
struct Kernel {
    script: Arc<Mutex<Script>>,
    readings: Arc<AtomicUsize>,
}

impl Source for Kernel {
    fn read(&mut self) -> Reading {
        let script = self.script.lock().unwrap().clone();
        self.readings.fetch_add(1, SeqCst);
        script()
    }
}

impl Drbd {
    /// It tells of a healthy resource `r0`, whose volume is the filesystem that holds `dir`.
    pub fn start(dir: &Path) -> Self {
        let script: Script = Arc::new(|| Err(SourceError::Late));
        let kernel = Kernel { script: Arc::new(Mutex::new(script)), readings: Arc::default() };
        let (socket, data_dir, device) = (dir.join("drbd.sock"), dir.join("data"), Device::holding(dir).unwrap());
        let mut drbd = Self { socket, data_dir, device, kernel, server: None };
        drbd.show("healthy-2");
        drbd.listen();
        drbd
    }

    pub fn listen(&mut self) {
        let runtime = runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(async { UnixListener::bind(&self.socket) }).unwrap();
        runtime.spawn(serve_replica(listener, Box::new(self.kernel.clone()), Some(self.data_dir.clone())));
        self.server = Some(runtime);
    }

    /// Closes the socket and all its connections.
    pub fn vanish(&mut self) {
        self.server = None;
        fs::remove_file(&self.socket).unwrap();
    }

    /// A capture, with its first volume moved to our device.
    pub fn state(&self, name: &str) -> Resource {
        let protocol = if name == "protocol-a" { Protocol::A } else { Protocol::C };
        let json = fs::read(captures().join(format!("{name}.json"))).unwrap();
        let mut resource = Resource::from_status(&json, Some("r0"), Some(protocol)).unwrap();
        resource.volumes[0].device = self.device;
        resource
    }

    pub fn show(&self, name: &str) {
        self.show_state(self.state(name));
    }

    pub fn show_state(&self, state: Resource) {
        self.answer_with(move || Ok(state.clone()));
    }

    /// For the readings that begin from now on.
    pub fn answer_with(&self, script: impl Fn() -> Reading + Send + Sync + 'static) {
        *self.kernel.script.lock().unwrap() = Arc::new(script);
    }

    /// How many have begun.
    pub fn readings(&self) -> usize {
        self.kernel.readings.load(SeqCst)
    }
}
