//! What a server, or a pair, costs while nothing happens.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use crate::server::Owned;
use crate::table::{Figure, Target};

/// Counts store requests, and each node's CPU time, for `window`.
pub fn measure(server: &Owned, window: Duration) -> Result<Vec<Figure>> {
    let cpu_times = || server.nodes.iter().map(|node| node.daemon.process().cpu_time()).collect::<Result<Vec<_>>>();
    server.proxy().take_counts();
    let before = cpu_times()?;
    sleep(window);
    let (requests, after) = (server.proxy().take_counts(), cpu_times()?);

    let minutes = window.as_secs_f64() / 60.0;
    let per_minute = Figure::cost("store requests a minute", requests.total() as f64 / minutes);
    let mut figures = vec![per_minute.note(requests.per(minutes)).target(Target::Under(5.0))];
    let roles: &[_] = if server.nodes.len() == 1 { &[""] } else { &[", leader", ", standby"] };
    for ((role, before), after) in roles.iter().zip(before).zip(after) {
        let percent = (after - before).div_duration_f64(window) * 100.0;
        figures.push(Figure::cost(&format!("% of a core{role}"), percent).target(Target::Under(1.0)));
    }
    Ok(figures)
}
