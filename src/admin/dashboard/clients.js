// The connected clients, with a search and a way to close one.

import { get, post } from "./api.js";
import { card, choice, el, field, form, note, show, stack, table, text, warning } from "./elements.js";
import { PROTOCOLS, bytes, span } from "./format.js";

const MOST = 200;
const list = el("div", { onclick: kick });
let wanted = {};

async function kick({ target }) {
  const connection = target.closest("button")?.value;
  if (!connection || !confirm(`Close the connection from ${target.title}?`)) return;
  await post("clients/kick", { connection }).catch((error) => alert(error.message));
  await refresh();
}

async function refresh() {
  const query = wanted;
  const { clients, next } = await get(`clients?${new URLSearchParams({ ...query, limit: MOST })}`);
  if (query !== wanted) return;
  show(list, table(clients, [
    ["Client", (it) => [text(it.client), it.slowed && warning(" slowed")]],
    ["User", (it) => (it.user ? text(it.user) : "–")],
    ["Protocol", (it) => PROTOCOLS[it.protocol]],
    ["Address", (it) => it.peer],
    ["Core", (it) => it.core, "number"],
    ["Connected", (it) => span(it.connected_seconds), "number"],
    ["Silent", (it) => span(it.silent_seconds), "number"],
    ["Unsent", (it) => bytes(it.unsent_bytes), "number"],
    ["", (it) => el("button", { value: it.connection, title: it.peer }, "Kick"), "number"],
  ], "No such client is connected."), next && note(`These are the first ${MOST}. Search to find others.`));
}

const search = form(
  [field("Client id contains", "containing", { size: "wide" }), choice("Protocol", "protocol", { "": "Any", ...PROTOCOLS })],
  "Search",
  (values) => {
    wanted = Object.fromEntries(Object.entries(values).filter(([, value]) => value));
    return refresh();
  },
);

export const clients = { element: stack(card("Clients", search, list)), refresh };
