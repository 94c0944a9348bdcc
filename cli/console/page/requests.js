// The list of requests, newest first, a page at a time. The server searches the audit log.

import { Search } from "./api.js";
import { $, clock, day, foreign, make, moment, number, setText, shorten, size, steadily, sync }
  from "./dom.js";
import { OUTCOMES, causeOf, describeCheck, gapsOf, noteOf, ruleFor, siteOf } from "./outcomes.js";
import { choices, placeOf } from "./sessions.js";

const PAGE_SIZE = 200;
const KEPT_MAX = 1000;
const PATH_SHOWN_MAX = 300;
const NOTE_SHOWN_MAX = 300;
const TYPING_MS = 200;
// Each call reads 2 MiB of the log. A search pauses after this many, until it is asked for more.
const FIRST_CALLS = 32;
const FURTHER_CALLS = 512;
const WEEK_MS = 7 * 86400000;
const OFFSET_WEEKS = 520;

let search;
let rows; // by id
let isTrimmed; // it has dropped rows that the search will not give again
let callsLeft;
let pages = []; // for each step to an older page, the key below which it starts
let frozenAt = null; // likewise
let refresh;

const keyOf = (row) => `${row.request.time} ${row.id}`;
const ceiling = () => pages.at(-1) ?? frozenAt ?? undefined;
const sorted = () => [...rows.values()].sort((a, b) => (keyOf(a) < keyOf(b) ? 1 : -1));
const wantsOlder = () => rows.size <= PAGE_SIZE && !search.progress?.is_complete;

// When this browser's distance from UTC has changed, so that the server can match local times.
function listOffsets() {
  const offsetAt = (time) => -60000 * new Date(time).getTimezoneOffset();
  const offsets = [];
  let time = Date.now() + WEEK_MS;
  for (let week = 0; week < OFFSET_WEEKS; week++, time -= WEEK_MS) {
    let [before, after] = [time - WEEK_MS, time];
    if (offsetAt(before) === offsetAt(after)) continue;
    while (after - before > 1) {
      const middle = Math.floor((before + after) / 2);
      if (offsetAt(middle) === offsetAt(time)) after = middle;
      else before = middle;
    }
    offsets.push([after, offsetAt(time)]);
  }
  return [...offsets, [0, offsetAt(time)]];
}

