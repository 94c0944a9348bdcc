/*
 * What a copy did to the git repositories in it, and how that comes back to the host. Git's own
 * directories are not applied file by file: objects are verified, refs, HEAD, the index and the
 * configuration are merged with what the user did meanwhile, and only the remaining files (hooks,
 * the state of an unfinished merge) are left to the caller. The copy is hostile input throughout.
 *
 * In the order in which things happen:
 *
 *   before a run   commits_record.c    notes the host's refs, HEAD and index: the record
 *                  commits_resume.c    brings a resumed copy up to date, where that is safe
 *   diff, apply    commits.c           finds the git directories among the changed paths
 *                  commits_merge.c     compares record, copy and host, and decides what moves
 *                  commits_index.c     does the same for each entry of the index
 *                  commits_plan.c      turns that into steps
 *                  commits_describe.c  and into lines for the user
 *                  commits_files.c     says which of git's other files the caller may apply
 *   apply, undo    git_steps.c         takes the steps, forwards or backwards
 *
 * No git on the host opens a directory that the agent wrote. What it wrote is read only through
 * git_layers.h, which follows no link. Refs are parsed by git_state.h, the index is rebuilt by
 * git_index.h, and objects pass the quarantine of git_objects.h.
 *
 * `diff` and `apply` call commits_open, commits_add for every changed path, commits_compare, and
 * then commits_treatment for every changed path. All paths are absolute paths on the host.
 */
#pragma once

#include <sys/types.h>

#include "common/buf.h"
#include "common/strlist.h"

/* A directory of the host, and the copy's layers over it in overlayfs's format, the top first. */
struct commits_root {
    const char *host;
    const char *const *layers;
    size_t layer_count;
    const char *unapplied; /* if set, the next run mounts it in place of all but the top layer */
    bool is_git_dir;       /* it is git's own directory, whatever its name */
};

/* A copy, as this module needs it. It must outlive a `struct commits` that is made from it. */
struct commits_copy {
    const char *name;
    const struct commits_root *roots;
    size_t root_count;
    /* The file that commits_record keeps. It need not exist. A snapshot or fork takes it along:
     * it is replaced and never changed in place, so a hard link will do. */
    const char *record;
};

/*
 * Notes the refs, HEAD, index and configuration that the host has, so that the user's later changes
 * can be told from the agent's, and brings a resumed copy up to date with them. `git_dirs` has
 * every directory named .git under the roots; their submodules and worktrees, and roots that are
 * git's, are found here. It starts no program in the first run of a copy.
 */
MUST_USE bool commits_record(const struct commits_copy *copy, const struct strlist *git_dirs,
                             struct error *err);

/* `type` is S_IFREG, S_IFDIR for a directory that hides the host's, or S_IFCHR for a whiteout. */
typedef bool commits_pin_writer(void *context, const char *path, mode_t type, struct span text,
                                struct error *err);
/*
 * Gives the files that hold the recorded refs, HEAD and index, to be mounted between the copy's
 * layers and the host. With the host's own, a commit of the user's during the run would give the
 * agent a new HEAD with an old index, and its next commit would revert the user's (P8).
 */
MUST_USE bool commits_pin(const char *record, commits_pin_writer *write, void *context,
                          struct error *err);

enum commits_protection {
    COMMITS_UNPROTECTED,
    COMMITS_GUARDED_PATH,
    COMMITS_HIDDEN_PATH
};

struct commits_options {
    bool takes_guarded;          /* --guarded */
    bool is_partial;             /* PATHs were given: only repositories in `paths` are compared */
    const struct strlist *paths; /* a repository is selected by its .git, or a directory above it */
    /* What protects a path of a working tree, or a directory above it, beyond names.h. `is_link`
     * is for a symbolic link or a submodule. It may be NULL, and only commits_compare calls it. */
    enum commits_protection (*protection)(void *context, const char *path, bool is_link);
    void *context;
};

struct commits;

ALLOCATES struct commits *commits_open(const struct commits_copy *copy,
                                       const struct commits_options *options);
void commits_free(struct commits **pointer);
#define AUTO_COMMITS AUTO(commits_free)

/* Takes note of a path that the layers change. False if it is none of git's, and so not of this
 * module. */
bool commits_add(struct commits *commits, const char *path);
/* Works out what would be applied. It changes nothing on the host. */
MUST_USE bool commits_compare(struct commits *commits, struct error *err);

enum commits_treatment {
    COMMITS_ORDINARY, /* not git's, or harmless: apply it like any file or directory */
    COMMITS_SKIP,     /* this module's: neither show nor apply it, but look at what is under it */
    COMMITS_GUARDED,  /* show it, and apply it only with --guarded */
};

/* For a path for which commits_add was true. This verdict replaces that of names.h. */
enum commits_treatment commits_treatment(const struct commits *commits, const char *path);

/*
 * Whether the user's commits changed this file of a working tree, and the agent's git lacks them.
 * The agent's `git stash` or `git restore` then writes the version from before those commits.
 */
bool commits_is_outdated(const struct commits *commits, const char *path);

struct commits_summary {
    size_t commits;   /* that the host lacks */
    size_t changes;   /* refs, HEADs, indexes and configurations that `apply` would change */
    size_t guarded;   /* those that need --guarded and are not taken */
    size_t conflicts; /* if there is one, commits_prepare fails */
};

struct commits_summary commits_summarize(const struct commits *commits);
/* Adds lines, safe for a terminal, that say what `apply` would do or why it would not. `is_brief`
 * lists no commits. */
void commits_describe(const struct commits *commits, bool is_brief, struct buf *out);
/* Adds a line for each conflict. */
void commits_describe_conflicts(const struct commits *commits, struct buf *out);

/*
 * The steps of `apply`. `journal` is a directory for this module alone, which is kept for `undo`.
 *
 * 1. commits_prepare, before anything else changes: verifies the objects and writes the plan to
 *    `journal`. It changes nothing on the host. `files` are the paths that the caller will change.
 * 2. The caller commits its own journal and applies the files.
 * 3. commits_apply. After a crash, call it again, or call commits_undo.
 *
 * To undo: commits_check_undo, which fails if the user changed since what would be restored; then
 * commits_undo, which also may be repeated; then the caller's files. All three do nothing if
 * `journal` has no plan.
 */
MUST_USE bool commits_prepare(struct commits *commits, const struct strlist *files,
                              const char *journal, struct error *err);
MUST_USE bool commits_apply(const char *journal, struct error *err);
MUST_USE bool commits_check_undo(const char *journal, struct error *err);
MUST_USE bool commits_undo(const char *journal, struct error *err);
/*
 * Call it before commits_undo, which removes a repository that the apply made. One that has gained
 * objects since is saved under a path that starts with `kept`, and a line says so.
 */
MUST_USE bool commits_keep_changed(const char *journal, const char *kept, struct error *err);
