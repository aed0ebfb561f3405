//! Every section and key that ZeroFS accepts, our own `[cluster]`, and which of them have no effect here.

use crate::document::Node;
use crate::error::ConfigError;
use crate::substitute::{self, Env};

use Kind::*;

struct Key {
    name: &'static str,
    kind: Kind,
    required: bool,
    /// Why the key has no effect, if the operator should be told.
    ignored: Option<&'static str>,
}

enum Kind {
    Section(&'static [Key]),
    /// A section of strings under any keys.
    CloudSection,
    List(&'static Kind),
    Text,
    OneOf(&'static [&'static str]),
    Address,
    Boolean,
    Number,
    WholeNumber,
    /// A user or group id.
    Id,
}

const fn optional(name: &'static str, kind: Kind) -> Key {
    Key { name, kind, required: false, ignored: None }
}

const fn required(name: &'static str, kind: Kind) -> Key {
    Key { name, kind, required: true, ignored: None }
}

const fn ignored(name: &'static str, kind: Kind, reason: &'static str) -> Key {
    Key { name, kind, required: false, ignored: Some(reason) }
}

const ENGINE_TUNING: &str = "it tunes ZeroFS's storage engine, which this server does not use";

const FILE: &[Key] = &[
    required("cache", Section(CACHE)),
    required("storage", Section(STORAGE)),
    required("servers", Section(SERVERS)),
    optional("filesystem", Section(FILESYSTEM)),
    optional("lsm", Section(LSM)),
    optional("replication", Section(REPLICATION)),
    optional("cluster", Section(CLUSTER)),
    optional("telemetry", Section(&[optional("enabled", Boolean)])),
    optional("gc", Section(GC)),
    optional("prometheus", Section(&[ADDRESSES])),
    optional("aws", CloudSection),
    optional("azure", CloudSection),
    optional("gcp", CloudSection),
];

const CACHE: &[Key] = &[
    required("dir", Text),
    required("disk_size_gb", Number),
    optional("memory_size_gb", Number),
    ignored("warm_metadata", OneOf(&["off", "filters_index", "full"]), ENGINE_TUNING),
];

const STORAGE: &[Key] =
    &[required("url", Text), required("encryption_password", Text), optional("storage_class", Text)];

const FILESYSTEM: &[Key] =
    &[optional("max_size_gb", Number), optional("compression", Text), optional("ignore_fsync", Boolean)];

const SERVERS: &[Key] = &[
    optional("ninep", Section(LISTENER)),
    ignored("nfs", Section(&[ADDRESSES]), "this server speaks 9P only, not NFS"),
    ignored("nbd", Section(LISTENER), "this server speaks 9P only, not NBD"),
    optional("rpc", Section(LISTENER)),
    ignored(
        "webui",
        Section(&[ADDRESSES, required("uid", Id), required("gid", Id)]),
        "this server's console is at the addresses of [prometheus]",
    ),
];

const ADDRESSES: Key = optional("addresses", List(&Address));
const LISTENER: &[Key] = &[ADDRESSES, optional("unix_socket", Text)];

const LSM: &[Key] = &[
    optional("flush_interval_secs", WholeNumber),
    optional("sync_writes", Boolean),
    ignored("l0_max_ssts", WholeNumber, ENGINE_TUNING),
    ignored("max_concurrent_compactions", WholeNumber, ENGINE_TUNING),
];

const GC: &[Key] = &[
    ignored("interval_secs", WholeNumber, ENGINE_TUNING),
    optional("idle_interval_secs", WholeNumber),
    ignored("busy_backlog_interval_secs", WholeNumber, ENGINE_TUNING),
    ignored("busy_backlog_dead_percent", WholeNumber, ENGINE_TUNING),
    ignored("tail_scrub_min_dead_percent", WholeNumber, ENGINE_TUNING),
    ignored("min_batches_per_pass", WholeNumber, ENGINE_TUNING),
    ignored("compact_round_max_mib", WholeNumber, ENGINE_TUNING),
    ignored("read_directed", Boolean, ENGINE_TUNING),
];

const REPLICATION: &[Key] = &[
    required("node_id", Text),
    required("role", OneOf(&["leader", "standby"])),
    optional("replication_listen", Address),
    optional("peers", List(&Text)),
    // ZeroFS 2.3.0 dropped this key, but files written for 2.1 and 2.2 have it.
    optional("force_recovery", Boolean),
    optional("required_copies", WholeNumber),
    optional("journal_dir", Text),
    optional("journal_size_mb", WholeNumber),
];

const CLUSTER: &[Key] =
    &[required("profile", OneOf(&["ha-2", "ha-3"])), required("resource", Text), optional("status_socket", Text)];

/// The usual keys of the cloud sections. Others are accepted too; these can be named in a syntax error.
const CLOUD_KEYS: &[&str] = &[
    "access_key_id",
    "secret_access_key",
    "region",
    "default_region",
    "endpoint",
    "allow_http",
    "conditional_put",
    "storage_account_name",
    "storage_account_key",
    "service_account",
];

/// Checks the keys and types of a whole file, and returns a notice for each part of it that has no effect.
pub(crate) fn check(root: &Node, env: Env) -> Result<Vec<String>, ConfigError> {
    let mut checker = Checker { env, notices: Vec::new() };
    checker.section(root, FILE)?;
    // The one notice that depends on a value: `enabled = false` asks for what we do anyway.
    if let Some(telemetry) = root.get("telemetry")
        && telemetry.get("enabled").map_or(Ok(true), |enabled| enabled.boolean())?
    {
        checker.notice(&telemetry, "this server sends no telemetry");
    }
    Ok(checker.notices)
}

/// Whether any section has a key of this name.
pub(crate) fn has_key(name: &str) -> bool {
    fn within(keys: &[Key], name: &str) -> bool {
        keys.iter().any(|key| key.name == name || matches!(key.kind, Section(keys) if within(keys, name)))
    }
    within(FILE, name) || CLOUD_KEYS.contains(&name)
}

struct Checker<'a> {
    env: Env<'a>,
    notices: Vec<String>,
}

