// Logs in, polls the server each second, and passes its answers to the panels.

import { $, disarmAll, notify, setText, steadily } from "./dom.js";
import { showApprovals } from "./approvals.js";
import { showRefusals } from "./refusals.js";
import { noteRecords, showRequests } from "./requests.js";
import { showSessions } from "./sessions.js";
import { showTraffic } from "./traffic.js";

const POLL_MS = 1000;
const TIMEOUT_MS = 10000;

let token = null;
let cursor = 0;
let turns = Promise.resolve();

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

async function call(method, path, body) {
  const response = await fetch(path, {
    method,
    headers: { Authorization: `Bearer ${token}` },
    body: body && JSON.stringify(body),
    credentials: "omit",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const answer = response.status === 204 ? null : await response.json();
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.message), { status: response.status });
}

async function act(done, method, path, body) {
  try {
    await call(method, path, body);
    notify(done);
  } catch (error) {
    notify(error.status ? `Not done: ${error.message}` : "Postern did not answer.");
  }
  await refresh();
}

function showLink(kind, text) {
  $("#link").className = `dot end ${kind}`;
  setText($("#link"), text);
  document.body.classList.toggle("stale", kind === "refused");
}

function showLogin(fault) {
  token = null;
  $("main").hidden = true;
  $("#login").hidden = false;
  setText($("#login-fault"), fault);
  showLink("faint", "Logged out");
  $("#token").focus();
}

async function load() {
  const paths = ["instance", "sessions", "approvals", `recent/${cursor}`];
  const [instance, sessions, approvals, recent] =
    await Promise.all(paths.map((path) => call("GET", `/v1/${path}`)));

  noteRecords(recent.records, recent.first > cursor);
  cursor = recent.next;
  steadily(() => {
    $("main").hidden = false;
    setText($("#instance"), `${instance.mode} · ${instance.id}`);
    showLink("allowed", "Live");
    showApprovals(approvals, recent.now, act);
    showTraffic(recent);
    showSessions(sessions, recent.now, act);
    showRefusals();
    showRequests(sessions);
  });
  document.title = approvals.length ? `(${approvals.length}) Postern` : "Postern";
}

// One at a time, so that no record is counted twice.
function refresh() {
  turns = turns.then(load).catch((error) => {
    if (error.status === 401) showLogin("That link is wrong, or Postern has restarted since.");
    else showLink("refused", "Not answering; retrying");
  });
  return turns;
}

async function poll() {
  await refresh();
  if (token) setTimeout(poll, POLL_MS);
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

takeTokenFromLink();
token = sessionStorage.getItem("token");
if (token) poll();
else showLogin("");
