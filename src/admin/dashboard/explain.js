// Where a message would go, and what a consumer of each protocol would see. Nothing is sent.

import { post } from "./api.js";
import { card, choice, columns, el, facts, field, form, headersField, note, parseHeaders, show, stack, table, text, texts, toggle, warning } from "./elements.js";
import { PROTOCOLS, count, sum } from "./format.js";

const CONSUMERS = { mqtt5: "MQTT 5", mqtt3: "MQTT 3.1.1", kafka: "Kafka", amqp: "AMQP 1.0" };
const KINDS = { queue: "Queue", subscription: "Subscription", shared: "Shared subscription", session: "Stored session", live: "Subscriber" };
const result = stack();

const place = (item) => [item.place, item.name != null && " ", item.name != null && text(item.name)];
const value = (item) => [text(item.value), item.type && ` (${item.type})`];

function route({ streams, destinations, counts, refusal, retained }) {
  const partition = (index) => (index == null ? "the producer's choice of partition" : `partition ${index}`);
  const rows = [
    ...streams.map((it) => ["Stream", it.name, it.filter == null ? [] : [it.filter], [partition(it.partition), ", key ", text(it.key)]]),
    ...destinations.map((it) => [KINDS[it.kind], it.name, it.filters, `${it.fate.replace("-", " ")} at QoS ${it.qos}`]),
  ];
  const unnamed = sum(Object.values(counts)) - rows.length;
  return card(
    "Where it goes",
    refusal && note(warning(`It is refused, and nothing gets it: ${refusal}.`)),
    table(rows, [
      ["Kind", (it) => it[0]],
      ["Name", (it) => text(it[1])],
      ["Through", (it) => (it[2].length ? texts(it[2]) : "its name")],
      ["Result", (it) => it[3]],
    ], "Nothing matches it."),
    unnamed > 0 && note(`And ${count(unnamed)} more.`),
    retained && note("It becomes the topic's retained message, which an empty payload clears."),
  );
}

async function explain({ headers, qos, retain, ...given }) {
  show(result);
  const sample = Object.fromEntries(Object.entries(given).filter(([, words]) => words));
  const answer = await post("explain", { ...sample, headers: parseHeaders(headers), qos: Number(qos), retain: Boolean(retain) });
  const consumers = Object.entries(CONSUMERS);
  const found = (items) => (items.length ? items.map((item) => el("div", {}, place(item))) : warning("left out"));
  show(
    result,
    route(answer),
    answer.fields.length > 0 && card("What becomes of each field", table(answer.fields, [
      ["Field", (it) => text(it.field)],
      ...consumers.map(([key, name]) => [name, (it) => found(it[key])]),
    ])),
    columns(consumers.map(([key, name]) => card(`${name} sees`, facts(answer.views[key].map((it) => [place(it), value(it)]))))),
  );
}

export const explainer = {
  element: stack(
    card("Explain a message, without sending it", form([
      field("Topic", "topic", { size: "whole", required: true, placeholder: "sensors/hall/temperature" }),
      field("Payload", "payload", { tag: "textarea", size: "wide", rows: 2 }),
      headersField(),
      el("div", { className: "break" }),
      field("Key", "key", { size: "narrow" }),
      field("Content type", "content_type", { size: "narrow" }),
      field("Reply to", "reply_to", { size: "narrow" }),
      field("Correlation", "correlation", { size: "narrow" }),
      choice("From", "from", PROTOCOLS),
      choice("QoS", "qos", { 0: "0", 1: "1", 2: "2" }, "1"),
      toggle("Retain", "retain"),
    ], "Explain", explain)),
    result,
  ),
};