impl Checker<'_> {
    fn section(&mut self, section: &Node, keys: &[Key]) -> Result<(), ConfigError> {
        for (name, node) in section.entries()? {
            let Some(key) = keys.iter().find(|key| key.name == name) else {
                return Err(node.unknown_among(&keys.iter().map(|key| key.name).collect::<Vec<_>>()));
            };
            self.value(&node, &key.kind)?;
            if let Some(reason) = key.ignored {
                self.notice(&node, reason);
            }
        }
        // Checked last, so that a misspelt key is reported where it stands and not as a missing one.
        keys.iter().filter(|key| key.required).try_for_each(|key| section.require(key.name).map(drop))
    }

    fn value(&mut self, node: &Node, kind: &Kind) -> Result<(), ConfigError> {
        match kind {
            Section(keys) => self.section(node, keys),
            CloudSection => node.entries()?.try_for_each(|(_, value)| self.value(&value, &Text)),
            List(kind) => node.items()?.try_for_each(|item| self.value(&item, kind)),
            Text => node.string().map(drop),
            OneOf(words) if words.contains(&node.string()?) => Ok(()),
            OneOf(words) => Err(node.invalid(&format!("must be one of {}", words.join(", ")))),
            // An unset variable matters only in a value that is used, and is reported when that value is read.
            Address if substitute::expand(node.string()?, self.env).is_err() => Ok(()),
            Address => substitute::address(node, self.env).map(drop),
            Boolean => node.boolean().map(drop),
            Number => node.number().map(drop),
            WholeNumber => node.whole_number().map(drop),
            Id => u32::try_from(node.whole_number()?).map(drop).map_err(|_| node.invalid("must fit in 32 bits")),
        }
    }

    fn notice(&mut self, node: &Node, reason: &str) {
        let name = if node.entries().is_ok() { format!("[{}]", node.path()) } else { node.path().to_owned() };
        self.notices.push(format!("{name} has no effect: {reason}"));
    }
}
