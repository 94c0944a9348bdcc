/*
 * The last step of a view: searches all that it shows, hides the credentials in it, and guards what
 * the host will later run in the directories that an agent may write.
 */
#pragma once

#include "sandbox/setup/view.h"

/* `readable` lists the directories that were asked for and are not among `view->roots`. */
MUST_USE bool guard_add(struct view *view, struct plan *plan, const struct view_spec *spec,
                        const struct strlist *readable, struct error *err);
/* After the sandbox. Gives the name of the copy with the held changes, for mem_free; or NULL. */
char *guard_finish(struct view *view, bool has_run);