// The log has no query, fragment or user, and has a URL as it was sent, which may be escaped.
function spellingsOf(word) {
  const bare = word.replace(/^["'`<(]+|["'`>),;]+$/g, "");
  const spellings = [word, bare, bare.replace(/^(\d:\d\d)/, "0$1")];
  try {
    const hasScheme = bare.includes("://");
    const url = new URL(hasScheme ? bare.replace(/^ws/i, "http") : `https://${bare}`);
    const target = url.host + url.pathname.replace(/^\/$/, "");
    if (hasScheme) spellings.push(`${url.protocol}//${target}`);
    else if (/^[^/]*\.[^/]*[/?]/.test(bare) && !bare.startsWith("/")) spellings.push(target);
  } catch {
    // It is no URL.
  }
  if (bare.startsWith("/")) spellings.push(bare.replace(/[?#].*/, ""));
  return [...new Set(spellings)].filter(Boolean);
}

// A pasted URL's query is in no record, and may hold a key.
function wordsOf(text) {
  const words = text.split(/\s+/).filter(Boolean);
  return words.map((word) => spellingsOf(word.replace(/(\/[^?]*)\?.*/, "$1")));
}

function restart() {
  const [kind, id] = $("#session").value.split(" ");
  const words = wordsOf($("#text").value);
  search = new Search({
    words,
    offsets: words.length ? listOffsets() : undefined,
    outcome: $("#verdict").value || undefined,
    before: ceiling(),
    ...(id && { [kind]: id }),
  });
  [rows, isTrimmed, callsLeft] = [new Map(), false, FIRST_CALLS];
}

export async function loadRequests() {
  const current = search;
  const older = wantsOlder() && callsLeft > 0 ? PAGE_SIZE + 1 - rows.size : 0;
  const answer = await current.step(older, true);
  if (current !== search) return;
  if (answer.is_new) [rows, isTrimmed, callsLeft] = [new Map(), false, FIRST_CALLS];
  if (older) callsLeft--;

  for (const row of Object.values(answer.rows)) {
    if (row.matches && !(keyOf(row) >= ceiling())) rows.set(row.id, row);
    else rows.delete(row.id);
  }
  for (const row of rows.size > KEPT_MAX ? sorted().slice(KEPT_MAX) : []) {
    rows.delete(row.id);
    isTrimmed = true;
  }
  if (isTrimmed && rows.size <= PAGE_SIZE) restart();
  if (answer.is_behind || (wantsOlder() && callsLeft > 0)) refresh();
}

function factsOf(row) {
  const { request, response, approval, checks = [], failed_check: failed } = row;
  const more = row.check_count - checks.length;
  return [
    ["URL", siteOf(request) + request.path],
    ["Outcome", OUTCOMES[row.outcome]],
    ["Cause", causeOf(row)],
    ["Message", request.reason ?? failed?.reason],
    ["Rule", request.rule],
    ["Treated as", request.overrides],
    ["Rule to allow it", ruleFor(request)],
    ["Approval", approval && `${approval.outcome} (${approval.approval_id})`],
    ["Asked by", approval?.rules.replaceAll("\n", "; ")],
    ["Grant", request.grant],
    ...checks.map((check) => ["Check", `${check.verdict}: ${describeCheck(check)}`]),
    ["Checks", more > 0 && `${number(more)} more are in the audit log`],
    ["Credential", [request.credential, request.also].filter(Boolean).join(",")],
    ["Agent", request.agent],
    ["Directory", placeOf(row.instance)?.directory],
    ["Session", request.session],
    ["Role", request.role],
    ["Principal", request.principal],
    ["Status", response?.status],
    ["Bodies", response &&
      `${size(response.bytes_sent)} sent, ${size(response.bytes_received)} received`],
    ["Redactions", response?.redactions],
    ["Time", `${moment(request.time)} (${request.time})`],
    ["Request id", row.id],
    ["Instance", row.instance],
  ].filter(([, value]) => value);
}

function showFacts(node) {
  const facts = $("details", node).open ? factsOf(node.row) : [];
  $("dl", node).replaceChildren(
    ...facts.flatMap(([name, value]) => [make("dt", name), make("dd", foreign(String(value)))]));
}

function create() {
  const details = make("details", make("summary.row"), make("dl"));
  const node = make("li", make("p.day.faint"), details);
  details.addEventListener("toggle", () => showFacts(node));
  return node;
}

const took = (ms) => (ms < 1000 ? `${ms} ms` : `${(ms / 1000).toFixed(1)} s`);

function update(node, row) {
  const { request, response, outcome } = row;
  const who = placeOf(row.instance)?.name ?? request.agent ?? "–";
  if (node.row === row && node.who === who) return;
  Object.assign(node, { row, who });

  const isAnswered = outcome === "allowed" || outcome === "approved";
  const wasSent = response && outcome !== "refused" && outcome !== "withdrawn";
  const note = noteOf(row);
  $("summary", node).replaceChildren(
    make("span.time.faint", clock(request.time)),
    make("span.agent", foreign(who)),
    make("span.method.mono.cut", foreign(request.method)),
    make("span.url.mono", make("span.site", foreign(siteOf(request))),
      make("span.path.faint", foreign(shorten(request.path, PATH_SHOWN_MAX)))),
    make(`span.outcome.dot.${outcome}`,
      isAnswered && response.status ? `${outcome} ${response.status}` : outcome),
    make("span.number.faint.size", wasSent && size(response.bytes_received)),
    make("span.number.faint.took", wasSent && took(response.ms)),
    note && make("span.why.faint", foreign(shorten(note, NOTE_SHOWN_MAX))));
  showFacts(node);
}

// A session that has ended stays on offer for as long as it has requests here, or is chosen.
function offerSessions(shown) {
  const select = $("#session");
  const labels = new Map([["", "Any session"], ...choices()]);
  for (const { instance, request: { session, agent } } of shown) {
    const isOffered = !session || placeOf(instance) || labels.has(`session ${session}`);
    if (!isOffered) labels.set(`session ${session}`, `${agent} · ${session}`);
  }
  if (!labels.has(select.value)) labels.set(select.value, select.selectedOptions[0].text);
  sync(select, [...labels], ([id]) => id, ([id]) => new Option("", id),
    (option, [, label]) => setText(option, label));
}

function describeCoverage(shown) {
  const { progress } = search;
  if (!progress) return ["Searching the audit log…"];
  let reach = `Searched back to ${moment(progress.searched_to)}.`;
  if (rows.size > PAGE_SIZE) {
    reach = `These ${PAGE_SIZE} go back to ${moment(shown.at(-1).request.time)}. There are more.`;
  } else if (progress.is_complete) {
    reach = "Searched back to the oldest record on disk.";
  } else {
    reach += callsLeft > 0 ? " Searching on…" : " Older records have not been searched.";
  }
  const start = ceiling() && `Requests after ${moment(ceiling().split(" ")[0])} are not shown.`;
  return [start, reach, ...gapsOf(progress)].filter(Boolean);
}

function describeEmpty() {
  const { progress, filter } = search;
  const isFiltered = filter.words.length || filter.outcome || $("#session").value || ceiling();
  if (!progress) return "";
  if (!progress.is_complete || gapsOf(progress).length) {
    return `No ${isFiltered ? "match" : "request"} in the part of the log that was searched.`;
  }
  return isFiltered ? "No request in the audit log matches." : "The audit log has no requests.";
}

export function showRequests() {
  const panel = $("#requests");
  const shown = sorted().slice(0, PAGE_SIZE);
  let above = day(Date.now());
  offerSessions(shown);
  sync($("ul", panel), shown, (row) => row.id, create, (node, row) => {
    update(node, row);
    setText($(".day", node), day(row.request.time) === above ? "" : day(row.request.time));
    above = day(row.request.time);
  });
  setText($(".empty", panel), shown.length ? "" : describeEmpty());
  setText($(".coverage", panel), describeCoverage(shown).join(" "));
  $("#newer").hidden = !pages.length;
  $("#older").hidden = rows.size <= PAGE_SIZE;
  $("#further").hidden = !wantsOlder() || callsLeft > 0;
  $("#freeze").setAttribute("aria-pressed", Boolean(frozenAt));
}

function change(step) {
  step();
  steadily(showRequests);
  refresh();
}

function applyFilters() {
  [pages, frozenAt] = [[], null];
  change(restart);
}

function turnToOlder() {
  const shown = sorted().slice(0, PAGE_SIZE);
  pages.push(keyOf(shown.at(-1)));
  shown.forEach((row) => rows.delete(row.id));
  callsLeft = FIRST_CALLS;
  if (isTrimmed) restart();
  $("#requests ul").scrollTop = 0;
}

function toggleFreeze() {
  frozenAt = frozenAt ? null : `${new Date(search.progress?.now ?? Date.now()).toISOString()} ~`;
  if (!frozenAt) restart();
}

// `choice` is a value of the list of sessions.
export function showRequestsOf(choice) {
  [$("#text").value, $("#verdict").value, $("#session").value] = ["", "", choice];
  applyFilters();
}

// `load` has loadRequests called soon.
export function startRequests(load) {
  let typing;
  refresh = load;
  $("#verdict").append(...Object.keys(OUTCOMES).map(
    (name) => new Option(name[0].toUpperCase() + name.slice(1), name)));
  $("#text").addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(applyFilters, TYPING_MS);
  });
  $("#verdict").addEventListener("change", applyFilters);
  $("#session").addEventListener("change", applyFilters);
  $("#freeze").addEventListener("click", () => change(toggleFreeze));
  $("#older").addEventListener("click", () => change(turnToOlder));
  $("#newer").addEventListener("click", () => change(() => {
    pages.pop();
    restart();
  }));
  $("#further").addEventListener("click", () => change(() => {
    callsLeft = FURTHER_CALLS;
  }));
  restart();
}
