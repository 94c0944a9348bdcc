/*
 * The paths of a copy that `apply` must treat as hidden or guarded for more than their names:
 * because a run masked them, or because a git setting or a guarded link leads to them. The marks of
 * a run are stored in the copy's file `marks`, and last as long as the copy.
 */
#pragma once

#include "common/table.h"
#include "sandbox/workspace/copy/layers.h"

/* These values are stored. */
enum path_mark {
    MARK_HIDDEN = 1,
    MARK_GUARDED = 2,
    MARK_LEADS_TO_GUARDED = 4, /* a link here would change the target of a guarded path */
    MARK_SHOWN = 8,            /* `show` let a run in the copy read the path */
};

/* Fills a zeroed table with the stored marks. */
MUST_USE bool path_marks_load(struct table *marks, const struct copy *copy, struct error *err);
/* The bits of `enum path_mark` that the path has. */
unsigned path_marks_get(const struct table *marks, const char *path);
/*
 * P7: marks the files that git's settings name today, and the targets of guarded links, in each
 * directory that `list` changes. A new `.git` is marked if it would turn a file of the host into a
 * hook or a program. These marks are not stored.
 */
void path_marks_add_current(struct table *marks, const struct change_list *list);
void path_marks_free(struct table *marks);

/* Stores the marks of a run. `guarded` comes from the caller, and `found` from a scan. */
MUST_USE bool path_marks_save_run(const struct copy *copy, const struct strlist *hidden,
                                  const struct strlist *guarded, const struct strlist *found,
                                  struct error *err);
/* The real paths with MARK_SHOWN. A fork inherits those of its origin. */
MUST_USE bool path_marks_list_shown(const struct copy *copy, struct strlist *paths,
                                    struct error *err);
MUST_USE bool path_marks_save_shown(const struct copy *copy, const struct strlist *paths,
                                    struct error *err);
