// Builds the page from nodes. Nothing parses markup, and the CSP's Trusted Types would refuse to.

const ARMING_MS = 800;
const NOTICE_MS = 5000;
const UNSEEN = /((?:(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800])+)/u;

export const $ = (selector, within = document) => within.querySelector(selector);

// `kind` is a tag and its classes, such as "span.faint.mono". Strings become text nodes.
export function make(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.filter(Boolean));
  return node;
}

// Leaves a text that has not changed alone, so that a selection in it lasts.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// The same for text that an agent chose.
export function setForeign(node, text) {
  if (node.foreignText === text) return;
  node.foreignText = text;
  node.replaceChildren(foreign(text));
}

function codePoint(character) {
  return `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
}

// Text that an agent chose. What would not be seen, or would reorder the rest, is spelt out.
export function foreign(text, { hasLines = false } = {}) {
  const node = make("span.foreign");
  const lines = hasLines ? text.split(/(\n|\t)/) : [text];
  lines.forEach((line, place) => {
    if (place % 2) return node.append(line);
    line.split(UNSEEN).forEach((part, index) =>
      node.append(index % 2 ? make("mark", [...part].map(codePoint).join(" ")) : part));
  });
  return node;
}

// Makes `list` show `items`. A node that is there already stays, with its focus and selection.
export function sync(list, items, keyOf, create, update = () => {}) {
  const keys = new Set(items.map(keyOf));
  const kept = new Map();
  for (const node of [...list.children]) {
    if (keys.has(node.dataset.key)) kept.set(node.dataset.key, node);
    else node.remove();
  }
  let next = list.firstElementChild;
  for (const item of items) {
    const node = kept.get(keyOf(item)) ?? create(item);
    node.dataset.key = keyOf(item);
    if (node === next) next = next.nextElementSibling;
    else list.insertBefore(node, next);
    update(node, item);
  }
}

// The same for a panel, with its count and its empty state. It shows the first `most`.
export function fill(panel, items, most, ...how) {
  sync($("ul", panel), items.slice(0, most), ...how);
  setText($(".count", panel), items.length ? number(items.length) : "");
  setText($(".more", panel), items.length > most ? `and ${number(items.length - most)} more` : "");
  $(".empty", panel).hidden = items.length > 0;
}

const arming = new WeakMap();

export function disarm(node) {
  node.setAttribute("aria-disabled", "true");
  clearTimeout(arming.get(node));
  arming.set(node, setTimeout(() => node.removeAttribute("aria-disabled"), ARMING_MS));
}

export const disarmAll = () => document.querySelectorAll(".action").forEach(disarm);

// A button that only shows something.
export function button(kind, label, onClick) {
  const node = make(kind, label);
  node.addEventListener("click", onClick);
  return node;
}

// A button that changes something. It takes a click only once it has stood still for a moment.
export function action(kind, label, act) {
  const node = button(`${kind}.action`, label, () => {
    if (node.hasAttribute("aria-disabled") || document.body.classList.contains("stale")) return;
    disarm(node);
    act(node);
  });
  disarm(node);
  return node;
}

// Runs `change`, and disarms each button that it has moved: agents decide when things appear.
export function steadily(change) {
  const place = (node) => {
    const { x, y } = node.getBoundingClientRect();
    return `${Math.round(x)} ${Math.round(y)}`;
  };
  const before = [...document.querySelectorAll(".action")].map((node) => [node, place(node)]);
  change();
  for (const [node, was] of before) {
    if (place(node) !== was) disarm(node);
  }
}

let noticeTimer;

export function notify(text) {
  $("#notice").replaceChildren(foreign(text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => $("#notice").replaceChildren(), NOTICE_MS);
}

export const number = (value) => value.toLocaleString("en");

export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

// Local times, written as the filter finds them. Each takes a number or RFC 3339.
function local(time) {
  const date = new Date(time);
  return new Date(date - 60000 * date.getTimezoneOffset()).toISOString();
}

export const day = (time) => local(time).slice(0, 10);
export const clock = (time) => local(time).slice(11, 19);
export const moment = (time) => `${day(time)} ${clock(time)}`;
export const when = (time) =>
  moment(time).slice(day(time) === day(Date.now()) ? "2030-01-02 ".length : 0, -":05".length);

export function duration(ms) {
  const seconds = Math.max(0, Math.round(ms / 1000));
  if (seconds < 180) return `${seconds} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} d`;
}

export function size(bytes) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  const power = Math.min(Math.floor(Math.log10(bytes || 1) / 3), units.length - 1);
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

// The session of an approval, or a session itself: "role reader · for on-call".
export function standing({ role, principal }) {
  return [role && `role ${role}`, principal && `for ${principal}`].filter(Boolean).join(" · ");
}
