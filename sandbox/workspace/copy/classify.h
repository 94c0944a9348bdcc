/* Says of each path in a copy's layers whether it differs, conflicts, or is hidden or guarded. */
#pragma once

#include "sandbox/workspace/commits/git_dirs.h"
#include "sandbox/workspace/copy/baseline.h"

/* The caller sets the first four fields, and zeroes the rest. */
struct classifier {
    const struct copy *copy;
    struct change_list *list;
    const struct baseline *baseline;
    struct commits *commits; /* NULL for held changes */
    struct table held;       /* the paths of held_changes_load */
    struct table by_path;    /* an index of `list`, which is filled when it is first needed */
};

/* The first pass, by path alone. `selected` has the PATHs. It gives git's paths to `commits`. */
void classify_paths(struct classifier *classifier, const struct strlist *selected);
/* The second pass, after commits_compare, compares contents. */
void classify_contents(struct classifier *classifier);
/* The callback for struct commits_options. Its context is the classifier. */
enum commits_protection classify_protection(void *context, const char *path, bool is_link);
void classifier_free(struct classifier *classifier);
