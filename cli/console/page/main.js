// Logs in, asks the server for news each second, and says what is known and what is not.

import { call, poller } from "./api.js";
import { showApprovals } from "./approvals.js";
import { showChangesOf, showTab } from "./changes.js";
import { $, clock, disarmAll, foreign, make, notify, plural, setText, steadily, sync }
  from "./dom.js";
import { loadRefusals, search, showRefusals } from "./refusals.js";
import { loadRequests, showRequests, showRequestsOf, startRequests } from "./requests.js";
import { hasEnded, loadRuns, noteInstances, placeOf, showRuns, showSessions } from "./sessions.js";
import { showTraffic } from "./traffic.js";

const RETRY_MS = 1000;
const TICK_TIMEOUT_MS = 5000;
const ACTION_TIMEOUT_MS = 45000; // the server gives up before that

let live = null; // the latest answer about instances
let ownerMode = null; // of the instance that serves this console
let link = "up"; // or "silent", "ended" or "refused"

// A cookie would go to every port of this host; sessionStorage belongs to this origin and tab.
function logIn(link) {
  sessionStorage.setItem("token", link.match(/([A-Za-z0-9]*)\s*$/)[1]);
}

function takeTokenFromLink() {
  if (!location.hash.startsWith("#token=")) return false;
  logIn(location.hash);
  history.replaceState(null, "", "/");
  return true;
}

// Returns whether it was done. A call without an answer may have been carried out all the same.
async function act(done, method, path, body) {
  const error = await call(method, path, body, ACTION_TIMEOUT_MS).then(() => null, (each) => each);
  if (!error) notify(done);
  else if (error.status && error.status < 500) notify(`Not done: ${error.message}`);
  else notify(`This may not have been done: ${error.status ? error.message : "no answer came"}`);
  pollers.instances();
  return !error;
}

function showLink(kind, text) {
  $("#link").className = `dot end ${kind}`;
  setText($("#link"), text);
}

function showLogin(fault) {
  $("main").hidden = $("#problems").hidden = true;
  $("#login").hidden = false;
  setText($("#login-fault"), fault);
  showLink("faint", "Logged out");
  document.title = "Postern";
  $("#token").focus();
}

// A run goes on for a while after its gateway, to review its changes.
const isRunning = (instance) => !(instance.has_no_broker && hasEnded(instance.id));

function problemOf({ id, about, ready, error, has_no_broker: hasNoBroker }) {
  const name = placeOf(id) ? `The run in ${placeOf(id).directory}` : about?.mode ?? "Instance";
  if (hasNoBroker) return `${name} (${id}) has no broker: it is starting, restarting or stopping.`;
  if (error) return `${name} (${id}) does not answer: ${error}.`;
  return ready?.status !== "ok" && `${name} (${id}) is not ready: ${ready?.message}.`;
}

function describeLostLink() {
  const shown = live ? ` This page shows how things were at ${clock(live.now)}.` : "";
  if (link === "silent") {
    return `The console's server does not answer, so nothing is known about the agents.${shown}`;
  }
  const what = {
    run: "The run has ended, and its console with it.",
    serve: "postern serve has stopped or is restarting, and this console has ended.",
  }[ownerMode] ?? "This console has been stopped.";
  return `${what}${shown} Use postern console for a new link, or postern console --serve.`;
}

function listProblems(instances) {
  if (link !== "up") return [describeLostLink()];
  const failures = Object.entries(pollers).filter(([, { failure }]) => failure).map(
    ([name, { failure }]) => `The ${name} shown here are not up to date: ${failure.message}.`);
  return [...failures, ...instances.map(problemOf).filter(Boolean)];
}

function showStatus(instances, waiting) {
  const problems = listProblems(instances);
  // A line that goes may have covered a button.
  if (problems.length < $("#problems").children.length) disarmAll();
  sync($("#problems"), problems, (text) => text, (text) => make("p", foreign(text)));
  document.body.classList.toggle("stale", link !== "up");
  document.title = waiting && link === "up" ? `(${waiting}) Postern` : "Postern";
  if (link === "ended") showLink("faint", ownerMode === "run" ? "Run ended" : "Stopped");
  else if (link === "silent") showLink("refused", "Not answering; retrying");
  else if (problems.length) showLink("held", plural(problems.length, "problem"));
  else if (instances.length) showLink("allowed", `Live · ${plural(instances.length, "instance")}`);
  else if (live) showLink("faint", "Nothing is running");
}

const open = {
  requests(choice) {
    showTab("requests");
    showRequestsOf(choice);
    $("#work").scrollIntoView({ block: "nearest" });
  },
  changes(name) {
    showChangesOf(name);
    $("#work").scrollIntoView({ block: "nearest" });
  },
  refresh: () => pollers.runs(),
};

function show() {
  if (link === "refused") return;
  const instances = live?.instances.filter(isRunning) ?? [];
  const silent = instances.filter((instance) => !instance.approvals).length;
  const approvals = instances.flatMap(({ id, approvals: own = [] }) =>
    own.map((approval) => ({ ...approval, instance: id })));

  steadily(() => {
    showStatus(instances, approvals.length);
    if (!live) return;
    $("main").hidden = false;
    setText($("#instance"), live.state);
    showApprovals(approvals, live.now, silent, act);
    showSessions(live.now, silent, act);
    showRuns(open);
    showRefusals(act);
    showTraffic(search.progress);
    showRequests();
  });
}

async function loadInstances() {
  live = await call("GET", "instances");
  ownerMode ??= live.instances.find(({ id }) => id === live.owner)?.about?.mode;
  noteInstances(live.instances);
}

const pollers = {
  instances: poller(loadInstances, show),
  runs: poller(loadRuns, show),
  requests: poller(loadRequests, show),
  refusals: poller(async () => (await loadRefusals()) && void pollers.refusals(), show),
};

// The server answers a tick after a second, or at once when it ends. Unlike a timer, that goes on
// in a tab that is not in front.
async function follow() {
  while (link === "up" || link === "silent") {
    if (link === "up") Object.values(pollers).forEach((start) => start());
    try {
      const tick = await call("GET", "tick", undefined, TICK_TIMEOUT_MS);
      link = tick.has_ended ? "ended" : "up";
    } catch (error) {
      link = error.status === 401 ? "refused" : "silent";
    }
    if (link !== "up") show();
    if (link === "silent") await new Promise((resolve) => { setTimeout(resolve, RETRY_MS); });
  }
  if (link === "refused") showLogin("That link is wrong, or its console has restarted since.");
}

$("#login").addEventListener("submit", (event) => {
  event.preventDefault();
  logIn($("#token").value);
  location.reload();
});
addEventListener("hashchange", () => takeTokenFromLink() && location.reload());
// The click that brings this window forward was aimed at something else.
addEventListener("focus", disarmAll);
document.addEventListener("visibilitychange", disarmAll);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target.matches("input")) return;
  event.preventDefault();
  showTab("requests");
  $("#text").focus();
});

takeTokenFromLink();
startRequests(pollers.requests);
if (sessionStorage.getItem("token")) follow();
else showLogin("");
