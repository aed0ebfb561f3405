// Turns the server's running totals into what happened between one answer and the next.

/** How far back the charts reach. */
export const WINDOW_MS = 120_000;
/** A longer interval, as in a tab that slept, is left out: its average would hide what happened in it. */
const MAX_INTERVAL_MS = 5_000;

export class History {
  /** Oldest first. Each has `from` and `to` on the page's clock, `rates` per second, and `latencies`. */
  intervals = [];
  #last = null;

  /** `state` is null if the node has not answered. */
  record(state, now) {
    const interval = state && this.#last && between(this.#last.state, state);
    if (interval) this.intervals.push({ ...interval, from: this.#last.at, to: now });
    this.intervals = this.intervals.filter(({ from }) => now - from <= WINDOW_MS);
    this.#last = state && { state, at: now };
  }

  /** The interval that ends with the last answer, if there is one. */
  get current() {
    const last = this.intervals.at(-1);
    return last && last.to === this.#last?.at ? last : null;
  }
}

/** Null across a restart, which sets the totals back. */
function between(before, after) {
  const ms = after.uptime_ms - before.uptime_ms;
  if (ms <= 0 || ms > MAX_INTERVAL_MS || after.measures.total_operations < before.measures.total_operations)
    return null;
  return {
    rates: mapValues(after.measures, (total, name) => ((total - before.measures[name]) * 1000) / ms),
    latencies: mapValues(after.latencies, (counts, name) => percentiles(before.latencies[name] ?? {}, counts)),
  };
}

/** Both map microseconds to how often they were recorded. An interval without requests has no percentiles. */
function percentiles(before, after) {
  const added = Object.entries(after)
    .map(([micros, total]) => [Number(micros), total - (before[micros] ?? 0)])
    .filter(([, count]) => count > 0)
    .sort(([a], [b]) => a - b);
  const total = added.reduce((sum, [, count]) => sum + count, 0);
  const at = (share) => {
    let seen = 0;
    return added.find(([, count]) => (seen += count) >= share * total)?.[0];
  };
  return { p50: at(0.5), p99: at(0.99) };
}

const mapValues = (object, map) =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, map(value, name)]));
