// Queues, and one queue's settings, counts and oldest messages.

import { get } from "./api.js";
import { card, columns, facts, link, note, show, stack, table, text, texts, warning } from "./elements.js";
import { bytes, count, span } from "./format.js";

const TOTALS = ["received", "accepted", "redelivered", "dead_lettered", "expired", "dropped"];
const element = stack();
const time = (millis) => millis && (millis < 1000 ? `${millis} ms` : span(millis / 1000));

async function all() {
  const { queues } = await get("queues");
  return card("Queues", table(queues, [
    ["Queue", (it) => [link("queues", it.name), it.refusing && warning(" full")]],
    ["Waiting", (it) => count(it.waiting), "number"],
    ["Unacknowledged", (it) => count(it.unacknowledged), "number"],
    ["Consumers", (it) => count(it.consumers), "number"],
    ["Size", (it) => bytes(it.bytes), "number"],
    ["Limit", (it) => bytes(it.max_bytes), "number"],
    ["Kind", (it) => it.kind],
    ["Takes", (it) => texts(it.filters)],
  ], "There are no queues. Make one with: tercet queue create NAME"));
}

async function one(name) {
  const path = `queues/${encodeURIComponent(name)}`;
  const [it, peeked] = await Promise.all([get(path), get(`${path}/messages`).catch((error) => ({ error }))]);
  const totals = TOTALS.map((what) => `${count(it.totals[what])}\u00a0${what.replace("_", "-")}`);
  return [
    columns(
      card(["Queue ", text(it.name)], facts([
        ["Waiting", [count(it.waiting), it.refusing && warning(" full")]],
        ["Unacknowledged", count(it.unacknowledged)],
        ["Dead letters held", it.dead_letters_held ? count(it.dead_letters_held) : null],
        ["Consumers", count(it.consumers)],
        ["Oldest since", it.oldest && new Date(it.oldest).toLocaleString()],
        ["Since the start", totals.join(", ")],
      ])),
      card("Settings", facts([
        ["Takes", texts(it.filters)],
        ["Selector", it.selector && text(it.selector)],
        ["Size", `${bytes(it.bytes)} of ${bytes(it.max_bytes)}, then ${it.when_full}`],
        ["Age limit", time(it.max_age_ms)],
        ["Acknowledge within", time(it.ack_timeout_ms)],
        ["Delivery limit", it.delivery_limit],
        ["Dead letters to", it.dead_letter && link("queues", it.dead_letter)],
      ])),
    ),
    card("Oldest messages", peeked.error ? note(warning(peeked.error.message)) : table(peeked.messages, [
      ["Topic", (row) => text(row.topic)],
      ["Payload", (row) => text(row.payload)],
      ["Publisher", (row) => text(row.publisher)],
      ["Dead letter", (row) => row.dead_letter ?? text(null)],
      ["Failures", (row) => count(row.delivery_count), "number"],
    ], "None waits.")),
  ];
}

export const queues = {
  element,
  async refresh([name], isCurrent) {
    const cards = await (name ? one(name) : all());
    if (isCurrent()) show(element, cards);
  },
};
