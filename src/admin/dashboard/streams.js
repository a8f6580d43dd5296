// Streams with the lag of the groups that read them, and the details of one stream or group.

import { get } from "./api.js";
import { card, el, facts, link, show, stack, table, text, texts, warning } from "./elements.js";
import { bytes, count } from "./format.js";

const element = stack();

async function all() {
  const [{ streams }, { groups }] = await Promise.all([get("streams"), get("groups")]);
  const lags = (stream) => groups.filter((group) => Object.hasOwn(group.lag_by_stream, stream))
    .map((group) => el("div", {}, link("streams", "group", group.name), `: ${count(group.lag_by_stream[stream])}`));
  return [
    card("Streams", table(streams, [
      ["Stream", (it) => link("streams", "stream", it.name)],
      ["Lag of each group", (it) => lags(it.name)],
      ["Collects", (it) => texts(it.filters)],
      ["Partitions", (it) => count(it.partitions), "number"],
      ["Records", (it) => count(it.records), "number"],
      ["Size", (it) => bytes(it.bytes), "number"],
    ], "There are no streams. Make one with: tercet stream create NAME --filter FILTER")),
    card("Consumer groups", table(groups, [
      ["Group", (it) => link("streams", "group", it.name)],
      ["Protocol", (it) => it.protocol],
      ["State", (it) => it.state],
      ["Members", (it) => count(it.member_count), "number"],
      ["Lag", (it) => count(it.lag), "number"],
    ], "There are no consumer groups.")),
  ];
}

async function stream(name) {
  const it = await get(`streams/${encodeURIComponent(name)}`);
  const configs = Object.entries(it.configs).map(([config, value]) => [config, text(value)]);
  return [
    card(["Stream ", text(it.name)], facts([["Collects", texts(it.filters)], ["Home topic", text(it.home_topic)], ...configs])),
    card("Partitions", table(it.offsets, [
      ["Partition", (row) => [row.partition, row.damaged && warning(" damaged")]],
      ["Start", (row) => count(row.start), "number"],
      ["Stable", (row) => count(row.stable), "number"],
      ["End", (row) => count(row.end), "number"],
      ["Size", (row) => bytes(row.bytes), "number"],
    ])),
  ];
}

async function group(name) {
  const it = await get(`groups/${encodeURIComponent(name)}`);
  return [
    card(["Group ", text(it.name)], facts([["Protocol", it.protocol], ["State", it.state], ["Lag", count(it.lag)]])),
    card("Offsets", table(it.offsets, [
      ["Stream", (row) => link("streams", "stream", row.stream)],
      ["Member", (row) => text(row.member)],
      ["Partition", (row) => row.partition, "number"],
      ["Offset", (row) => count(row.offset), "number"],
      ["End", (row) => count(row.end), "number"],
      ["Lag", (row) => count(row.lag), "number"],
    ], "It has no offsets.")),
    card("Members", table(it.members, [
      ["Member", (row) => text(row.id)],
      ["Client", (row) => text(row.client)],
      ["Host", (row) => row.host],
      ["Partitions", (row) => count(row.partitions), "number"],
    ], "It has no members.")),
  ];
}

export const streams = {
  element,
  async refresh([kind, name], isCurrent) {
    const cards = await (kind === "stream" ? stream : kind === "group" ? group : all)(name);
    if (isCurrent()) show(element, cards);
  },
};
