//! `flush`, `checkpoint` and `backup`. What changes a served volume goes through its server, and the rest to storage.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, anyhow, ensure};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use zf_admin::{Plain, utc};
use zf_config::{Config, Storage};
use zf_rpc::messages::{Checkpoints, Named};
use zf_rpc::{Client, Code, Target};
use zf_store::{Aside, Copied, Restored, Snapshot, Unlocked, VolumeOptions};

use crate::ConfigArg;
use crate::admin::Admin;
use crate::memory::Shares;
use crate::server::{bucket_options, place, system, volume_options};

#[derive(clap::Subcommand)]
pub enum CheckpointCommand {
    /// Keep the filesystem as it is now, with all that has been acknowledged; needs the server
    Create(NamedArgs),
    /// List the checkpoints, oldest first
    List {
        #[command(flatten)]
        config: ConfigArg,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show one checkpoint
    Info(NamedArgs),
    /// Delete a checkpoint, so that its data can be collected; needs the server
    Delete(NamedArgs),
    /// Put the filesystem back to a checkpoint, after making one of it as it is; stop all servers first
    Restore {
        #[command(flatten)]
        named: NamedArgs,
        /// Go ahead although the bucket's last server did not stop cleanly; one that still runs is stopped by this
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct NamedArgs {
    #[command(flatten)]
    config: ConfigArg,
    /// The checkpoint's name
    name: String,
}

#[derive(clap::Args)]
pub struct BackupArgs {
    #[command(flatten)]
    config: ConfigArg,
    /// A storage URL or a directory; a bucket is reached with the configuration's own [aws], [azure] or [gcp]
    #[arg(required_unless_present = "dest_config")]
    dest: Option<String>,
    /// Take the destination and its credentials from this configuration file instead
    #[arg(long, value_name = "FILE", conflicts_with = "dest")]
    dest_config: Option<PathBuf>,
    /// The checkpoint to copy [default: a new one, which needs the server and is deleted afterwards]
    #[arg(long, value_name = "NAME")]
    checkpoint: Option<String>,
}

pub async fn flush(config: &ConfigArg) -> anyhow::Result<()> {
    connect(&config.load()?).await?.call::<()>("Flush", ()).await?;
    print("Everything that was acknowledged is durable.\n")
}

impl CheckpointCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Create(NamedArgs { config, name }) => {
                let ask = Named { name: name.clone() };
                connect(&config.load()?).await?.call::<Checkpoints>("CreateCheckpoint", ask).await?;
                print(&format!("Created the checkpoint {name:?}.\n"))
            }
            Self::Delete(NamedArgs { config, name }) => {
                connect(&config.load()?).await?.call::<()>("DeleteCheckpoint", Named { name: name.clone() }).await?;
                print(&format!("Deleted the checkpoint {name:?}.\n"))
            }
            Self::List { config, json } => {
                let (aside, options) = open(&config.load()?).await?;
                let all = aside.snapshots(&options).await?.0;
                let entry = |it: &Snapshot| serde_json::json!({ "name": it.name, "id": it.id.to_string(), "created": created(it) });
                let line = |it: &Snapshot| format!("{}  {}\n", created(it), Plain(&it.name));
                print(&match json {
                    true => format!("{:#}\n", all.iter().map(entry).collect::<serde_json::Value>()),
                    false => all.iter().map(line).collect(),
                })
            }
            Self::Info(NamedArgs { config, name }) => {
                let (aside, options) = open(&config.load()?).await?;
                let found = aside.snapshots(&options).await?.named(&name)?;
                print(&format!("name     {}\nid       {}\ncreated  {}\n", Plain(&name), found.id, created(&found)))
            }
            Self::Restore { named: NamedArgs { config, name }, force } => restore(&config.load()?, &name, force).await,
        }
    }
}

