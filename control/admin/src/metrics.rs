//! Prometheus's text format. A value that is not known is left out, so that no alert takes it for 0.

use std::fmt::{self, Display};

use hdrhistogram::Histogram;

use crate::token::Access;
use crate::{Mode, Role, Status};

#[rustfmt::skip]
const BUCKET_MICROS: [u64; 19] = [
    25, 50, 100, 250, 500,
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

#[derive(Clone, Debug)]
pub struct Latency {
    /// Such as `replication_ack`, which is exported as `zerofs_replication_ack_seconds`.
    pub name: &'static str,
    /// One line, without backslashes.
    pub help: &'static str,
    pub micros: Histogram<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Measure {
    /// Without the `zerofs_` in front.
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    pub value: u64,
}

impl Measure {
    pub fn counter(name: &'static str, help: &'static str, value: u64) -> Self {
        Self { name, help, is_counter: true, value }
    }

    pub fn gauge(name: &'static str, help: &'static str, value: u64) -> Self {
        Self { name, help, is_counter: false, value }
    }
}

pub(crate) struct Metrics {
    pub access: Access,
    pub measures: Vec<Measure>,
    pub status: Status,
    pub latencies: Vec<Latency>,
}

impl Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (status, mut page) = (&self.status, Page(f));
        let node = status.node_id.as_deref().filter(|_| self.access == Access::Admin).map(|id| (id, 1));
        page.labelled("node_info", "The node's name, for a scrape with the admin token.", "node_id", node)?;
        let roles = Role::ALL.map(|role| (role.name(), u8::from(role == status.role)));
        page.labelled("ha_role", "1 for the node's role.", "role", roles)?;
        let modes = Mode::ALL.map(|mode| (mode.name(), u8::from(Some(mode) == status.mode)));
        page.labelled("replication_mode", "1 for the pair's mode.", "mode", modes)?;
        let positions = status.positions.known();
        page.labelled("log_position", "Positions in the log: segment x 32 MiB + offset.", "kind", positions)?;

        let seconds = |ms: u64| ms as f64 / 1e3;
        page.gauge("serving", "1 while the node holds serving authority.", Some(u8::from(status.serving)))?;
        page.gauge("authority_seconds", "What is left of the grant.", status.authority_ms.map(seconds))?;
        page.gauge("writer_epoch", "The epoch of the volume's writer.", status.epoch)?;
        page.gauge("lineage_token", "Grows when acknowledged writes may have been lost.", status.token)?;
        let (covered, copies) = (u8::from(status.covered), status.replication);
        page.gauge("replication_covered", "1 if the standby has all that was acknowledged.", Some(covered))?;
        let journals = status.journals.map(u8::from);
        page.gauge("replication_journals", "1 if fsync waits for the two journals, 0 if for the bucket.", journals)?;
        let known = |count| (status.role != Role::Starting).then_some(count);
        page.gauge("replication_copies", "The copies that an acknowledged write has.", known(copies.copies))?;
        page.gauge("replication_required_copies", "The copies that a write needs.", known(copies.required))?;
        let silence = status.peer.as_ref().map(|peer| seconds(peer.silent_ms));
        page.gauge("peer_silence_seconds", "The time since the peer was last heard.", silence)?;

        // Until the marker has been read, a 0 would look like a reset.
        if status.epoch.is_some() {
            page.counter("failovers_total", "How often the volume has changed leader.", status.failovers)?;
        }
        if let Some(checks) = &status.checks {
            let (stopped, until) = (u8::from(checks.writes_stopped.is_some()), copies.single_copy_until.unwrap_or(0));
            page.gauge("replication_writes_stopped", "1 while writes are refused for want of copies.", Some(stopped))?;
            page.gauge("replication_disks", "The copies that there are when all is well.", Some(checks.disks))?;
            let help = "The nodes that DRBD is not connected to, a witness included.";
            page.gauge("replication_absent_peers", help, Some(checks.absent_peers))?;
            let help = "When the single-copy decision ends, or 0 if none stands.";
            page.gauge("replication_single_copy_until_seconds", help, Some(until))?;
            let help = "Writes and fsyncs that got EROFS, and changed nothing.";
            page.counter("replication_refused_writes_total", help, checks.refused_writes)?;
            let help = "Writes and fsyncs that got EIO, since their copies could not be confirmed.";
            page.counter("replication_unconfirmed_writes_total", help, checks.unconfirmed_writes)?;
            let help = "Checks of the copies that got no reading in time.";
            page.counter("replication_failed_checks_total", help, checks.failed_checks)?;
        }
        for &Measure { name, help, is_counter, value } in &self.measures {
            if is_counter { page.counter(name, help, value) } else { page.gauge(name, help, Some(value)) }?;
        }
        self.latencies.iter().try_for_each(|latency| page.histogram(latency))
    }
}

struct Page<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl Page<'_, '_> {
    fn gauge(&mut self, name: &str, help: &str, value: Option<impl Display>) -> fmt::Result {
        self.family(name, "gauge", help)?;
        value.map_or(Ok(()), |value| self.sample(name, value))
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.family(name, "counter", help)?;
        self.sample(name, value)
    }

    fn labelled<'a>(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        samples: impl IntoIterator<Item = (&'a str, impl Display)>,
    ) -> fmt::Result {
        self.family(name, "gauge", help)?;
        samples.into_iter().try_for_each(|(text, value)| {
            let text = text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            self.sample(format_args!("{name}{{{label}=\"{text}\"}}"), value)
        })
    }

    /// The buckets and the sum are as precise as the histogram's significant figures.
    fn histogram(&mut self, Latency { name, help, micros }: &Latency) -> fmt::Result {
        self.family(format_args!("{name}_seconds"), "histogram", help)?;
        let recorded: Vec<_> = micros.iter_recorded().map(|at| (at.value_iterated_to(), at.count_at_value())).collect();
        for bound in BUCKET_MICROS {
            let within = recorded.iter().take_while(|(value, _)| micros.lowest_equivalent(*value) <= bound);
            let (le, count) = (bound as f64 / 1e6, within.map(|(_, count)| count).sum::<u64>());
            self.sample(format_args!("{name}_seconds_bucket{{le=\"{le}\"}}"), count)?;
        }
        self.sample(format_args!("{name}_seconds_bucket{{le=\"+Inf\"}}"), micros.len())?;
        // In whole numbers, since a sum that rounding made smaller would be read as a restart.
        let parts = recorded.iter().map(|&(value, n)| u128::from(micros.median_equivalent(value)) * u128::from(n));
        self.sample(format_args!("{name}_seconds_sum"), parts.sum::<u128>() as f64 / 1e6)?;
        self.sample(format_args!("{name}_seconds_count"), micros.len())
    }

    fn family(&mut self, name: impl Display, kind: &str, help: &str) -> fmt::Result {
        writeln!(self.0, "# HELP zerofs_{name} {help}\n# TYPE zerofs_{name} {kind}")
    }

    fn sample(&mut self, series: impl Display, value: impl Display) -> fmt::Result {
        writeln!(self.0, "zerofs_{series} {value}")
    }
}
