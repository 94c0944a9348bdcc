/* Says of each path in a copy's layers whether it differs, conflicts, or is hidden or guarded. */
#pragma once

#include "sandbox/workspace/copy/baseline.h"
#include "sandbox/workspace/copy/changes.h"

/* First what follows from the paths alone. It gives git's to changes->commits, if that is set. */
void classify_paths(struct changes *changes, const struct baseline *baseline,
                    const struct changes_options *options);

/* The context of classify_protection. */
struct protections {
    const struct change_list *list;
    const struct baseline *baseline;
    struct table changes; /* by path; filled when it is first needed */
};

/* For commits_options. */
enum commits_protection classify_protection(void *context, const char *path, bool is_link);
void protections_free(struct protections *protections);

/* Then, after commits_compare, the rest. */
void classify_contents(struct changes *changes, const struct baseline *baseline);
