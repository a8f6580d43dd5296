// A live view of any filter, and a form to publish.

import { lines, post, request } from "./api.js";
import { card, choice, el, field, form, headersField, note, parseHeaders, show, stack, table, text, texts, toggle } from "./elements.js";
import { bytes, clock, count } from "./format.js";

const MOST_SHOWN = 100;
const MOST_A_SECOND = 50;
const [state, list] = [note("Nothing is being watched."), el("div")];
const stopper = el("button", { type: "button", hidden: true, onclick: () => stop("Stopped.") }, "Stop");
let watching;

function stop(reason) {
  if (watching) show(state, reason);
  watching?.abort();
  [watching, stopper.hidden] = [undefined, true];
}

function draw(filter, { latest, seen, skipped, hasPaused }) {
  show(state, "Watching ", text(filter), `: ${count(seen)} seen`, skipped > 0 && `, and ${hasPaused ? "over " : ""}${count(skipped)} skipped to keep up`, ".");
  show(list, latest.length > 0 && table(latest, [
    ["Time", (it) => clock(it.time)],
    ["Topic", (it) => [text(it.topic), it.retain && el("span", { className: "faint" }, " retained")]],
    ["Payload", (it) => text(it.payload)],
    ["Headers", (it) => texts(it.headers.slice(0, 20).map((pair) => pair.join("=")))],
    ["Size", (it) => bytes(it.bytes), "number"],
  ]));
}

async function follow(filter, response) {
  const view = { latest: [], seen: 0, skipped: 0, hasPaused: false };
  draw(filter, view);
  for await (const values of lines(response)) {
    for (const value of values) {
      if (value.error) throw new Error(value.error);
      if (value.topic == null) {
        view.skipped += value.skipped;
        view.hasPaused ||= value.paused;
      } else {
        view.seen += 1;
        view.latest = [value, ...view.latest.slice(0, MOST_SHOWN - 1)];
      }
    }
    draw(filter, view);
  }
  throw new Error("the broker ended it");
}

async function watch({ filter }) {
  stop("Stopped.");
  const own = (watching = new AbortController());
  const response = await request(`subscribe?${new URLSearchParams({ filter, rate: MOST_A_SECOND })}`, { signal: own.signal })
    .catch((error) => own.signal.aborted || Promise.reject(error));
  if (own.signal.aborted) return;
  stopper.hidden = false;
  follow(filter, response).catch((error) => own.signal.aborted || stop(`Stopped: ${error.message}.`));
}

async function publish({ topic, payload, headers, qos, retain }) {
  await post("publish", { topic, payload, headers: parseHeaders(headers), qos: Number(qos), retain: Boolean(retain) });
  return `Published at ${clock(Date.now())}.`;
}

const watcher = form(field("Filter", "filter", { size: "wide", required: true, value: "#" }), "Watch", watch);
watcher[0].append(stopper);

export const messages = {
  element: stack(
    card("Publish", form([
      field("Topic", "topic", { size: "whole", required: true, placeholder: "sensors/hall/temperature" }),
      field("Payload", "payload", { tag: "textarea", size: "wide", rows: 2 }),
      headersField(),
      choice("QoS", "qos", { 0: "0", 1: "1", 2: "2" }, "1"),
      toggle("Retain", "retain"),
    ], "Publish", publish)),
    card("Live view", watcher, state, list),
  ),
  leave: () => stop("Stopped."),
};
