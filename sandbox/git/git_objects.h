/*
 * P7: verifies a copy's objects the way a fetch does. The scratch repository `untrusted` holds the
 * copy's object files, and git packs the wanted objects from it. The scratch repository `verified`
 * gets that pack after git has computed each object's id again and checked its format. Both use the
 * host's objects as alternates, and have none of the agent's config, alternates, grafts or refs.
 */
#pragma once

#include "sandbox/git/git_state.h"
#include "sandbox/git/repository.h"

/* Packing and checking the history of a large clone takes long. */
#define GIT_LONG_SECONDS 3600

struct quarantine {
    char *directory;
    struct repository untrusted, verified;
    struct buf known;     /* "^ID" lines for the commits that the host's refs name */
    struct buf shallow;   /* the new text of the host's `shallow` file */
    struct strlist files; /* in verified/objects/pack, in the order in which to install them */
    bool is_partial, is_deepened;
};

/*
 * Makes both repositories in a new directory beside the file `beside`. `directory` is the copy's
 * common directory, and `path` the host's. `host` is empty if the host has no such repository.
 */
MUST_USE bool quarantine_open(struct quarantine *quarantine, const char *beside, const char *path,
                              const struct layered *directory, const struct git_state *host,
                              const struct git_state *copy, struct error *err);
/* Removes both repositories. It accepts a zeroed struct. */
void quarantine_close(struct quarantine *quarantine);
#define AUTO_QUARANTINE AUTO(quarantine_close)

/* Adds those of `ids` that `repository` has to `present`. */
MUST_USE bool git_objects_present(const struct repository *repository, const struct strlist *ids,
                                  struct strlist *present, struct error *err);

/* Object ids, by the type that each must have. */
struct git_wanted {
    struct strlist commits, blobs, others;
};

/* Call it once. Afterwards `verified` has these objects, and every object that they reach. */
MUST_USE bool quarantine_verify(struct quarantine *quarantine, const struct git_wanted *wanted,
                                struct error *err);
/* Also false if either id is NULL, or is not a commit in `repository`. */
bool git_is_ancestor(const struct repository *repository, const char *ancestor, const char *commit);
/* Runs `git log` or the like on the commits that `commits` reach and the host's refs do not. */
MUST_USE bool quarantine_walk(const struct quarantine *quarantine, const struct strlist *commits,
                              const char *const *arguments, struct buf *out, struct error *err);

/*
 * Links the LFS objects that the copy has and the host lacks into the quarantine's directory, under
 * their ids, which it adds to `ids`. Check each with git_lfs_object_matches before it is installed.
 */
MUST_USE bool quarantine_take_lfs(struct quarantine *quarantine, const struct layered *copy,
                                  const struct layered *host, struct strlist *ids,
                                  struct error *err);
/* Whether `id` is that of a blob with these bytes. */
bool git_blob_matches(struct span id, struct span bytes);
/* Whether the file's SHA-256 is its name. */
bool git_lfs_object_matches(const char *path);
