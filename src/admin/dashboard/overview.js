// Rates, latency and each core's load, from the differences between one status and the next.

import { SPAN_MS, chart } from "./chart.js";
import { card, columns, el, show, stack, table } from "./elements.js";
import { PROTOCOLS, bytes, count, micros, percent, rate, sum } from "./format.js";

const samples = [];
let last;

/** Of the syncs between two readings of the buckets, taking each bucket to be evenly filled. */
function quantile(buckets, earlier, fraction) {
  const counts = buckets.map(([, total], at) => total - earlier[at][1]);
  let rank = fraction * sum(counts);
  for (const [at, inBucket] of counts.entries()) {
    const [low, high] = [buckets[at - 1]?.[0] ?? 0, buckets[at][0]];
    if (inBucket > 0 && rank <= inBucket) return high == null ? low : low + ((high - low) * rank) / inBucket;
    rank -= inBucket;
  }
  return null;
}

export function record(status) {
  const [time, before] = [performance.now(), last];
  last = { time, status };
  while (samples[0]?.time < time - SPAN_MS) samples.shift();
  const hasRestarted = (core, at) => core.cpu_microseconds > (status.load[at]?.cpu_microseconds ?? 0);
  if (before?.status.cores !== status.cores || before.status.load.some(hasRestarted)) return;
  const each = (total) => (Math.max(0, total(status) - total(before.status)) * 1000) / (time - before.time);
  const sync = (fraction) => quantile(status.storage.sync_buckets, before.status.storage.sync_buckets, fraction);
  samples.push({
    time,
    received: each((it) => sum(Object.values(it.messages.received))),
    delivered: each((it) => it.messages.delivered),
    dropped: each((it) => it.messages.dropped),
    refused: each((it) => it.messages.refused),
    bytesIn: each((it) => it.bytes_received),
    bytesOut: each((it) => it.bytes_sent),
    syncMedian: sync(0.5),
    syncTail: sync(0.99),
    cores: status.load.map((core, at) => ({
      index: at,
      connections: core.connections,
      delay: core.delay_microseconds,
      load: Math.min(1, each((it) => it.load[at].cpu_microseconds) / 1e6),
      received: each((it) => it.load[at].received),
      delivered: each((it) => it.load[at].delivered),
    })),
  });
}

const highest = (name) => (sample) => Math.max(...sample.cores.map((core) => core[name]));
const charts = [
  chart("Messages", {
    Received: (it) => it.received,
    Delivered: (it) => it.delivered,
    Dropped: (it) => it.dropped,
    Refused: (it) => it.refused,
  }, rate, { least: 10 }),
  chart("Latency", {
    "Sync p50": (it) => it.syncMedian,
    "Sync p99": (it) => it.syncTail,
    "Wait for a core": highest("delay"),
  }, micros, { least: 1000 }),
  chart("Traffic", { In: (it) => it.bytesIn, Out: (it) => it.bytesOut }, (it) => `${bytes(it)}/s`, { least: 2048, base: 1024 }),
  chart("Load", {
    "Busiest core": highest("load"),
    Mean: (it) => sum(it.cores.map((core) => core.load)) / it.cores.length,
  }, percent, { least: 0.1 }),
];
const [tiles, cores, losses] = [el("div", { className: "tiles" }), el("div"), el("div")];

function tile(name, value, detail) {
  return el("div", { className: "tile" }, el("span", {}, name), el("strong", {}, value), el("span", {}, detail));
}

function refresh() {
  if (!last) return;
  const { connections, messages, sessions, storage, subscriptions, retained } = last.status;
  const used = Object.keys(PROTOCOLS).filter((key) => connections[key]);
  show(
    tiles,
    tile("Connections", count(sum(Object.values(connections))), used.map((key) => `${count(connections[key])} ${PROTOCOLS[key]}`).join(", ")),
    tile("Subscriptions", count(subscriptions), `${count(retained)} retained`),
    tile("Stored sessions", count(sessions.stored), `${count(sessions.offline)} offline`),
    tile("Queued", count(messages.queued), "messages"),
    tile("Streams", count(storage.streams), `${count(storage.partitions)} partitions`),
    tile("On disk", bytes(storage.bytes), `${count(storage.syncs)} syncs`),
  );
  charts.forEach((it) => it.draw(samples));
  show(cores, table(samples.at(-1)?.cores ?? [], [
    ["Core", (it) => it.index],
    ["Load", (it) => el("meter", { value: it.load })],
    ["", (it) => percent(it.load), "number"],
    ["Clients", (it) => count(it.connections), "number"],
    ["In", (it) => rate(it.received), "number"],
    ["Out", (it) => rate(it.delivered), "number"],
  ], "Measuring…"));
  const reasons = (fate, counts) => Object.entries(counts).filter(([, total]) => total).map((it) => [fate, ...it]);
  show(losses, table([...reasons("Dropped", messages.dropped_by_reason), ...reasons("Refused", messages.refused_by_reason)], [
    ["Fate", (it) => it[0]],
    ["Reason", (it) => it[1].replaceAll("_", " ")],
    ["Messages", (it) => count(it[2]), "number"],
  ], "Nothing has been dropped or refused."));
}

export const overview = {
  element: stack(tiles, columns(charts.map((it) => it.element), card("Cores", cores), card("Dropped and refused since the start", losses))),
  refresh,
};
