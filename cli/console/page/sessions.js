// Live sessions with their grants and buttons, and the runs that have ended.

import { call } from "./api.js";
import { $, action, button, disarm, duration, fill, foreign, make, plural, setForeign, setText,
  shorten, standing, sync, when } from "./dom.js";

const SHOWN_MAX = 200;
const CONFIRM_MS = 5000;
const COMMAND_SHOWN_MAX = 400;
const RUNS_STEP = 50;

let sessions = new Map(); // by id, each with its `instance` and the `path` of its calls
let log = null; // the latest answer about runs
let runsWanted = RUNS_STEP;
let places = new Map(); // by the instance's id, where and what each run ran

export const liveSession = (id) => sessions.get(id);
export const placeOf = (instance) => places.get(instance);
export const hasEnded = (instance) => log?.runs.find((run) => run.instance === instance)?.is_closed;

const quote = (word) =>
  (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// The log has only the program, so a command is known only if this page saw the run live.
function listPlaces() {
  const known = places;
  const add = (instance, directory, command) => places.set(
    instance, { directory, command, name: directory.split("/").at(-1) || directory });
  places = new Map();
  for (const { instance, directory, program } of log?.runs ?? []) {
    if (directory) add(instance, directory, known.get(instance)?.command ?? program);
  }
  for (const { instance, directory, command = [] } of sessions.values()) {
    if (directory) add(instance, directory, command.map(quote).join(" "));
  }
  // Runs of different programs in one directory are told apart.
  const programOf = ({ command }) => command?.split(" ")[0].split("/").at(-1);
  const first = new Map();
  const shared = new Set();
  for (const place of places.values()) {
    if (!first.has(place.directory)) first.set(place.directory, programOf(place));
    if (first.get(place.directory) !== programOf(place)) shared.add(place.directory);
  }
  for (const place of places.values()) {
    if (shared.has(place.directory)) place.name += ` (${programOf(place)})`;
  }
}

export function noteInstances(instances) {
  sessions = new Map(instances.flatMap(({ id, sessions: own = [] }) => own.map((session) => [
    session.id,
    { grants: [], ...session, instance: id, path: `instances/${id}/sessions/${session.id}` },
  ])).sort(([, a], [, b]) => a.created_at.localeCompare(b.created_at)));
  listPlaces();
}

export async function loadRuns() {
  log = await call("POST", "runs", { count: runsWanted });
  listPlaces();
}

const nameOf = (run) => placeOf(run.instance)?.name ?? (run.agent ? "Run" : "Gateway");

// The values and labels by which requests can be filtered.
export function choices() {
  const live = [...sessions.values()].map(({ id, agent, instance }) => (placeOf(instance)
    ? [`instance ${instance}`, `${placeOf(instance).name} · ${id}`]
    : [`session ${id}`, `${agent} · ${id}`]));
  const ended = (log?.runs ?? []).filter((run) => !run.is_live).map(
    (run) => [`instance ${run.instance}`, `${nameOf(run)} · ${when(run.started_at)}`]);
  return [...live, ...ended];
}

function showPlace(node, place) {
  const { directory = "", command = "" } = place ?? {};
  const shown = shorten(command, COMMAND_SHOWN_MAX);
  if (node.text === directory + shown) return;
  node.text = directory + shown;
  node.replaceChildren(...[directory && make("p.mono.faint.directory", foreign(directory)),
    shown && make("p.mono.command", foreign(shown))].filter(Boolean));
}

// Ending cannot be undone, so it takes a second click.
function endButton(end) {
  return action("button.danger.finish", "End", (node) => {
    if (node.classList.contains("asking")) return end();
    const ask = (isAsking) => {
      node.classList.toggle("asking", isAsking);
      setText(node, isAsking ? "Sure?" : "End");
    };
    ask(true);
    setTimeout(ask, CONFIRM_MS, false);
  });
}

function create({ id }, act) {
  const send = (done, method, rest) => act(done, method, liveSession(id).path + rest);
  const toggle = (node) => (node.textContent === "Pause"
    ? send("Paused.", "POST", "/pause")
    : send("Resumed.", "POST", "/resume"));
  const buttons = make("div.buttons.end", action("button.pause", "Pause", toggle),
    endButton(() => send("Ended.", "DELETE", "")));
  buttons.setAttribute("role", "group");
  buttons.setAttribute("aria-label", `Session ${id}`);

  return make("li",
    make("div.head", make("p.line", make("strong.name"), make("span.state")), buttons),
    make("div.place"),
    make("p.faint.who"),
    make("div.grants"));
}

function describeTerm({ kind, expires_at: end }, now) {
  const term = end ? `${duration(Date.parse(end) - now)} more` : "the session";
  return `${kind === "approval" ? "Approved" : "Allowed"} for ${term}`;
}

function createGrant(grant, session, act) {
  const withdraw = () =>
    act("Withdrawn.", "DELETE", `${liveSession(session.id).path}/grants/${grant.id}`);
  return make("div.grant",
    make("div", make("p.faint.term"), ...grant.rules.map((rule) => make("p.mono", foreign(rule)))),
    action("button", "Withdraw", withdraw));
}

function update(node, session, now, act) {
  const [state, pause] = [$(".state", node), $(".pause", node)];
  const place = placeOf(session.instance);
  const label = session.paused ? "Resume" : "Pause";
  state.className = `state dot ${session.paused ? "held" : "allowed"}`;
  const age = duration(now - Date.parse(session.created_at));
  setText(state, session.paused ? "paused" : `up ${age}`);
  if (pause.textContent !== label) disarm(pause);
  setText(pause, label);
  setForeign($(".name", node), place?.name ?? session.agent);
  showPlace($(".place", node), place);
  const who = [place && `agent ${session.agent}`, session.id, standing(session)];
  setForeign($(".who", node), who.filter(Boolean).join(" · "));

  sync($(".grants", node), session.grants, (grant) => grant.id,
    (grant) => createGrant(grant, session, act),
    (each, grant) => setText($(".term", each), describeTerm(grant, now)));
}

// `silent` is the number of instances that have not said what they have.
export function showSessions(now, silent, act) {
  const panel = $("#sessions");
  // Oldest first, so that a new one moves no button. Past the limit, the oldest are left out.
  const all = [...sessions.values()];
  fill(panel, sessions.size > SHOWN_MAX ? all.reverse() : all, SHOWN_MAX, (session) => session.id,
    (session) => create(session, act), (node, session) => update(node, session, now, act));
  $(".empty", panel).hidden ||= silent > 0;
  setText($(".coverage", panel),
    silent ? `The sessions of ${plural(silent, "instance")} are not known.` : "");
}

function createRun(run, open) {
  const remarks = [
    run.agent && `agent ${run.agent}`,
    run.session ?? `instance ${run.instance}`,
    standing(run),
    !run.agent && run.policy,
    run.lacks_start && "its first records have been deleted",
    !run.is_closed && "it crashed or was killed; the time is that of its last record",
  ];
  return make("li",
    make("p.line", make("strong.name", foreign(nameOf(run))),
      make("span.faint.end.state",
        `${when(run.started_at)} – ${run.last_at ? when(run.last_at) : "?"}`)),
    make("div.place"),
    make("p.faint.who", foreign(remarks.filter(Boolean).join(" · "))),
    make("div.buttons",
      button("button", "Requests", () => open.requests(`instance ${run.instance}`)),
      run.copy && button("button", "Changes", () => open.changes(run.copy))));
}

// `open` has the functions `requests`, `changes`, and `refresh`, which has loadRuns called soon.
export function showRuns(open) {
  const panel = $("#runs");
  if (!log) return;
  const ended = log.runs.filter((run) => !run.is_live);
  fill(panel, ended, Infinity, (run) => run.chain, (run) => createRun(run, open),
    (node, run) => showPlace($(".place", node), placeOf(run.instance)));
  setText($(".empty", panel), ended.length || log.older ? "" : "The log has no ended run.");
  setText($(".coverage", panel), log.older
    ? `Older runs are not shown${log.is_at_limit ? "; postern audit has them" : ""}.` : "");
  const more = $(".all", panel);
  more.hidden = !log.older || log.is_at_limit;
  more.onclick = () => {
    runsWanted *= 2;
    open.refresh();
  };
}
