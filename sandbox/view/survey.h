/*
 * A search of a whole tree, shallowest first, for the files that need care. It follows no link and
 * skips nothing: an agent can move a directory anywhere for its next run to find (P7).
 */
#pragma once

#include "common/table.h"
#include "sandbox/plan.h"
#include "sandbox/workspace/names.h"

/* For one survey, over all of its trees. A checkout of Chromium has about a million. */
#define SURVEY_ENTRIES_MAX 20000000

struct survey {
    /* The caller may set these first. A callback that fails ends the survey. */
    /* Before the directory is read, so that a watch which is set here misses nothing. */
    bool (*on_directory)(void *context, const char *path, int fd, struct error *err);
    /* For each entry of the directory at `path`. `type` is a DT_ constant. */
    bool (*on_entry)(void *context, const char *path, int fd, const char *name, unsigned type,
                     struct error *err);
    void *context;
    /* The `plain` of an earlier survey. Those that have not changed since are not read again. */
    const struct table *known;
    size_t entries; /* how many have been seen */

    /* Absolute paths. */
    struct words runnable; /* git, an editor or an agent on the host may run what these say */
    struct words hidden;   /* files and links with a hidden name; hidden.h decides on each */
    struct words sockets;
    struct words repositories; /* git's own folders: .git, a submodule's, a linked worktree's */
    struct words shared; /* directories of another user or group that the caller may write in */
    struct words closed; /* the caller's folders that cannot be listed, but an agent could open */
    /* By path and stamp, the directories that have only regular files of no concern. */
    struct table plain;
};

/*
 * Adds what is under `root`; nothing if that is a file. `home` is the caller's. It fails past
 * SURVEY_ENTRIES_MAX, and wherever a directory that an agent could read was not searched.
 */
MUST_USE bool survey_tree(struct survey *survey, const char *root, const char *home,
                          struct error *err);
void survey_free(struct survey *survey);
