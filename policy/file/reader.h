/*
 * Gives a tree its meaning, through tables of keys. An error is reported at its node and reading
 * goes on; a policy with any error is thrown away (P7).
 */
#pragma once

#include "policy/file/load_options.h"
#include "policy/file/node_tree.h"
#include "policy/policy.h"

/* The policy file, a service's preset, or a flag. */
struct reader_file {
    const char *name;      /* for errors */
    const char *directory; /* where relative paths start; NULL for the working directory */
    const char *service;   /* whose preset this is, or NULL */
};

struct policy_reader {
    struct policy *policy; /* as far as it has been read */
    const struct load_options *options;
    struct diagnostics *diagnostics;
    json_t *chosen_sources;
    struct reader_file file;
    const char *running_agent; /* while `agents` is read: the name of the one that runs, or NULL */
    json_t *marks; /* while a credential that uses a login is read: that login's; else NULL */
    struct strlist directory_rules; /* those of `directories` that are for this run's directory */
    size_t values_read;
};

/* Reads `node` into the object at `into`. An error says "cause; fix", and gets its position later.
 */
#define KEY_READER(name)                                                                     \
    bool name(struct policy_reader *reader __attribute__((unused)), const struct node *node, \
              void *into __attribute__((unused)), struct error *err __attribute__((unused)))
typedef KEY_READER(key_reader_fn);

/* For a key whose value other code reads. */
static inline KEY_READER(reader_skip)
{
    (void)node;
    return true;
}

/* The nodes that a key's reader is given. */
enum value_shape {
    SHAPE_TEXT,
    SHAPE_TEXTS, /* in turn, each text of a list and of the lists in it; or a lone text */
    SHAPE_MAP,
    SHAPE_TEXT_OR_MAP,
    SHAPE_TEXTS_OR_MAPS, /* as SHAPE_TEXTS, and a map may stand for a text */
};

/* A row of a table that ends with {0}. A null value counts as an absent key. */
struct key_spec {
    const char *name;
    key_reader_fn *read;
    enum value_shape shape;
    const char *example; /* of a value, for errors */
    bool is_required;
    size_t offset; /* added to `into` */
};

/* Reports an error at a node of the current file. The text must hold no secret. */
void reader_report(struct policy_reader *reader, const struct node *node, const char *format, ...)
    PRINTF_LIKE(3, 4);

static inline size_t reader_error_count(const struct policy_reader *reader)
{
    return reader->diagnostics->total;
}

/*
 * Reads a map's keys in the table's order, so that a row can rely on those above it. Returns
 * whether the map was free of errors; it has reported any.
 */
bool reader_keys(struct policy_reader *reader, const struct node *map, const struct key_spec *keys,
                 void *into);
/* The same for the root of a file, which may hold keys for other programs. */
void reader_top(struct policy_reader *reader, const struct node *root, const struct key_spec *keys,
                void *into);

/* Calls `read` on each entry of a map from names to maps, such as `agents`. Null is an empty map.
 */
typedef void named_reader_fn(struct policy_reader *reader, const char *name,
                             const struct node *map);
void reader_named(struct policy_reader *reader, const struct node *map, const char *noun,
                  named_reader_fn *read);

/* Reads true or false, in any case, into a bool. */
key_reader_fn reader_boolean;

/* An absolute path for mem_free, from one that may be relative or start with ~/. */
MUST_USE char *reader_path(const struct policy_reader *reader, struct span text, struct error *err);

/* The loader's only ways into the file system, so that the option `files` is complete. */
MUST_USE bool reader_read_file(const struct policy_reader *reader, const char *path,
                               struct buf *out, struct error *err);
bool reader_is_absent(const struct policy_reader *reader, const char *path);

/* Returns whether the file is YAML. If it is not, this has reported the error. */
bool reader_parse(struct policy_reader *reader, const char *file, struct span bytes,
                  struct node_tree *tree);
