/* Finds the chains in a directory of audit files, and reads a file line by line. */
#pragma once

#include "audit/chain.h"
#include "common/strlist.h"

struct audit_chain {
    char *name;
    struct span instance; /* the end of `name` */
    int64_t started;
    uint64_t *files; /* the numbers of those that are there, rising */
    size_t file_count;
};

struct audit_listing {
    struct audit_chain *chains; /* in order of start */
    size_t count;
    struct strlist strays; /* paths that end like audit files but belong to no chain */
};

/*
 * Fills a zeroed listing with each chain that has a file in `logs` or a seal in `seals`. Either
 * directory may be absent. `seals` may be NULL, and so may `instance`, which picks the chains of
 * one instance.
 */
MUST_USE bool audit_list(const char *logs, const char *seals, const char *instance,
                         struct audit_listing *listing, struct error *err);
void audit_listing_free(struct audit_listing *listing);

/* Opens a file of the log or a seal for reading, or returns -1. A FIFO does not block it. */
MUST_USE int audit_file_open(const char *path);
/* False for a file that is there but cannot be reached. */
bool audit_file_is_absent(const char *path);

/* A position in a file. It holds no descriptor, so there can be any number of them. */
struct audit_lines {
    char *path;
    uint64_t offset, number; /* the end and the number of the last line given */
    struct buf ahead;
};

enum audit_read_result {
    AUDIT_LINE,
    AUDIT_END,
    AUDIT_TORN,   /* the end, after part of a line */
    AUDIT_BROKEN, /* `err` and errno say why */
};

/*
 * The line has no newline, and lasts until the next call. One that passes CHAIN_LINE_MAX comes in
 * pieces. After the end, a later call gives the lines written since.
 */
enum audit_read_result audit_lines_next(struct audit_lines *lines, struct span *line,
                                        struct error *err);
void audit_lines_free(struct audit_lines *lines);
