/*
 * The store's file: a line with the header (keywrap.h), and a line with the entries (entries.h),
 * sealed by the data key and bound to the header. The file is only ever replaced whole, so readers
 * take no lock. All of this may run on any thread.
 */
#pragma once

#include "broker/secrets/store/seal.h"

struct store_file {
    struct buf bytes;
    bool exists;
    struct span header, sealed;
};

/* The file's path, for mem_free. */
ALLOCATES char *store_file_path(const char *state);

/* Fills a zeroed struct. A store that does not exist is no error. */
MUST_USE bool store_file_read(const char *state, struct store_file *file, struct error *err);
/* Sets `*entries`, unless there is no file. */
MUST_USE bool store_file_decrypt(const struct store_file *file, const struct secret *key,
                                 struct secret **entries, struct error *err);
void store_file_free(struct store_file *file);
#define AUTO_STORE_FILE AUTO(store_file_free)

struct store_change {
    const char *state;
    struct span header; /* that the file is expected to have; empty if there should be no file */
    const struct secret *key;
    const struct secret *changes;  /* see entries_merge */
    const struct secret *expected; /* entries that must be as given; an empty value means none */
    bool keeps_values;             /* no entry may be replaced by a different value */
    struct span new_header;
    const struct secret *new_key;
};

/* The next version of the file, written beside it. No other process can write while it exists. */
struct store_draft {
    int directory;      /* locked, or -1 */
    struct buf effects; /* see entries_compare */
};

enum draft_result {
    DRAFT_WRITTEN,
    DRAFT_REKEYED,    /* another process has created or rekeyed the store */
    DRAFT_UNEXPECTED, /* an entry is not as expected */
    DRAFT_CONFLICT,   /* in spite of `keeps_values`, the effects have a replacement */
    DRAFT_FAILED,
};

/*
 * Waits for other writers, for a bounded time, and then for the disk. The store stays as it was.
 * `err` is filled unless the draft is written. Whatever the result, store_draft_free must follow.
 */
enum draft_result store_draft_write(const struct store_change *change, struct store_draft *draft,
                                    struct error *err);
/* Puts the draft in the file's place, and waits for the disk. */
MUST_USE bool store_draft_commit(struct store_draft *draft, struct error *err);
/* Discards a draft that was not committed, and lets other writers in. */
void store_draft_free(struct store_draft *draft);
