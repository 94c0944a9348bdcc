// Held requests, oldest first, so that a new one moves none of those above it.

import { $, action, disarm, duration, fill, foreign, make, plural, setText, standing }
  from "./dom.js";
import { placeOf } from "./sessions.js";

const SHOWN_MAX = 20;
const BODY_NOTES = {
  partial: "Only the start of the body is shown. What follows is sent too.",
  absent: "The body has not arrived, so it cannot be shown.",
  upgrade: "A WebSocket or the like: what goes through it cannot be shown.",
  tunnel: "A tunnel: what goes through it cannot be shown.",
};

function create(approval, act) {
  const path = `instances/${approval.instance}/approvals/${approval.id}`;
  const approve = (done, session) => () => act(done, "POST", `${path}/approve`, { session });
  const forSession = action("button", "Approve for session",
    approve("Approved for the session.", true));
  forSession.title = "Also approves what this session asks later under the same rule";
  const { credentials } = approval;
  const sends = credentials.length && `with credential ${credentials.join(", ")}`;
  const place = placeOf(approval.instance);
  const who = [place?.directory, approval.session, standing(approval), sends]
    .filter(Boolean).join(" · ");

  return make("li",
    make("p.line",
      make("strong", foreign(place?.name ?? approval.agent)),
      make("span.faint.who", foreign(who)),
      make("span.left.held.end")),
    make("div.question"),
    make("div.buttons",
      action("button.primary", "Approve once", approve("Approved.", false)),
      forSession,
      action("button.danger", "Reject", () => act("Rejected.", "POST", `${path}/reject`)),
      make("span.faint.ask-rules.end", foreign(approval.rules.join("; ")))));
}

// Whatever makes the request more than it looks.
function warningsOf({ overrides, url_is_cut: isCut, body_is_text: isText, body_state: state,
  grants }) {
  return [
    grants && `No rule matches it. Approving it for the session allows all of ${grants}.`,
    overrides.length && `It asks the server to treat it as ${overrides.join(", ")}.`,
    isCut && "Only the start of the query is shown. What follows is sent too.",
    !isText && "The body is not plain text. It may be compressed or encoded.",
    BODY_NOTES[state],
  ].filter(Boolean);
}

// The body may come after the head, and then there is more to read before a click counts.
function update(node, approval, now) {
  const { method, url, body } = approval;
  const warnings = warningsOf(approval);
  const question = JSON.stringify([url, body, warnings]);
  setText($(".left", node), `${duration(Date.parse(approval.expires_at) - now)} left`);
  if (node.question === question) return;
  node.question = question;

  const warn = (text) => $(".question", node).append(make("p.note.held", foreign(text)));
  const preview = make("pre", foreign(body, { hasLines: true }));
  preview.tabIndex = 0;
  preview.hidden = !body;
  $(".question", node).replaceChildren(
    make("p.target.mono", make("b", foreign(method)), " ", foreign(url)), preview);
  // Blank lines could push the important lines off the screen.
  if (preview.scrollHeight > preview.clientHeight) warn("The box holds more: scroll it.");
  warnings.forEach(warn);
  node.querySelectorAll(".action").forEach(disarm);
}

// `silent` is the number of instances that have not said what they hold.
export function showApprovals(approvals, now, silent, act) {
  const panel = $("#approvals");
  approvals.sort((a, b) => a.created_at.localeCompare(b.created_at));
  panel.classList.toggle("waiting", approvals.length > 0);
  fill(panel, approvals, SHOWN_MAX, (approval) => approval.id,
    (approval) => create(approval, act), (node, approval) => update(node, approval, now));
  $(".empty", panel).hidden ||= silent > 0;
  setText($(".coverage", panel),
    silent ? `What ${plural(silent, "instance")} may be holding is not known.` : "");
}
