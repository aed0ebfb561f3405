//! A server with `[replication]`.

use std::sync::Arc;

use sd_notify::NotifyState;
use zf_config::Config;
use zf_engine::ring::Driver;
use zf_engine::{Engine, Listener, Pairing};
use zf_fs::Cause;
use zf_pair::{Exit, Host, Pair, PairOptions, Seat, Socket};
use zf_store::{Place, Volume};

use crate::admin::Admin;
use crate::memory::Shares;
use crate::run::tell_systemd;
use crate::server::{Threads, place, served, start_engine, system, unlock};

/// Runs one node until it has handed over or stopped. `stop` returns whenever the operator has asked for the end, and
/// `announce` is called if the node comes to serve.
pub(crate) async fn run_node(
    config: &Config,
    driver: Driver,
    seat: Seat,
    listeners: &[Listener],
    admin: &Arc<Admin>,
    announce: impl Fn(),
    stop: impl AsyncFn(),
) -> anyhow::Result<Exit> {
    let (outside, (_lease_thread, lease)) = (system(), Threads::start("lease", 1)?);
    admin.open_socket(seat.dir())?;
    let Place::Bucket(bucket) = place(&config.storage)? else {
        unreachable!("a pair uses even a directory as a bucket")
    };
    let join = async {
        let (volume, transfers) = unlock(config, bucket, admin, &outside).await?;
        // A standby caches no file data, so that share is free for the leader's log.
        let options = PairOptions { lease, mirror_memory: Shares::of(config).data };
        anyhow::Ok((Pair::join(seat, volume, options, outside.clone(), move || driver.ring()).await?, transfers))
    };
    let (pair, _transfers) = tokio::select! {
        joined = join => joined?,
        () = stop() => return Ok(Exit::End),
    };
    admin.show(pair.subject());
    // A standby has started too.
    tell_systemd(NotifyState::Ready);
    Ok(pair.run(&Clients { config, driver, listeners, admin, announce }, stop).await?)
}

struct Clients<'a, F> {
    config: &'a Config,
    driver: Driver,
    listeners: &'a [Listener],
    admin: &'a Admin,
    announce: F,
}

impl<F: Fn()> Host for Clients<'_, F> {
    fn open_doors(&self) -> Result<(), Cause> {
        Ok(self.listeners.iter().try_for_each(|listener| listener.listen().map(drop))?)
    }

    fn serve(&self, volume: &Volume, pairing: Pairing<Socket>) -> Result<Engine, Cause> {
        let served = zf_engine::Served { pairing: Some(pairing), ..served(volume) };
        let driver = self.driver;
        let engine = start_engine(self.config, served, self.listeners, self.admin, move || driver.ring())?;
        self.admin.open_desk(volume.desk());
        (self.announce)();
        Ok(engine)
    }
}
