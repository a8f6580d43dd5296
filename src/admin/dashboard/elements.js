// Builds the page. Strings only ever become text nodes, and the page's policy forbids anything else.

const LONGEST_TEXT = 500;
const MOST_ROWS = 500;
/** Characters that show nothing, or that reorder their neighbours. */
const ACTIVE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069]/g;

export function el(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

export const note = (...words) => el("p", { className: "faint" }, ...words);
export const warning = (word) => el("span", { className: "bad" }, word);
export const card = (title, ...parts) => el("section", { className: "card" }, el("h2", {}, title), ...parts);
export const stack = (...parts) => el("div", { className: "stack" }, ...parts);
export const columns = (...parts) => el("div", { className: "columns" }, ...parts);

/** What a client chose: text, null, or bytes as the API gives them. */
export function text(value) {
  if (value == null || value === "") return el("span", { className: "faint" }, value == null ? "–" : "empty");
  const whole = typeof value === "string" ? value : value.base64 ? `base64:${value.base64}` : JSON.stringify(value);
  const shown = whole.slice(0, LONGEST_TEXT).replace(ACTIVE, (it) => `\\u{${it.charCodeAt(0).toString(16)}}`);
  return el("bdi", { dir: "ltr" }, shown, whole.length > LONGEST_TEXT && "…");
}

export function texts(values) {
  return values.length ? values.flatMap((value, at) => [at > 0 && ", ", text(value)]) : text(null);
}

/** A link to one thing's details. */
export function link(...path) {
  return el("a", { href: `#${path.map(encodeURIComponent).join("/")}` }, text(path.at(-1)));
}

/** Pairs of a term and its value. One without a value is left out. */
export function facts(pairs) {
  const known = pairs.filter(([, value]) => value != null);
  return el("dl", {}, known.flatMap(([term, value]) => [el("dt", {}, term), el("dd", {}, value)]));
}

/** Each column is a heading, a row's cell, and "number" if that is one. */
export function table(rows, layout, ifEmpty) {
  if (!rows.length) return note(ifEmpty);
  const cells = (tag, content) => el("tr", {}, layout.map((it) => el(tag, { className: it[2] ?? "" }, content(it))));
  const body = rows.slice(0, MOST_ROWS).map((row) => cells("td", ([, cell]) => cell(row)));
  const whole = el("table", {}, el("thead", {}, cells("th", ([name]) => name)), el("tbody", {}, body));
  return el("div", { className: "scroller" }, whole, rows.length > MOST_ROWS && note(`And ${rows.length - MOST_ROWS} more.`));
}

/** Makes `target` hold `children`. What is unchanged stays, and so do focus, selection and scrolling. */
export function show(target, ...children) {
  patch(target, el("div", {}, ...children));
}

function patch(target, model) {
  const wanted = [...model.childNodes];
  while (target.childNodes.length > wanted.length) target.lastChild.remove();
  wanted.forEach((node, at) => {
    const old = target.childNodes[at];
    if (!old) target.append(node);
    else if (old.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
}

export function field(label, name, { tag = "input", size = "", ...properties } = {}) {
  const input = el(tag, { name, autocomplete: "off", autocapitalize: "off", spellcheck: false, ...properties });
  return el("label", { className: size }, label, input);
}

export function choice(label, name, options, value) {
  const all = Object.entries(options).map(([key, words]) => new Option(words, key, false, key === value));
  return el("label", {}, label, el("select", { name }, all));
}

export function toggle(label, name) {
  return el("label", { className: "switch" }, el("input", { type: "checkbox", name }), label);
}

/** A form, and the line under it that says what `submit` returned or why it failed. */
export function form(fields, verb, submit) {
  const outcome = el("p", { role: "status", hidden: true });
  async function onsubmit(event) {
    event.preventDefault();
    try {
      const words = await submit(Object.fromEntries(new FormData(event.target)));
      Object.assign(outcome, { className: "faint", textContent: words ?? "", hidden: !words });
    } catch (error) {
      Object.assign(outcome, { className: "bad", textContent: error.message, hidden: false });
    }
  }
  return [el("form", { onsubmit }, fields, el("button", { type: "submit" }, verb)), outcome];
}

export const headersField = () => field("Headers, one NAME=VALUE a line", "headers", { tag: "textarea", size: "wide", rows: 2 });

export function parseHeaders(lines) {
  return lines.split(/\r?\n/).filter((line) => line.trim()).map((line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error("a header is NAME=VALUE");
    return [line.slice(0, at), line.slice(at + 1)];
  });
}
