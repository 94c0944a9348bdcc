// Live sessions, and their buttons.

import { $, action, disarm, duration, fill, foreign, make, setText, standing } from "./dom.js";

const SHOWN_MAX = 200;
const CONFIRM_MS = 5000;

// Ending cannot be undone, so it takes a second click.
function endButton(end) {
  return action("button.danger.finish", "End", (button) => {
    if (button.classList.contains("asking")) return end();
    const ask = (isAsking) => {
      button.classList.toggle("asking", isAsking);
      setText(button, isAsking ? "Sure?" : "End");
    };
    ask(true);
    setTimeout(ask, CONFIRM_MS, false);
  });
}

function create(session, act) {
  const path = `/v1/sessions/${session.id}`;
  const toggle = (button) => button.textContent === "Pause"
    ? act("Paused.", "POST", `${path}/pause`)
    : act("Resumed.", "POST", `${path}/resume`);
  const buttons = make("div.buttons", action("button.pause", "Pause", toggle),
    endButton(() => act("Ended.", "DELETE", path)));
  buttons.setAttribute("role", "group");
  buttons.setAttribute("aria-label", `Session ${session.id}`);

  return make("li",
    make("div.who",
      make("p.line", make("strong.cut", foreign(session.agent)), make("span.state")),
      make("p.faint.mono.cut", session.id),
      standing(session) && make("p.faint.cut", foreign(standing(session)))),
    buttons);
}

function update(node, session, now) {
  const [state, pause] = [$(".state", node), $(".pause", node)];
  const label = session.paused ? "Resume" : "Pause";
  state.className = `state dot ${session.paused ? "held" : "allowed"}`;
  const age = duration(now - Date.parse(session.created_at));
  setText(state, session.paused ? "paused" : `up ${age}`);
  if (pause.textContent !== label) disarm(pause);
  setText(pause, label);
}

export function showSessions(sessions, now, act) {
  fill($("#sessions"), sessions, SHOWN_MAX, (session) => session.id,
    (session) => create(session, act), (node, session) => update(node, session, now));
}
