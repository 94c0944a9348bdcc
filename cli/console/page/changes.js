// Private copies and held changes, as `postern workspace` prints them. A comparison locks the copy
// against runs and `apply`, so it is made only when the user asks.

import { call } from "./api.js";
import { $, button, clock, foreign, make, number, setText, steadily, when } from "./dom.js";

const TIMEOUT_MS = 70000; // the server stops a comparison before that
const LINES_MAX = 10000;
const COPIES_MAX = 200;
const CUTS = {
  size: "Only the first MiB is shown.",
  time: "The comparison was stopped after a minute, so this is incomplete.",
};
const LINE_KINDS = { "+": "added", "-": "removed", "diff ": "file", "# ": "remark", "@@": "hunk" };
const STATES = {
  running: "In use by a run or a command, so it cannot be compared until that ends.",
  interrupted: "An apply or undo was interrupted. Run it again.",
  applied: "Nothing is left to apply.",
  unchanged: "No changes.",
};

// Each counts its requests, so that only the latest answer is shown.
let listings = 0;
let comparisons = 0;

const say = (selector, ...sentences) => $(selector).replaceChildren(
  foreign(sentences.filter(Boolean).join(" ").trim(), { hasLines: true }));

const describeFailure = (error) => (error.status ? error.message : "The console did not answer.");

function createLine(line, isPatch) {
  const name = isPatch && LINE_KINDS[/^(diff |# |@@|[+-])/.exec(line)?.[0]];
  return make(name ? `span.${name}` : "span", foreign(`${line}\n`, { hasLines: true }));
}

async function compare(name, stat) {
  const turn = ++comparisons;
  const command = `postern workspace diff ${name}${stat ? " --stat" : ""}`;
  $("#diff").hidden = false;
  setText($("#diff h3"), command);
  $("#diff pre").replaceChildren();
  say("#diff .coverage", "Comparing…");
  try {
    const answer = await call("POST", "changes", { name, stat }, TIMEOUT_MS);
    if (turn !== comparisons) return;
    const lines = answer.output ? answer.output.replace(/\n$/, "").split("\n") : [];
    const cut = lines.length > LINES_MAX
      ? `Only the first ${number(LINES_MAX)} lines are shown.` : CUTS[answer.cut_by];
    $("#diff pre").replaceChildren(
      ...lines.slice(0, LINES_MAX).map((line) => createLine(line, !stat)));
    say("#diff .coverage",
      answer.is_good || cut ? `Compared at ${clock(Date.now())}.` : "It cannot be compared.",
      answer.is_good && !lines.length && "There are no changes.",
      cut && `${cut} The command prints all of it.`, answer.messages);
  } catch (error) {
    if (turn === comparisons) say("#diff .coverage", describeFailure(error));
  }
}

function createCopy({ name, kind, state, used_at: used, directory, changes }) {
  const noun = kind === "held" ? "held changes" : "private copy";
  const canCompare = state === "changed";
  return make("li",
    make("div.head",
      make("p.line", make("strong.name", foreign(name)),
        make("span.faint", `${noun} · ${when(used)}`)),
      canCompare && make("div.buttons.end",
        button("button", "Files", () => compare(name, true)),
        button("button", "Diff", () => compare(name, false)))),
    make("p.mono.faint.directory", foreign(directory)),
    make(canCompare ? "p.summary" : "p.summary.faint",
      foreign(STATES[state] ?? (canCompare ? changes : `It cannot be compared: ${changes}`))));
}

async function listCopies() {
  const turn = ++listings;
  say("#copies-coverage", "Comparing each copy with your files…");
  try {
    const answer = await call("GET", "copies", undefined, TIMEOUT_MS);
    if (turn !== listings) return;
    const copies = answer.output && !answer.cut_by ? JSON.parse(answer.output) : [];
    copies.sort((a, b) => b.used_at.localeCompare(a.used_at));
    $("#changes ul").replaceChildren(...copies.slice(0, COPIES_MAX).map(createCopy));
    say("#copies-coverage",
      answer.is_good ? `As of ${clock(Date.now())}.` : "This list is incomplete.",
      answer.is_good && !copies.length && "There is no private copy, and no change is held.",
      answer.cut_by && "It is too long or too slow; use postern workspace list.",
      copies.length > COPIES_MAX && `Only the newest ${COPIES_MAX} are shown.`, answer.messages);
  } catch (error) {
    if (turn === listings) say("#copies-coverage", describeFailure(error));
  }
}

export function showTab(name) {
  steadily(() => {
    for (const tab of document.querySelectorAll("[data-tab]")) {
      tab.setAttribute("aria-pressed", tab.dataset.tab === name);
      $(`#${tab.dataset.tab}`).hidden = tab.dataset.tab !== name;
    }
  });
  if (name === "changes") listCopies();
}

export function showChangesOf(name) {
  showTab("changes");
  compare(name, false);
}

for (const tab of document.querySelectorAll("[data-tab]")) {
  tab.addEventListener("click", () => showTab(tab.dataset.tab));
}
$("#compare").addEventListener("click", () => {
  comparisons++;
  $("#diff").hidden = true;
  listCopies();
});
