// Puts into words what the audit log says about a request.

import { number, plural } from "./dom.js";

const DEFAULT_PORTS = { http: 80, https: 443 };

// cli/console/exchange.c decides which one a request has.
export const OUTCOMES = {
  allowed: "Sent, because a rule allows it.",
  approved: "Sent, because the operator approved it.",
  open: "Let through, and not finished yet.",
  held: "Not sent yet: it waits for approval.",
  withdrawn: "Not sent: the agent gave up while it waited.",
  refused: "Not sent: Postern refused it.",
  blocked: "Sent to the server. Postern then blocked the response.",
  stopped: "Let through, and then cut off by Postern. The server may have acted on it.",
  failed: "Let through, and then it failed. The server may have acted on it.",
  unknown: "The log does not say how this request ended.",
};

const APPROVALS = {
  approved: "approved by the operator",
  covered: "covered by an approval or a rule for the session",
  rejected: "rejected by the operator",
  timed_out: "nobody answered in time",
};

// Also the rule for the whole host.
export function siteOf({ scheme, host, port }) {
  const name = host.includes(":") ? `[${host}]` : host;
  const authority = port === DEFAULT_PORTS[scheme] ? name : `${name}:${port}`;
  return scheme === "https" ? authority : `${scheme}://${authority}`;
}

// The narrowest rule that would let the request through, if one would. A refused connection has no
// path, and only the broker knows which scheme it needs.
export const ruleFor = ({ suggestion, hint, path }) => suggestion && ((path && hint) || suggestion);

export const errorOf = (row) => row.request.error ?? row.failed_check?.error ?? row.response?.error;

export function describeCheck({ event, tool, ref, pattern, direction, place, rule }) {
  const item = {
    mcp_call: `tool ${tool}`,
    git_push: `push to ${ref}`,
    scan: `${pattern} found in the ${direction}'s ${place}`,
  }[event];
  return rule ? `${item}, rule ${rule}` : item;
}

function refuserOf({ by, role, agent }) {
  return { role: `role ${role}`, scope: "the session's scope", opa: "OPA" }[by] ?? `agent ${agent}`;
}

// Who or what refused, blocked or stopped it; "" if nothing did.
export function causeOf(row) {
  const { request, failed_check: check, approval } = row;
  const error = errorOf(row);
  if (APPROVALS[approval?.outcome] && error?.startsWith("approval_")) {
    return [check && describeCheck(check), `${error}: ${APPROVALS[approval.outcome]}`]
      .filter(Boolean).join("; ");
  }
  if (check) {
    const owner = check.event === "scan" ? "" : ` by agent ${request.agent}`;
    return `${error}${owner}: ${describeCheck(check)}`;
  }
  if (request.verdict !== "deny") return error ?? "";
  // Without `by`, a call to the agent API was refused for a reason of its own, and not by a rule.
  const isByRules = request.by || request.rule ||
    (error === "not_allowed" && request.host !== "postern.internal");
  if (isByRules && (error === "denied" || error === "not_allowed")) {
    const rule = error === "denied" && request.rule ? `: rule ${request.rule}` : "";
    return `${error} by ${refuserOf(request)}${rule}`;
  }
  return [error, request.reason].filter(Boolean).join(": ");
}

// The line below a request's URL.
export function noteOf(row) {
  const { request, approval, checks = [], check_count: count } = row;
  const cause = causeOf(row);
  const shown = row.failed_check ? [] : checks.slice(0, 3).map(describeCheck);
  const isWaiting = row.outcome === "held";
  return [
    request.overrides && `asks to be treated as ${request.overrides}`,
    isWaiting && approval.rules.replaceAll("\n", "; "),
    !isWaiting && !cause.includes("approval_") && APPROVALS[approval?.outcome],
    request.grant && !approval && `allowed by grant ${request.grant}`,
    ...shown,
    shown.length && count > shown.length && `${number(count - shown.length)} more`,
    cause,
  ].filter(Boolean).join(" · ");
}

// What the part of the log that a search has read lacks.
export function gapsOf(progress) {
  const { lost_records: lost, unrecorded_refusals: unrecorded } = progress;
  return [
    progress.is_behind && "The newest records have not been read yet.",
    progress.lacks_files && "Some files of the log have been deleted or cannot be read.",
    lost && `${plural(lost, "record")} could not be written or read.`,
    unrecorded && `${plural(unrecorded, "refusal")} came too fast to be recorded one by one.`,
  ].filter(Boolean);
}
