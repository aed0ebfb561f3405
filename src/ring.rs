//! Which driver of the ring a server uses.

use std::env;

use anyhow::bail;
use zf_engine::ring::Driver;

const VARIABLE: &str = "ZEROFS_FAST_RING";
/// The drivers that need the cargo feature of their name.
const OPTIONAL: [&str; 2] = ["glommio", "tokio-uring"];

pub(crate) fn chosen_driver() -> anyhow::Result<Driver> {
    let Some(name) = env::var_os(VARIABLE).filter(|name| !name.is_empty()) else { return Ok(Driver::default()) };
    let name = name.to_string_lossy();
    let Some(&driver) = Driver::ALL.iter().find(|driver| driver.to_string() == name) else {
        if OPTIONAL.contains(&&*name) {
            bail!("{VARIABLE} is {name}, which this binary lacks; build it with `--features {name}`");
        }
        let known: Vec<_> = Driver::ALL.iter().map(Driver::to_string).collect();
        bail!("{VARIABLE} is {name:?}, which is no driver; this binary has {}", known.join(", "));
    };
    tracing::info!("the ring's driver is {driver}");
    Ok(driver)
}
