/*
 * The applies of a copy and of its relatives. Relatives are copies that descend from one copy by
 * forking, and so have the same bottom layer. An entry outlasts its copy, and `undo` removes it.
 */
#pragma once

#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/layers.h"

/* The effect of an apply on one path. If a path has several lines, the last one counts. */
enum history_kind {
    HISTORY_WRITTEN = 'w', /* the apply left `version` on the host, or found it there */
    /* For relatives, each path in the copy's layers also gets one of these. */
    HISTORY_MERGED = 'm',        /* see is_merged in layers.h */
    HISTORY_MERGED_OPAQUE = 'o', /* and so is each path under it that has no line */
    HISTORY_LEFT = 'l',
};

struct history_line {
    enum history_kind kind;
    struct version version;
    struct span path;
};

struct history_entry {
    uint64_t number;       /* above that of every earlier entry, undone ones too */
    struct strlist layers; /* the copy's, from its own_layer down */
    struct history_line *lines;
    size_t count;
    struct buf text;
};

struct apply_history {
    struct history_entry *items; /* oldest first */
    size_t count;
};

/* Fills a zeroed history. */
MUST_USE bool history_load(struct apply_history *history, const struct copy *copy,
                           struct error *err);
void history_free(struct apply_history *history);
#define AUTO_HISTORY AUTO(history_free)

/* Records the apply of `list`, whose steps are all taken. That marks the journal as done. */
MUST_USE bool history_add(const struct copy *copy, const struct journal *journal,
                          const struct change_list *list, struct error *err);
