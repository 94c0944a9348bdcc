/*
 * The store's file: a header line, which holds the locked data key, and a line with the entries,
 * sealed by that key and bound to the header. It is only ever replaced whole, so readers take no
 * lock. All of this may run on any thread.
 */
#pragma once

#include "broker/secrets/store/seal.h"
#include "common/error.h"

#define DISK_ENTRIES_MAX (8 * MIB)

struct disk_image {
    struct buf bytes;
    bool exists;
    struct span header, sealed;
};

/* The file's path, for mem_free. */
ALLOCATES char *disk_path(const char *state);

/* Fills a zeroed image. A store that does not exist is no error. */
MUST_USE bool disk_read(const char *state, struct disk_image *image, struct error *err);
/* Adds the entries. */
MUST_USE bool disk_open(const struct disk_image *image, const struct seal_key *key, struct buf *out,
                        struct error *err);
void disk_image_free(struct disk_image *image);
#define AUTO_IMAGE AUTO(disk_image_free)

struct disk_change {
    const char *state;
    struct span header; /* what the file is expected to have; empty if there should be no file */
    const struct seal_key *key;
    struct span changes;  /* see entries_merge */
    struct span expected; /* entries that must be as given; an empty value stands for none */
    bool keeps_values;    /* no entry may be replaced by a different value */
    struct span new_header;
    const struct seal_key *new_key;
};

/* The next version of the file, written beside it. No other process can write while it exists. */
struct disk_draft {
    int directory;      /* locked, or -1 */
    struct buf effects; /* see entries_compare */
};
#define DISK_NO_DRAFT ((struct disk_draft){.directory = -1})

enum disk_result {
    DISK_DRAFTED,
    DISK_OVERTAKEN,  /* another process has made or rekeyed the store */
    DISK_UNEXPECTED, /* an entry is not as expected */
    DISK_CONFLICT,   /* in spite of `keeps_values`, the effects have a replacement */
    DISK_FAILED,
};

/*
 * Waits its turn among writers, for a bounded time, and then for the disk. The store is as it was.
 * Whatever the result, disk_draft_free must follow.
 */
enum disk_result disk_prepare(const struct disk_change *change, struct disk_draft *draft,
                              struct error *err);
/* Puts the draft in the file's place, and waits for the disk. */
MUST_USE bool disk_commit(struct disk_draft *draft, struct error *err);
/* Discards a draft that was not committed, and lets other writers in. */
void disk_draft_free(struct disk_draft *draft);
