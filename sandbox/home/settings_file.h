/*
 * Merges and filters tools' files. The name gives the format: JSON, TOML, INI (as in pip.conf and
 * .npmrc), lines as in a history, or unknown. The first three have keys. A file that is
 * rewritten loses its comments, and keeps the spelling of its TOML and INI values.
 */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"

/* A version of a file. A zeroed struct is a missing file. */
struct contents {
    struct buf bytes;
    bool exists, is_executable;
};

void contents_free(struct contents *contents);
#define AUTO_CONTENTS AUTO(contents_free)
void contents_copy(struct contents *to, const struct contents *from);
bool contents_equal(const struct contents *a, const struct contents *b);

/* Whether the file's format has keys, and its contents are not in that format. */
bool settings_file_is_damaged(const char *path, const struct contents *contents);

enum merge_result {
    MERGE_FAILED, /* it had to read a damaged `changed`, and has changed nothing */
    MERGE_DONE,
    MERGE_REPLACED, /* what `into` held is lost, because it is damaged or its format is unknown */
};

/*
 * Makes in `into` the changes that lead from `base` to `changed`: key by key, entry by entry, or
 * line by line. Where both have changed one thing, `changed` wins, unless it has removed a key.
 */
MUST_USE enum merge_result settings_file_merge(const char *path, const struct contents *base,
                                               const struct contents *changed,
                                               struct contents *into);

/*
 * For an agent's instructions, which both sides have changed: if one has only added lines at the
 * end, puts those at the end of the other's version. Otherwise it changes nothing and gives false.
 */
MUST_USE bool settings_file_merge_notes(const char *path, const struct contents *base,
                                        const struct contents *changed, struct contents *into);

/* Joins the parts that several presets have put after each other, if they repeat a table. */
void settings_file_join_parts(const char *path, struct contents *contents);

struct settings_filter {
    /* Names with dots between them, each a shell pattern. All that is under such a key passes. */
    const struct strlist *keys;
    /* For each key and value. `place` is the keys above it, with dots between them. */
    bool (*may_pass)(void *context, const char *place, struct span text);
    void *context;
    struct strlist *top_keys; /* gets the keys at the top level that have a value, passed or not */
};

/* Removes all that the filter does not pass. It fails if the file is damaged or has no keys. */
MUST_USE bool settings_file_filter(const char *path, struct contents *contents,
                                   const struct settings_filter *filter);
