/*
 * Gives a tree its meaning, through tables of keys. A mistake is noted at its node and reading goes
 * on, so that one run finds them all; a policy with any is thrown away.
 */
#pragma once

#include "policy/file/load.h"

struct reader {
    struct policy *policy; /* as far as it has been read */
    const char *directory; /* where relative paths start */
    struct diagnostics *diagnostics;
    const struct load_terms *terms;
    const char *service; /* whose preset is being read, or NULL */
};

/* Reads `node` into what `into` points at. An error says "what is wrong; how to mend it". */
typedef bool read_fn(struct reader *reader, const struct node *node, void *into, struct error *err);

/* What a key's read_fn is given. */
enum shape {
    SHAPE_TEXT,  /* a text node */
    SHAPE_TEXTS, /* in turn, each text of a list and of the lists in it; or a lone text */
    SHAPE_MAP,   /* a map */
    SHAPE_TEXT_OR_MAP,
    SHAPE_TEXTS_OR_MAPS, /* as SHAPE_TEXTS, and a map may stand for a text */
};

/* A row of a table that ends with {0}. A null value counts as an absent key. */
struct key {
    const char *name;
    read_fn *read;
    enum shape shape;
    const char *example; /* of a value, for errors */
    bool is_required;
    size_t offset; /* added to `into` */
};

/* Reads a map's keys in the table's order, so that a row can rely on those above it. */
void reader_keys(struct reader *reader, const struct node *map, const struct key *keys, void *into);

/* The same for the root of a file, which may hold keys for other programs. */
void reader_top(struct reader *reader, const struct node *root, const struct key *keys, void *into);

/* Whether an agent, a role, a credential or a service may have this name. */
bool reader_is_name(struct span text);

/* Calls `read` on each entry of a map from names to maps, such as `agents`. A null is an empty map.
 */
typedef void read_named_fn(struct reader *reader, const char *name, const struct node *map);
void reader_named(struct reader *reader, const struct node *map, const char *what,
                  read_named_fn *read);

/* Reads true or false, in any case, into a bool. */
read_fn reader_boolean;

/* An absolute path for mem_free, from one that may be relative or start with ~/. */
MUST_USE char *reader_path(const struct reader *reader, struct span text, struct error *err);
