/* The three-way merge that brings an agent's changes to a git config file back to the host. */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"

struct config_merge {
    /*
     * The only input: the working tree whose `.git` names this git directory, and whose hooks are
     * guarded. Borrowed. With NULL, only a new repository's is looked for, on the host.
     */
    const char *worktree;

    struct buf merged;        /* the host's text with the harmless changes */
    struct buf proposed;      /* and with all changes: what to hold, if there are `held_keys` */
    struct strlist held_keys; /* an agent chose these: escape them for a terminal */
    /* These three are safe to print. */
    struct strlist merged_keys; /* "KEY = VALUE" or "KEY is removed", for each merged change */
    struct strlist notices;     /* "KEY to VALUE" for those that the user must hear of unasked */
    struct strlist reasons;     /* why a key is held, where its name does not say so */
    bool drops_credential;      /* a URL lost one, so the agent's text must give way to `merged` */
};

/*
 * Carries what an agent changed in its copy over to the host's file at `path`, which is neither
 * read nor written; the user's other git settings are read. `given` is the copy as
 * git_config_sanitize made it, `changed` the copy now, and `host` the host's text now; each is
 * empty if there is no such file. Both results keep the host's credentials and comments. A key that
 * both sides changed is held. This fails if git cannot parse one of the three, or if over
 * CONFIG_MERGE_KEYS_MAX keys changed: hold the file as it is then.
 */
#define CONFIG_MERGE_KEYS_MAX 2000
MUST_USE bool config_merge_run(struct config_merge *merge, const char *path, struct span given,
                               struct span changed, struct span host, struct error *err);
void config_merge_free(struct config_merge *merge);
#define AUTO_CONFIG_MERGE AUTO(config_merge_free)
