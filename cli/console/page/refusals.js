// Refusals by host. The broker words each rule, so that an agent's `*` never becomes a wildcard.

import { $, action, fill, foreign, make, notify, number, setText, sync } from "./dom.js";

const HOSTS_MAX = 200;
const SHOWN_MAX = 30;
const CAUSES_MAX = 5;

const hosts = new Map();

// Counts one more of `key`. A map that is full forgets its oldest entry.
function increment(map, most, key, fresh) {
  if (!map.has(key)) map.set(key, { key, count: 0, ...fresh });
  if (map.size > most) map.delete(map.keys().next().value);
  map.get(key).count++;
  return map.get(key);
}

export function noteRefusal({ host, hint, error, rule, check }) {
  const { causes } = increment(hosts, HOSTS_MAX, host, { causes: new Map() });
  const byRule = error === "denied" && rule ? `denied by ${rule}` : error;
  increment(causes, CAUSES_MAX, hint ?? (check ? `${error}: ${check}` : byRule), { hint });
}

// Quoted, as an entry of a YAML list. The clipboard is the operator's, so it gets only plain ASCII.
async function copy(rule) {
  const escape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  try {
    await navigator.clipboard.writeText(JSON.stringify(rule).replace(/[^ -~]|[$`!]/g, escape));
    notify("Copied. The agent chose this request, so read the rule before you allow it.");
  } catch {
    notify("The browser keeps its clipboard closed. Select the rule to copy it.");
  }
}

function createCause({ key, hint }) {
  if (hint) {
    const button = action("button", "Copy rule", () => copy(hint));
    return make("div.cause", make("code", foreign(hint)), button);
  }
  return make("p.cause.faint", make("code", foreign(key)));
}

function create({ key }) {
  return make("li",
    make("p.line", make("strong.host", foreign(key || "(no host)")),
      make("span.times.refused.end")),
    make("div.causes"));
}

function update(node, { count, causes }) {
  setText($(".times", node), `${number(count)}×`);
  sync($(".causes", node), [...causes.values()], (cause) => cause.key, createCause);
}

export function showRefusals() {
  const worstFirst = [...hosts.values()].sort((a, b) => b.count - a.count);
  fill($("#refusals"), worstFirst, SHOWN_MAX, (host) => host.key, create, update);
}