async fn restore(config: &Config, name: &str, may_fence: bool) -> anyhow::Result<()> {
    ensure!(connect(config).await.is_err(), "the server is running; stop it first, and a pair's other node too");
    let (aside, options) = open(config).await?;
    if let Some(dir) = config.storage.directory() {
        let (owner, user) = (dir.metadata()?.uid(), rustix::process::geteuid().as_raw());
        ensure!(
            owner == user,
            "run this as the owner of {} (uid {owner}), or the server could not use the new files",
            dir.display()
        );
    }
    // Another user's files in the server's disk cache would be in its way.
    let (bucket_options, _threads) = bucket_options(&Config { cache_bytes: 0, ..config.clone() }, &Admin::default())?;
    let bucket = Unlocked::of(&aside, options.clone(), bucket_options);
    let Restored { to, undo } = zf_store::restore(&aside, bucket, name, may_fence, &options).await?;
    print(&format!(
        "The filesystem is as it was at {}. Start the server again.\n\
         The checkpoint {:?} has it as it was until now; delete that when you are sure.\n",
        created(&to),
        undo.name
    ))
}

pub async fn backup(BackupArgs { config: file, dest, dest_config, checkpoint }: BackupArgs) -> anyhow::Result<()> {
    let config = file.load()?;
    let dest = match (dest, dest_config) {
        (Some(url), _) => Config::load_storage_at(&file.path, &url)?,
        (None, path) => Config::load(&path.expect("one of the two is required"))?.storage,
    };
    ensure!(dest.is_lasting(), "{dest} would be lost when this command ends");
    let (aside, options) = open(&config).await?;
    let Some(name) = checkpoint else {
        // The same for each run, so that one which was killed leaves nothing for long.
        let name = format!("backup to {dest}");
        let (ask, server) = (
            Named { name: name[..name.floor_char_boundary(zf_store::MAX_NAME_BYTES)].into() },
            connect(&config).await?,
        );
        let deleted = server.call::<()>("DeleteCheckpoint", ask.clone()).await;
        deleted.or_else(|error| if error.code() == Some(Code::NotFound) { Ok(()) } else { Err(error) })?;
        let ours = server.call::<Checkpoints>("CreateCheckpoint", ask.clone()).await?;
        let copied = copy(&aside, &ask.name, &dest, &options).await;
        let delete = async {
            let server = connect(&config).await?;
            // A run that overlaps this one has replaced it with its own.
            if server.call::<Checkpoints>("GetCheckpointInfo", ask.clone()).await? == ours {
                server.call::<()>("DeleteCheckpoint", ask.clone()).await?;
            }
            anyhow::Ok(())
        };
        let deleted = delete.await;
        return copied.and(
            deleted.with_context(|| format!("the backup is complete, but the checkpoint {:?} is left", ask.name)),
        );
    };
    copy(&aside, &name, &dest, &options).await
}

async fn copy(source: &Aside, name: &str, dest: &Storage, options: &VolumeOptions) -> anyhow::Result<()> {
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?);
    let show = |copied: Copied| {
        bar.set_length(copied.to_send);
        bar.set_position(copied.sent);
    };
    let copied = zf_store::back_up(source, name, place(dest)?, options, show).await;
    bar.finish_and_clear();
    let Copied { sent, kept, .. } = copied?;
    print(&format!("{dest} has the backup: {} sent, {} there already.\n", HumanBytes(sent), HumanBytes(kept)))
}

pub(crate) async fn open(config: &Config) -> anyhow::Result<(Aside, VolumeOptions)> {
    let aside = Aside::open(place(&config.storage)?, config.password.expose(), system()).await?;
    Ok((aside, volume_options(config, &Shares::of(config))))
}

/// To the server of this configuration. Of a pair, that must be the leader.
async fn connect(config: &Config) -> anyhow::Result<Client> {
    let mut failure =
        anyhow!("this goes through the server, which needs an address or a unix_socket under [servers.rpc]");
    let unix = config.rpc_socket.clone().map(Target::Unix);
    for target in unix.into_iter().chain(config.rpc_addresses.iter().copied().map(Target::Tcp)) {
        match Client::connect(&target).await {
            Ok(client) => return Ok(client),
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

fn created(snapshot: &Snapshot) -> String {
    utc(snapshot.created.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()).to_string()
}

fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes())?)
}
