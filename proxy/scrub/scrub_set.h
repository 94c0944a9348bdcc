/*
 * The secrets that must be kept out of responses (P1), and the search for them. This is the only
 * part of the scrubber that holds a secret's bytes, or anything from which they can be recovered.
 * Its callers learn only where in a text a secret stands.
 *
 * A proxy has one set, so a stream that is already open is covered as soon as a secret is added.
 * The cost of a search hardly depends on how many secrets there are.
 */
#pragma once

#include "common/host.h"
#include "common/secret.h"
#include "proxy/scrub/match.h"

struct scrub_set;

ALLOCATES struct scrub_set *scrub_set_new(void);
void scrub_set_free(struct scrub_set *set);

/*
 * Adds a secret, in place of any with that id. `hosts` are host patterns with spaces between them.
 * It fails, and changes nothing, if the secret is too short or a pattern is malformed.
 */
MUST_USE bool scrub_set_add(struct scrub_set *set, uint64_t id, const struct secret *secret,
                            struct span hosts, struct error *err);
void scrub_set_remove(struct scrub_set *set, uint64_t id);

/* Whether the secret with this id is one that `host` may be sent. */
bool scrub_set_has_host(const struct scrub_set *set, uint64_t id, const struct host *host);
/* How many secrets have ever been added. Cheap, so ask this before scrub_set_version. */
uint64_t scrub_set_additions(const struct scrub_set *set);
/* No spelling of any secret takes more bytes than this. */
size_t scrub_set_longest_match(const struct scrub_set *set);

/*
 * The secrets to look for in one response: those of the hosts that may have written it. From any
 * other host the same text is a coincidence, and to change it would damage a download (P8).
 */
struct scrub_scope {
    const struct scrub_set *set;
    const struct host *host; /* NULL for all secrets */
    const struct host *via;  /* a company proxy that reads and may answer the request, or NULL */
};

/* 0 if the scope has no secret, and otherwise a number that grows whenever it gains one. */
uint64_t scrub_set_version(struct scrub_scope scope);

/*
 * Adds each place in `text` that spells a secret and starts at or before `last_start`. The matches
 * come in no order, and some come twice. Returns how many places it compared with secrets, which is
 * all that its running time reveals about them.
 */
size_t scrub_set_find(struct scrub_scope scope, struct span text, size_t last_start,
                      struct scrub_matches *found);

/*
 * How many bytes at the end of `text` must wait for more, because a secret could begin in them.
 * This depends on the classes of the characters, and never on a partial match, whose delay would
 * confirm a guess.
 */
size_t scrub_set_holdback(const struct scrub_set *set, struct span text);
