/* Says of each path in a copy's layers whether it differs, conflicts, or is hidden or guarded. */
#pragma once

#include "sandbox/workspace/baseline.h"
#include "sandbox/workspace/changes.h"

/* First what follows from the paths alone. It gives git's to changes->commits, if that is set. */
void classify_paths(struct changes *changes, const struct baseline *baseline,
                    const struct changes_options *options);
/* Then, after commits_compare, the rest. */
void classify_contents(struct changes *changes, const struct baseline *baseline);
