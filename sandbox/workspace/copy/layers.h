/*
 * Reads a copy's layers as overlayfs would, and lists each path at which they cover the host. The
 * cost depends on the size of the layers and of the trees that they delete, not on the whole host.
 */
#pragma once

#include "sandbox/files/file_version.h"
#include "sandbox/workspace/copy/copy.h"

struct change {
    char *path;           /* on the host */
    const char *relative; /* the end of `path`, relative to its root */
    char *source;         /* in a layer; NULL if the copy has nothing there */
    size_t parent;        /* the index of its directory; a root's is its own */
    struct version host, copy;
    bool is_whiteout; /* the agent deleted this very path, and not only a directory above it */
    bool is_opaque;   /* the copy hides all of the host's files under it */
    bool is_in_upper; /* the upper layer has it, or hides a directory above it */
    bool is_opaque_in_upper;
    bool is_dropped; /* a special file on either side, or a path that is too long */

    /* These are set by changes_compare. */
    bool differs;     /* the agent changed it, and the host does not have the change */
    bool is_agreed;   /* the agent changed it, and the user made the same change */
    bool is_hidden;   /* never applied */
    bool is_guarded;  /* applied only with --guarded */
    bool is_conflict; /* the user changed it too */
    bool is_blocked;  /* a conflict in which a file would replace a directory that must stay */
    bool is_git;      /* left to commits.h */
    bool is_selected; /* by the PATHs */
    bool is_taken;    /* `apply` would make the change */
    bool is_merged;   /* after that `apply`, the host has all of the layers' changes here */
    bool has_changes_below;
    struct version base; /* of a conflict only */
};

/* A directory comes before its contents, and names are sorted. */
struct change_list {
    struct change *items;
    size_t count;
};

/*
 * Fills a zeroed list from the layers from number `first` down. A file that the agent made
 * unreadable in a layer is made readable.
 */
MUST_USE bool layers_scan(const struct copy *copy, size_t first, struct change_list *list,
                          struct error *err);
/* Whether the host certainly has the copy's version. */
bool change_is_same_on_both_sides(struct change *change);
void change_list_free(struct change_list *list);
#define AUTO_CHANGE_LIST AUTO(change_list_free)
