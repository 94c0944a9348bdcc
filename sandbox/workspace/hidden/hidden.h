/*
 * The credential files that the agent may not read, and the text that stands in for each. A file
 * is read only while it is compared or masked, and what was read is wiped (P1).
 */
#pragma once

#include <jansson.h>

#include "sandbox/workspace/hidden/hidden_git.h" /* IWYU pragma: export */

/*
 * Decides on one path in mid-run, as hidden_cover does: its entry, or NULL if it is not to be
 * hidden. In a live workspace it has git skip a tracked one.
 */
const struct hidden_file *hidden_check(struct hidden *hidden, const struct plan *plan,
                                       const char *path);

/* Adds the text that stands in for the file. */
void hidden_text(const struct hidden *hidden, const struct hidden_file *file, struct buf *text);

/*
 * At the start: decides on each of `paths`, a survey's `hidden` list and the remembered files. One
 * that is to be hidden gets an entry, an empty late mount and ignore.h. Left out are those that the
 * plan does not show, those of `show` and those whose content git holds; `blank` and `sources` are
 * hidden whatever their names. If git cannot answer, the file is hidden.
 */
MUST_USE bool hidden_cover(struct hidden *hidden, struct plan *plan, const struct strlist *paths,
                           struct error *err);
/* Once the broker is ready: gives those mounts their text, and has git skip tracked files. */
void hidden_fill(struct hidden *hidden, struct plan *plan, struct job *job, json_t *ready);
/* Logs one line that names what is hidden, unless nothing is, and one for what git skips. */
void hidden_announce(const struct hidden *hidden, const struct plan *plan);

/* Call it once the run's guard record is gone, so that git skips its files no longer. */
void hidden_free(struct hidden *hidden);
