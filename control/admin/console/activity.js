// The lower half of the page: the charts, the cache, collection and the volume.

import { Chart } from "./chart.js";
import { byId, bytes, count, element, micros, percent, perSecond, show } from "./text.js";

/** The menu offers those that the node has. */
const LATENCIES = {
  request_write: "Writes",
  request_read: "Reads",
  request_fsync: "fsync",
  request_other: "Other requests",
  replication_ack: "Standby's answer",
  replication_check: "Check of the copies",
  segment_upload: "Uploads",
  marker_request: "Marker",
};

const latency = new Chart("latency", micros);
const requests = new Chart("requests", perSecond(count));
const throughput = new Chart("throughput", perSecond(bytes), 1024);

/** Without a `state` the charts go on, and show the gap. */
export function showActivity(state, history, now) {
  if (state) offerLatencies(state);
  const timed = (name) => (interval) => interval.latencies[byId("timed").value]?.[name];
  const rate = (name) => (interval) => interval.rates[name];
  latency.draw(history, now, { p50: timed("p50"), p99: timed("p99") });
  requests.draw(history, now, {
    All: rate("total_operations"),
    Reads: rate("read_operations_total"),
    Writes: rate("write_operations_total"),
  });
  throughput.draw(history, now, { Read: rate("bytes_read_total"), Written: rate("bytes_written_total") });

  const measures = state?.measures ?? {};
  show("cache", ...cache(measures, history.current?.rates ?? {}));
  show("collection", ...collection(measures));
  show("volume", ...volume(measures, state?.checks));
}

function offerLatencies({ latencies, role }) {
  const menu = byId("timed");
  const names = Object.keys(LATENCIES).filter((name) => name in latencies);
  if (names.join() === [...menu.options].map((option) => option.value).join()) return;
  const chosen = menu.value || (role === "replica" ? "request_read" : "request_write");
  menu.replaceChildren(...names.map((name) => new Option(LATENCIES[name], name, false, name === chosen)));
}

function cache({ cache_hits_total: hits, cache_misses_total: misses }, rates) {
  const share = (hits, misses) => percent(hits / (hits + misses));
  return [
    bar([hits], hits + misses),
    facts({
      "Hit rate since the start": share(hits, misses),
      "Hit rate now": share(rates.cache_hits_total, rates.cache_misses_total),
      "Hits": count(hits),
      "Misses": count(misses),
    }),
  ];
}

function collection(measures) {
  const parts = [measures.log_live_bytes, measures.log_held_bytes, measures.log_reclaimable_bytes];
  const passes = measures.collection_passes_total;
  const [live, held, garbage] = parts.map(bytes);
  const deleted = bytes(measures.collection_deleted_bytes_total);
  const work = passes > 0 ? `${deleted} in ${passes} ${passes === 1 ? "pass" : "passes"}` : deleted;
  return [
    bar(parts, measures.log_stored_bytes),
    facts(
      { "Live": live, "Held by checkpoints": held, "Garbage": garbage, "Deleted": passes === 0 ? "No pass yet" : work },
      3,
    ),
  ];
}

function volume({ used_bytes: used, max_bytes: limit, used_inodes: inodes, store_errors_total: errors }, checks) {
  return [
    limit !== undefined && bar([used], limit),
    facts({
      "File data": limit === undefined ? bytes(used) : `${bytes(used)} of ${bytes(limit)}`,
      "Inodes": count(inodes),
      ...(errors !== undefined && { "Failed requests to the bucket": count(errors) }),
      ...(checks && {
        "Refused writes": count(checks.refused_writes),
        "Unconfirmed writes": count(checks.unconfirmed_writes),
        "Failed checks": count(checks.failed_checks),
      }),
    }),
  ];
}

/** The first `keyed` rows get the colours of the bar's parts. */
function facts(rows, keyed = 0) {
  const row = ([name, value], index) =>
    element(index < keyed ? `div.keyed.series-${index}` : "div", element("dt", name), element("dd", value));
  return element("dl.facts", ...Object.entries(rows).map(row));
}

/** It only illustrates the figures below it. */
function bar(parts, whole) {
  const spans = parts.map((part, index) => {
    const span = element(`span.series-${index}`);
    span.style.width = `${((100 * part) / whole || 0).toFixed(1)}%`;
    return span;
  });
  return element("div.bar", ...spans);
}
