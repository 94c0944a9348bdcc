/*
 * The secrets that the proxy must keep out of responses, and the search for them. There is one set
 * for the instance, so a stream that is already open is covered as soon as a secret is first sent.
 * The cost of a search hardly depends on how many there are.
 *
 * A secret is looked for only in what its own hosts send. Elsewhere the same text is a coincidence,
 * and to change it would damage a download (P8).
 */
#pragma once

#include "common/host.h"

/*
 * `value` is SECRET_LENGTH_MIN bytes or more. `hosts` are patterns with spaces between them; false,
 * with nothing added, if one is not.
 */
bool scrub_set_add(uint64_t id, struct span value, struct span hosts);
void scrub_set_remove(uint64_t id);

bool scrub_set_has_host(uint64_t id, const struct host *host);

/* Who may have written a text. For a zeroed one, every secret counts. */
struct sender {
    const struct host *host;
    const struct host *via; /* a company's proxy that reads and may answer the request, or NULL */
};

/* 0 if the sender has no secret, and otherwise a number that grows whenever it gains one. */
uint64_t scrub_set_version(struct sender sender);
/* Grows whenever any sender gains one, and is quick to ask for. */
uint64_t scrub_set_additions(void);

struct range {
    size_t start, end;
    uint64_t secret; /* its id */
    bool is_encoded; /* in hex or base64 */
};

struct ranges {
    struct range *items;
    size_t count;
};

/*
 * Adds each place in `text` that holds a form of a secret, in no order, some more than once. Gives
 * the number of places that it looked at closely, which is what its time reveals.
 */
size_t scrub_set_find(struct sender sender, struct span text, struct ranges *found);
/* The same for the forms that start at `last_start` or before, in a time that depends on that. */
size_t scrub_set_find_up_to(struct sender sender, struct span text, size_t last_start,
                            struct ranges *found);

/* No form of any secret takes more bytes than this. */
size_t scrub_set_longest_form(void);

/*
 * How much of the end of `text` must wait for more, because a form could begin there. It is the
 * trailing run of characters that forms are made of, with any full lines of base64 before it, up to
 * a little over the longest form. It is never a partial match, whose delay would confirm a guess.
 */
size_t scrub_set_holdback(struct span text);
