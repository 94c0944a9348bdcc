/*
 * A search of a whole tree, shallowest first, for the files that need care. It follows no link and
 * skips nothing: an agent can move a directory anywhere for its next run to find (P7).
 */
#pragma once

#include "common/table.h"
#include "sandbox/files/file_names.h"
#include "sandbox/plan/plan.h"

/* For one scan, over all of its trees. A checkout of Chromium has about a million. */
#define FS_SCAN_ENTRIES_MAX 20000000

struct fs_scan {
    /* The caller may set these first. A callback that fails ends the scan. */
    /* Before the directory is read, so that a watch which is set here misses nothing. */
    bool (*on_directory)(void *context, const char *path, int fd, struct error *err);
    /* For each entry of the directory at `path`. `type` is a DT_ constant. */
    bool (*on_entry)(void *context, const char *path, int fd, const char *name, unsigned type,
                     struct error *err);
    void *context;
    /* The `plain` of an earlier scan. Those that have not changed since are not read again. */
    const struct table *known;
    size_t entries; /* how many have been seen */

    /* Absolute paths. */
    struct strlist runnable; /* git, an editor or an agent on the host may run what these say */
    struct strlist hidden;   /* files and links with a hidden name; hidden.h decides on each */
    struct strlist sockets;
    struct strlist repositories; /* git directories: .git, a submodule's, a linked worktree's */
    struct strlist shared;       /* writable directories of another user or group */
    struct strlist closed;       /* directories that cannot be listed, but an agent could open */
    /* By path and stamp, the directories that have only regular files of no concern. */
    struct table plain;
};

/*
 * Adds what is under `root`; nothing if that is a file. `home` is the caller's. It fails past
 * FS_SCAN_ENTRIES_MAX, and wherever a directory that an agent could read was not searched.
 */
MUST_USE bool fs_scan_tree(struct fs_scan *scan, const char *root, const char *home,
                           struct error *err);
void fs_scan_free(struct fs_scan *scan);
