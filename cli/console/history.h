/*
 * What the console knows from the audit log: searches for requests, and the list of runs. A call
 * reads a bounded part of the log, and says how far it has come. Only one thread may use it.
 */
#pragma once

#include <jansson.h>

#include "common/error.h"
#include "common/mem.h"

struct console_history;

/* `state` must outlive it. */
ALLOCATES struct console_history *console_history_new(const char *state);
void console_history_free(struct console_history *history);

/*
 * Starts or continues a search, and returns a new object, or NULL. `asked` has:
 *
 *     "filter"   as for exchange_matches, and "instance", and "before": "TIME ID" of a request
 *     "cursor"   that of the latest answer. If it is not known, a new search starts.
 *     "older"    how many more matches to look for, going back
 *     "newer"    whether to read what has been written since the last call
 *
 * The answer has the "rows" that are new or have changed, and "is_new" if the search is.
 */
MUST_USE json_t *console_history_search(struct console_history *history, json_t *asked,
                                        struct error *err);

/* The newest "count" chains that gateways wrote, as "runs", and how many chains are "older". */
MUST_USE json_t *console_history_runs(struct console_history *history, json_t *asked,
                                      struct error *err);
