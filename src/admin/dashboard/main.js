// Shows the view that the address names, and keeps it and the broker's status fresh.

import { get } from "./api.js";
import { clients } from "./clients.js";
import { card, el, show, warning } from "./elements.js";
import { explainer } from "./explain.js";
import { span } from "./format.js";
import { messages } from "./messages.js";
import { overview, record } from "./overview.js";
import { queues } from "./queues.js";
import { streams } from "./streams.js";

const VIEWS = new Map(Object.entries({ overview, clients, streams, queues, messages, explain: explainer }));
const INTERVAL_MS = 1000;
const [nav, main, identity, banner] = ["nav", "main", "#identity", "#alert"].map((it) => document.querySelector(it));
const failure = el("div");
let current;

const title = (name) => name[0].toUpperCase() + name.slice(1);

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function navigate() {
  const [asked, ...path] = location.hash.slice(1).split("/").map(decoded);
  const name = VIEWS.has(asked) ? asked : "overview";
  current?.view.leave?.();
  current = { view: VIEWS.get(name), path };
  show(nav, [...VIEWS.keys()].map((it) => el("a", { href: `#${it}`, ariaCurrent: it === name ? "page" : null }, title(it))));
  document.title = `${title(name)} · Tercet`;
  main.replaceChildren(current.view.element);
  refreshView();
}

async function refreshView() {
  const own = current;
  let shown = own.view.element;
  try {
    await own.view.refresh?.(own.path, () => own === current);
  } catch (error) {
    show((shown = failure), card(warning(title(error.message))));
  }
  if (own === current && main.firstChild !== shown) main.replaceChildren(shown);
}

function trouble({ storage }) {
  if (!storage.available) return "The disk is full or failing, and messages that would be stored are refused.";
  return storage.damaged_partitions ? "Some stored data is damaged. Stop the broker, and run: tercet data repair" : "";
}

async function refreshStatus() {
  try {
    const status = await get("status");
    record(status);
    show(identity, `${status.version} · up ${span(status.uptime_seconds)}`);
    show(banner, trouble(status));
    return true;
  } catch (error) {
    show(banner, `${title(error.message)}. What you see may be out of date.`);
    return false;
  } finally {
    banner.hidden = !banner.textContent;
  }
}

addEventListener("hashchange", navigate);
addEventListener("resize", () => overview.refresh());
navigate();
for (;;) {
  const began = performance.now();
  if (!document.hidden && (await refreshStatus())) await refreshView();
  // A broker that is slow to answer is asked less often.
  await new Promise((resume) => setTimeout(resume, Math.max(INTERVAL_MS, 4 * (performance.now() - began))));
}
