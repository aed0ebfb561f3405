//! A machine called node-a, made of namespaces: the calling thread and its children see it, and nobody else does.
//!
//! Its files are the host's, under an overlay that ends with the test. Pacemaker's tools are real, and work on a CIB in
//! a file. The scripts in `tools/` stand in for systemd and for what needs DRBD in the kernel.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::{env, fs, thread};

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::json;
use tempfile::TempDir;

use super::{BINARY, Drbd, captures, outcome};

const CIB: &str = "/srv/cib.xml";
const NODES: [&str; 3] = ["node-a", "node-b", "node-c"];

pub struct Node {
    /// What the server is told.
    drbd: Drbd,
    _dir: TempDir,
}

impl Node {
    /// `site` is put into `/srv/site.toml`. A volume is mounted on `/srv/zerofs`, and has three copies.
    pub fn new(site: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let new_dir = |name: &str| {
            let path = dir.path().join(name);
            fs::create_dir_all(&path).map(|()| path).unwrap()
        };
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET | UnshareFlags::NEWUTS) }.unwrap();
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        mount("none", "/run", "tmpfs", MountFlags::empty(), None).unwrap();
        for (number, lower) in ["/etc", "/usr/lib/ocf", "/var/lib", "/var/log"].into_iter().enumerate() {
            let [upper, work] = ["upper", "work"].map(|part| format!("/run/{part}{number}"));
            fs::create_dir(&upper).and_then(|()| fs::create_dir(&work)).unwrap();
            let options = CString::new(format!("lowerdir={lower},upperdir={upper},workdir={work}")).unwrap();
            mount("none", lower, "overlay", MountFlags::empty(), options.as_c_str()).unwrap();
        }
        fs::create_dir("/run/resource-agents").unwrap();
        new_dir("srv/zerofs");
        mount_bind(new_dir("srv"), "/srv").and_then(|()| mount_bind(new_dir("volume"), "/srv/zerofs")).unwrap();
        rustix::system::sethostname(NODES[0].as_bytes()).unwrap();
        fs::write("/srv/site.toml", site).unwrap();
        fs::write("/srv/votes", "Expected votes:   3\nTotal votes:      3\nFlags:            Quorate\n").unwrap();

        let node = Self { drbd: Drbd::start("/srv".as_ref()), _dir: dir };
        node.run(&["ip", "link", "set", "lo", "up"]).unwrap();
        node.run(&["chmod", "666", "/srv/drbd.sock"]).unwrap();
        node.show("healthy-3");
        node
    }

    /// Has DRBD show a capture, in this site's names.
    pub fn show(&self, state: &str) {
        let mut resource = self.drbd.state(state);
        resource.name = "zerofs".into();
        self.drbd.show_state(resource);

        let status = fs::read_to_string(captures().join(format!("{state}.json"))).unwrap();
        let status =
            status.replace("\"r0\"", "\"zerofs\"").replace("\"n2\"", "\"node-b\"").replace("\"n3\"", "\"node-c\"");
        let peer = |id| json!({ "_peer_node_id": id, "net": { "protocol": "C", "fencing": "resource-and-stonith" } });
        fs::write("/srv/status", status).unwrap();
        fs::write("/srv/show", json!([{ "resource": "zerofs", "connections": [peer(1), peer(2)] }]).to_string())
            .unwrap();
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/tools");
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", tools.display()));
        command.env("STATE_DIR", "/srv").env("CIB_file", CIB).env("OCF_ROOT", "/usr/lib/ocf");
        command
    }

    pub fn run(&self, words: &[&str]) -> Result<String, String> {
        outcome(&mut self.command(words))
    }

    /// `zerofs-fast cluster ARGUMENTS`
    pub fn cluster(&self, arguments: &[&str]) -> Result<String, String> {
        self.run(&[&[BINARY, "cluster"], arguments].concat())
    }

    pub fn status(&self) -> String {
        self.cluster(&["status"]).unwrap()
    }

    /// What the stand-ins were asked to do since the last time.
    pub fn calls(&self) -> String {
        let calls = fs::read_to_string("/srv/calls").unwrap_or_default();
        fs::write("/srv/calls", "").map(|()| calls).unwrap()
    }

    /// Puts a configuration on the volume that leads the server to our status socket.
    pub fn write_config(&self) {
        let config = "[cache]\ndir = ''\ndisk_size_gb = 0\n\
            [storage]\nurl = 'file:///srv/zerofs/data'\nencryption_password = 'the secret password'\n\
            [servers.ninep]\naddresses = ['192.0.2.10:5564', '127.0.0.1:5564']\n\
            [cluster]\nprofile = 'ha-3'\nresource = 'zerofs'\nstatus_socket = '/srv/drbd.sock'\n";
        fs::write("/srv/zerofs/zerofs.toml", config).unwrap();
    }

    /// Prepares the node as `cluster node --kit` does, without a server.
    pub fn install_agents(&self) {
        let installation = json!({
            "profile": "ha-3", "resource": "zerofs", "minor": 0, "mount": "/srv/zerofs", "data_dir": "/srv/zerofs/data",
            "nodes": NODES, "has_tiebreaker": false, "user": "zerofs", "uid": 564, "gid": 564, "health_port": 9091,
        });
        fs::write("/srv/bare.kit", json!({ "installation": installation, "units": {} }).to_string()).unwrap();
        self.cluster(&["node", "--kit", "/srv/bare.kit"]).unwrap();
    }

    /// Runs the plan's `resources.sh` on a cluster that has nothing but its nodes.
    pub fn run_plan(&self) -> Result<String, String> {
        let site = fs::read_to_string("/srv/site.toml").unwrap();
        let node = |(id, name)| {
            // DRBD's agent gives this score to a node whose copy is current.
            let score = format!(r#"<nvpair id="score-{id}" name="master-zerofs-drbd" value="10000"/>"#);
            format!(
                r#"<node id="{id}" uname="{name}"><instance_attributes id="of-{id}">{score}</instance_attributes></node>"#
            )
        };
        let nodes: String = (1..).zip(NODES).filter(|(_, name)| site.contains(name)).map(node).collect();
        let empty = self.run(&["cibadmin", "--empty"])?;
        fs::write(CIB, empty.replace("<nodes/>", &format!("<nodes>{nodes}</nodes>"))).unwrap();
        self.write_plan();
        self.run(&["/srv/plan/resources.sh", CIB])
    }

    fn write_plan(&self) {
        self.cluster(&["plan", "/srv/site.toml", "--out", "/srv/plan"]).unwrap();
    }

    /// Afterwards Pacemaker believes that the group runs on node-a. It takes pcs many seconds, so each site is done once.
    pub fn apply_plan(&self) {
        static CIBS: Mutex<BTreeMap<String, Arc<OnceLock<Vec<u8>>>>> = Mutex::new(BTreeMap::new());
        let site = fs::read_to_string("/srv/site.toml").unwrap();
        let cib = CIBS.lock().unwrap().entry(site).or_default().clone();
        fs::write(CIB, cib.get_or_init(|| self.run_plan().map(|_| fs::read(CIB).unwrap()).unwrap())).unwrap();
        self.write_plan();
        self.run(&["cibadmin", "--modify", "--xml-text", r#"<cib have-quorum="1" dc-uuid="1"/>"#]).unwrap();
        self.simulate(&["--node-up", NODES[0]]);
        let cib = fs::read_to_string(CIB).unwrap();
        let others = NODES[1..].iter().filter(|name| cib.contains(&format!("uname=\"{name}\"")));
        self.simulate(&others.flat_map(|name| ["--node-up", name]).collect::<Vec<_>>());
    }

    /// Has Pacemaker's scheduler react to an event, and takes all that it orders as done. Returns those orders.
    pub fn simulate(&self, event: &[&str]) -> String {
        let said =
            self.run(&[&["crm_simulate", "--simulate", "--xml-file", CIB, "--save-output", CIB], event].concat());
        said.unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.run(&["systemctl", "stop"]);
        if thread::panicking() {
            eprintln!("--- the server's log ---\n{}", fs::read_to_string("/srv/journal").unwrap_or_default());
        }
    }
}
