/*
 * What init has written for the agent, in memory that init shares with the launcher. Init numbers
 * its calls, and before each it stores the number under the names that the call uses. So the
 * launcher can tell who caused an inotify event, at the cost of no system call.
 *
 * Names and inodes are kept as hashes. A collision only blames the agent for more (P7).
 */
#pragma once

#include "common/error.h"

/* What a call did with a name. */
enum writes_use {
    WRITES_CHANGED = 1, /* it was made, opened for writing, or renamed from or to */
    WRITES_LINKED,      /* its file was given another name */
};

/* As a name: any entry of the directory. With directory 0: a file whose name is not known. */
#define WRITES_ANY ""

struct writes;

/* The launcher makes the memory, and sends `*fd` to init, which maps it too. */
MUST_USE struct writes *writes_new(int *fd, struct error *err);
MUST_USE struct writes *writes_map(int fd, struct error *err);
/* Takes NULL. */
void writes_free(struct writes *writes);

/* Keys for the functions below, or 0 if there is no such file. `name` may be empty. */
uint64_t writes_directory(int fd);
struct writes_file {
    uint64_t key;
    int64_t born; /* in seconds, or 0 if the file system does not say */
    unsigned links;
};
struct writes_file writes_file(int directory, const char *name);

/* For init, around each call, from before it resolves any path. */
void writes_begin(struct writes *writes);
void writes_mark(struct writes *writes, enum writes_use use, uint64_t directory, const char *name);
/*
 * Ask after the marks. If the sandbox was frozen since writes_begin, a mount may have covered a
 * directory that init has open, and init must not use it.
 */
bool writes_was_frozen(const struct writes *writes);
void writes_end(struct writes *writes);

/* For the launcher, once the sandbox is frozen. */
void writes_record_freeze(struct writes *writes);
/* The number of the last call that has raised all of its events. */
uint64_t writes_finished(const struct writes *writes);
/* Whether a call with a number above `since` has used the name so. */
bool writes_has(const struct writes *writes, enum writes_use use, uint64_t directory,
                const char *name, uint64_t since);

/*
 * For both. A file that has had a second name can be open under it for the rest of the run, and
 * then raises no event under the first.
 */
void writes_mark_alias(struct writes *writes, struct writes_file file);
bool writes_has_alias(const struct writes *writes, struct writes_file file);

/*
 * The launcher marks the last component of what a link with a hidden name leads to, and init
 * announces the calls on that name, in any directory. A collision only has more calls announced.
 */
void writes_mark_target(struct writes *writes, const char *name);
bool writes_is_target(const struct writes *writes, const char *name);
