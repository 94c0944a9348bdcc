// Refusals by session and host, with buttons to allow them. The broker words each rule, so that an
// agent's `*` never becomes a wildcard, and says whether allowing it would work.

import { Search } from "./api.js";
import { $, action, button, fill, foreign, make, moment, notify, number, setForeign, setText,
  steadily, sync, when } from "./dom.js";
import { causeOf, gapsOf, ruleFor, siteOf } from "./outcomes.js";
import { liveSession, placeOf } from "./sessions.js";

const HOSTS_MAX = 500;
const SHOWN_AT_FIRST = 30;
const CAUSES_MAX = 3;
// How far back it reads: for a day, but for no more refusals or calls (of 2 MiB) than these.
const PERIOD_MS = 86400000;
const OLDER_MAX = 5000;
const CALLS_MAX = 32;
// A host that is refused again and again stays in place, so that its buttons can be clicked.
const REORDER_MS = 60000;
const SHORT_GRANT_MINUTES = 15;
const LIMITED_HOST = "The policy limits this host on purpose, or has a credential for it.";

// It counts all traffic as it reads, so the chart comes from it too.
export const search = new Search({ outcome: "refused" });
let hosts = new Map();
let found = 0;
let calls = 0;
let hasDropped = false;
let shownMost = SHOWN_AT_FIRST;

const isInPeriod = (time) => time > search.progress.now - PERIOD_MS;

function wantsOlder() {
  const { progress } = search;
  return !progress || (!progress.is_complete && isInPeriod(progress.searched_to) &&
    found < OLDER_MAX && calls < CALLS_MAX);
}

// Drops the entries with the lowest `rank`, but for one that the user has opened.
function trim(map, most) {
  const closed = [...map.values()].filter((entry) => !entry.isOpen);
  const extra = closed.sort((a, b) => a.rank - b.rank).slice(0, Math.max(0, map.size - most));
  extra.forEach(({ key }) => map.delete(key));
  return extra.length > 0;
}

function note(row) {
  const { request, instance } = row;
  const time = Date.parse(request.time);
  const key = `${request.session} ${siteOf(request)}`;
  if (!row.matches && hosts.has(key) && --hosts.get(key).count === 0) hosts.delete(key);
  if (!row.matches || !row.is_new || !isInPeriod(time)) return;
  if (!hosts.has(key)) hosts.set(key, { key, request, count: 0, last: 0, causes: new Map() });

  const host = hosts.get(key);
  if (time > host.last + REORDER_MS) host.rank = time;
  if (time > host.last) Object.assign(host, { last: time, instance });
  host.count++;
  found++;

  const rule = ruleFor(request);
  const text = causeOf(row);
  const causeKey = `${text} ${rule}`;
  if (!host.causes.has(causeKey)) {
    const wide = request.path ? siteOf(request) : rule;
    const isLimited = request.suggestion !== wide;
    host.causes.set(causeKey, { key: causeKey, text, rule, wide, isLimited, rank: time });
  }
  host.hasMoreCauses = trim(host.causes, CAUSES_MAX) || host.hasMoreCauses;
}

