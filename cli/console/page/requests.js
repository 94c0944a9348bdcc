// The list of requests, newest first. Each is a `request` record joined with its `response`.

import { $, fill, foreign, make, setText, size, steadily, sync } from "./dom.js";
import { noteRefusal } from "./refusals.js";

const KEPT_MAX = 2000;
const SHOWN_MAX = 200;
const PATH_SHOWN_MAX = 300;
const DEFAULT_PORTS = { http: 80, https: 443 };

const requests = new Map();
let liveSessions = [];
let frozen = null;
let hasGaps = false;

// A check of the body refuses a tool, a ref or a finding after the rules have allowed the request.
function overrule(request, { error, event, tool, ref, pattern }) {
  const check = `${event} ${tool ?? ref ?? pattern ?? ""}`;
  Object.assign(request, { verdict: "deny", error, check, rule: null });
}

export function noteRecords(records, isAfterGap) {
  hasGaps ||= isAfterGap;
  for (const record of records) {
    if (record.event === "request") requests.set(record.id, record);
    if (requests.size > KEPT_MAX) requests.delete(requests.keys().next().value);
    const request = requests.get(record.id);
    if (record.event === "response" && request) request.response = record;
    if (record.verdict !== "deny" || !request || request.check) continue;
    if (record !== request) overrule(request, record);
    noteRefusal(request);
  }
}

function verdictOf(request) {
  if (request.verdict !== "allow") return "refused";
  return request.response?.error ? "failed" : "allowed";
}

function siteOf({ scheme, host, port }) {
  const name = host.includes(":") ? `[${host}]` : host;
  const authority = port === DEFAULT_PORTS[scheme] ? name : `${name}:${port}`;
  return scheme === "https" ? authority : `${scheme}://${authority}`;
}

function outcomeOf({ error, response }) {
  return String(error ?? response?.error ?? response?.status ?? "open");
}

function factsOf(request) {
  const { response } = request;
  return Object.entries({
    URL: siteOf(request) + request.path,
    Outcome: `${verdictOf(request)}, ${outcomeOf(request)}`,
    Rule: request.rule,
    Check: request.check,
    "Rule to allow it": request.hint,
    Credential: [request.credential, request.also].filter(Boolean).join(","),
    Agent: request.agent,
    Session: request.session,
    Role: request.role,
    Principal: request.principal,
    Bodies: response &&
      `${size(response.bytes_sent)} sent, ${size(response.bytes_received)} received`,
    Redactions: response?.redactions,
    Time: request.time,
    "Request id": request.id,
  }).filter(([, value]) => value);
}

function showFacts(details, request) {
  const rows = details.open ? factsOf(request) : [];
  $("dl", details).replaceChildren(
    ...rows.flatMap(([name, value]) => [make("dt", name), make("dd", foreign(String(value)))]));
}

function create(request) {
  const details = make("details",
    make("summary.row",
      make("span.time.faint", new Date(request.time).toTimeString().slice(0, 8)),
      make("span.agent.cut", request.agent ? foreign(request.agent) : "–"),
      make("span.method.mono.cut", foreign(request.method)),
      make("span.url.mono.cut", foreign(siteOf(request)),
        make("span.faint", foreign(request.path.slice(0, PATH_SHOWN_MAX)))),
      make("span.outcome"), make("span.number.faint.size"), make("span.number.faint.took")),
    make("dl"));
  details.addEventListener("toggle", () => showFacts(details, request));
  return make("li", details);
}

function update(node, request) {
  const { response } = request;
  const stage = `${request.verdict} ${Boolean(response)}`;
  if (node.stage === stage) return;
  node.stage = stage;

  $(".outcome", node).className = `outcome dot cut ${verdictOf(request)}`;
  setText($(".outcome", node), outcomeOf(request));
  if (response && request.verdict === "allow") {
    setText($(".size", node), size(response.bytes_received));
    const { ms } = response;
    setText($(".took", node), ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);
  }
  showFacts($("details", node), request);
}

// A session that has ended stays on offer for as long as it has requests here, or is chosen.
function offerSessions(all) {
  const select = $("#session");
  const labels = new Map([["", "Any session"]]);
  for (const { id, agent } of liveSessions) labels.set(id, `${agent} · ${id}`);
  for (const { session, agent } of all) {
    if (session) labels.set(session, `${agent} · ${session}`);
  }
  if (!labels.has(select.value)) labels.set(select.value, select.value);
  sync(select, [...labels], ([id]) => id, ([id, label]) => new Option(label, id));
}

function matcher() {
  const words = $("#text").value.toLowerCase().split(/\s+/).filter(Boolean);
  const [verdict, session] = [$("#verdict").value, $("#session").value];
  const textOf = (request) =>
    [request.method, ...factsOf(request).map(([, value]) => value)].join(" ").toLowerCase();
  return (request) => (!verdict || verdictOf(request) === verdict) &&
    (!session || request.session === session) &&
    words.every((word) => textOf(request).includes(word));
}

export function showRequests(sessions = liveSessions) {
  const panel = $("#requests");
  const all = frozen ?? [...requests.values()].reverse();
  liveSessions = sessions;
  offerSessions(all);
  fill(panel, all.filter(matcher()), SHOWN_MAX, (request) => request.id, create, update);
  setText($(".empty", panel), all.length
    ? "No request matches these filters."
    : "No requests yet. Each one that an agent sends appears here as it happens.");
  if (hasGaps) $(".more", panel).append(" Not all requests are here; postern audit has every one.");
}

$("#requests .filters").addEventListener("input", () => steadily(showRequests));
$("#requests .filters").addEventListener("change", () => steadily(showRequests));
$("#freeze").addEventListener("click", () => {
  frozen = frozen ? null : [...requests.values()].reverse();
  $("#freeze").setAttribute("aria-pressed", Boolean(frozen));
  steadily(showRequests);
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  $("#text").focus();
});
