/*
 * The record of one `apply`, in the copy's directory apply/N, from which it can be undone:
 *
 *   steps      every change to the host, in order. Nothing changes until this file is in place.
 *   I          the file that step number I replaces or removes
 *   git/       the same for repositories (commits.h)
 *   done       a link to its entry in the history, which exists while all steps are applied
 */
#pragma once

#include "sandbox/files/file_version.h"
#include "sandbox/workspace/copy/copy.h"
#include "sandbox/workspace/copy/layers.h"

#define JOURNAL_ID_LENGTH 16

/* One system call. A path that changes between file and directory has two steps. */
struct apply_step {
    char *path;
    const char *source; /* in a layer; not stored */
    struct version from, to;
};

struct journal {
    char *directory;
    char id[JOURNAL_ID_LENGTH + 1]; /* names its temporary files on the host */
    struct apply_step *steps;
    size_t count;
    bool is_done;
};

/* How many applies of the copy can be undone. Only the last can be unfinished. */
size_t journal_count(const struct copy *copy);
bool journal_is_unfinished(const struct copy *copy);
/* When journal `number` was saved, in nanoseconds; 0 if there is no such journal. */
uint64_t journal_time(const struct copy *copy, size_t number);

/* Each fills a zeroed journal. Numbers start at 1. journal_start creates the next directory. */
MUST_USE bool journal_start(struct journal *journal, const struct copy *copy, struct error *err);
MUST_USE bool journal_load(struct journal *journal, const struct copy *copy, size_t number,
                           struct error *err);

MUST_USE bool journal_save(const struct journal *journal, struct error *err);
MUST_USE bool journal_set_undone(struct journal *journal, struct error *err);
MUST_USE bool journal_remove(const struct journal *journal, struct error *err);

/* The paths of the journal's file `name`, and of the backup of a step; for mem_free. */
ALLOCATES char *journal_path(const struct journal *journal, const char *name);
ALLOCATES char *journal_backup(const struct journal *journal, size_t step);

void journal_free(struct journal *journal);
#define AUTO_JOURNAL AUTO(journal_free)

/*
 * The applies of a copy and of its relatives. Relatives are copies that descend from one copy by
 * forking, and so have the same bottom layer. An entry outlasts its copy, and `undo` removes it.
 */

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
