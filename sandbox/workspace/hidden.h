/*
 * The credential files that the agent may not read, and the text that stands in for each. A file
 * is read only while it is compared or masked, and what was read is wiped (P1).
 */
#pragma once

#include "common/buf.h"
#include "sandbox/plan.h"
#include "sandbox/workspace/names.h"

struct hidden_file {
    char *path; /* absolute, with no link in it: a link with a hidden name hides its target */
    enum name_kind kind;
    bool is_tracked;      /* git has another version of it, which stands in */
    struct buf committed; /* that version */
};

/* A zeroed struct hides by name alone. */
struct hidden {
    struct words show;    /* files that the user wants read as they are */
    struct words sources; /* files that secrets are read from, which are hidden even if tracked */
    /* In threes: a dotenv file's real path or "" for any, a key, and the key's placeholder. */
    struct words placeholders;

    struct hidden_file *files;
    size_t count;
};

/*
 * Decides on each of `paths`, such as a survey's `hidden` list, as it is on the host now, and adds
 * those that are to be hidden to `files`; an entry that one had before is replaced or removed. Left
 * out are those that the plan does not show, those of `show` and those whose content git holds.
 * It runs git once for each repository concerned. If git cannot answer, the file is hidden.
 */
void hidden_add(struct hidden *hidden, const struct plan *plan, const struct words *paths);
/* The same for one path: its entry, or NULL if it is not to be hidden. */
const struct hidden_file *hidden_check(struct hidden *hidden, const struct plan *plan,
                                       const char *path);
/* The entry for a real path, or NULL. Entries move when any is added. */
const struct hidden_file *hidden_find(const struct hidden *hidden, const char *path);

/* Adds the text that stands in for the file. Placeholders are known once the broker is ready. */
void hidden_text(const struct hidden *hidden, const struct hidden_file *file, struct buf *text);

/* Adds lines for info/exclude of the worktree at `top`, so that `git add -A` takes no stand-in. */
void hidden_add_excludes(const struct hidden *hidden, const char *top, struct buf *lines);
/* Logs one line that names what is hidden, unless nothing is. */
void hidden_announce(const struct hidden *hidden, const char *workspace);

void hidden_free(struct hidden *hidden);