// Returns whether there is more to read at once.
export async function loadRefusals() {
  const older = wantsOlder() ? OLDER_MAX - found : 0;
  const answer = await search.step(older, true);
  if (answer.is_new) [hosts, found, calls, hasDropped] = [new Map(), 0, 0, false];
  if (older) calls++;
  Object.values(answer.rows).forEach(note);
  hasDropped = trim(hosts, HOSTS_MAX) || hasDropped;
  return answer.is_behind || wantsOlder();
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

// A rule is [METHODS] [SCHEME://]HOST[/PATH], and leaves out a part that it cannot spell.
function describeRule(rule) {
  const [target, methods] = rule.split(" ").reverse();
  const hasPath = target.replace("://", "").includes("/");
  if (target.startsWith("tcp://")) return "Opens this port to any data, with no checks.";
  if (!hasPath) {
    return `Opens the whole host: ${methods ?? "every method"} on every path. ` +
      "The agent can send it anything that it can read.";
  }
  const paths = target.includes("*") ? "paths that match, where * is any text" : "this path";
  return `Opens ${methods ?? "every method"} on ${paths}, with any query and body.`;
}

function createOffer(rule, warning, grant) {
  const ttl = SHORT_GRANT_MINUTES * 60;
  return make("div.offer",
    make("code", foreign(rule)),
    make("p.faint", foreign(describeRule(rule))),
    warning && make("p.held", warning),
    make("div.buttons",
      action("button", `Allow for ${SHORT_GRANT_MINUTES} min`, () => grant({ rules: [rule], ttl })),
      action("button", "Allow for session", () => grant({ rules: [rule] }))));
}

// A node's rule never changes, so an agent cannot swap it under a button.
function createCause(cause, host, act) {
  const { text, rule } = cause;
  if (!rule) return make("div.cause", make("p.faint", foreign(text)));

  const offers = make("div.offers");
  const open = (isOpen) => steadily(() => {
    const rules = isOpen ? [...new Set([rule, cause.wide])] : [];
    host.isOpen = cause.isOpen = isOpen;
    $(".allow", node).setAttribute("aria-expanded", isOpen);
    offers.replaceChildren(...rules.map((each) => createOffer(each,
      each !== rule && cause.isLimited && LIMITED_HOST, grant)));
  });
  const grant = async (body) => {
    const path = `${liveSession(host.request.session).path}/grants`;
    if (await act("Allowed. The agent can try again.", "POST", path, body)) open(false);
  };
  const node = make("div.cause",
    make("p.faint", foreign(text)),
    make("code", foreign(rule)),
    describeRule(rule).includes("whole") && make("p.held", "This rule opens the whole host."),
    make("div.buttons",
      button("button.allow", "Allow…", () => open(!cause.isOpen)),
      action("button", "Copy rule", () => copy(rule)),
      make("span.allowed.granted", "Allowed now")),
    offers);
  return node;
}

function updateCause(node, { rule, wide }, host) {
  if (!rule) return;
  const session = liveSession(host.request.session);
  const granted = session?.grants.flatMap((grant) => grant.rules) ?? [];
  const isGranted = granted.includes(rule) || granted.includes(wide);
  $(".granted", node).hidden = !isGranted;
  $(".allow", node).hidden = $(".offers", node).hidden = !session || isGranted;
}

function create({ request }) {
  return make("li",
    make("p.line", make("strong.host", foreign(request.host ? siteOf(request) : "(no host)")),
      make("span.times.refused.end")),
    make("p.faint.whose"),
    make("div.causes"),
    make("p.faint.others", "Requests lists its earlier refusals."));
}

function update(node, host, act) {
  const { agent, session } = host.request;
  const whose = [placeOf(host.instance)?.name ?? agent, session ?? "no session", when(host.last)]
    .filter(Boolean).join(" · ");
  setText($(".times", node), `${number(host.count)}×`);
  setForeign($(".whose", node), whose);
  $(".others", node).hidden = !host.hasMoreCauses;
  sync($(".causes", node), [...host.causes.values()], (cause) => cause.key,
    (cause) => createCause(cause, host, act), (each, cause) => updateCause(each, cause, host));
}

export function showRefusals(act) {
  const panel = $("#refusals");
  const { progress } = search;
  if (!progress) return;
  const newestFirst = [...hosts.values()].sort((a, b) => b.rank - a.rank);
  const isWhole = progress.is_complete || !isInPeriod(progress.searched_to);
  const since = isWhole ? "in the last 24 hours" : `since ${moment(progress.searched_to)}`;

  fill(panel, newestFirst, shownMost, (host) => host.key, create,
    (node, host) => update(node, host, act));
  setText($(".empty", panel), hosts.size ? "" : `The log has no refused request ${since}.`);
  setText($(".coverage", panel), [
    hosts.size && !isWhole && `Counted ${since}.`,
    hasDropped && `Only the newest ${HOSTS_MAX} are kept here.`,
    ...gapsOf(progress),
  ].filter(Boolean).join(" "));
  const all = $(".all", panel);
  all.hidden = hosts.size <= shownMost;
  all.onclick = () => {
    shownMost = HOSTS_MAX;
    steadily(() => showRefusals(act));
  };
}
