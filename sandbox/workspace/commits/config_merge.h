/* The three-way merge that brings an agent's changes to a git config file back to the host. */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"

struct config_merge {
    /*
     * The only input, borrowed: the working tree whose `.git` names this git directory, and whose
     * hooks are guarded. If it is NULL, only a new repository's tree is looked up, on the host.
     */
    const char *worktree;

    struct buf merged;        /* the host's text with the harmless changes */
    struct buf proposed;      /* with all changes; hold this if there are `held_keys` */
    struct strlist held_keys; /* an agent chose these: escape them for a terminal */
    /* These three are safe to print. */
    struct strlist merged_keys; /* "KEY = VALUE" or "KEY is removed", for each merged change */
    struct strlist notices;     /* "KEY to VALUE" for changes that must always be reported */
    struct strlist reasons;     /* why a key is held, where its name does not say so */
    bool drops_credential;      /* a URL lost one, so `merged` must replace the agent's text */
};

/*
 * Merges the agent's changes into the text of the host's file at `path`. That file is neither read
 * nor written, but the user's other git settings are read. `given` is the text that the agent got
 * from git_config_sanitize, `changed` the agent's text now, and `host` the host's text now. Each is
 * empty for a missing file. Both results keep the host's credentials and comments. A key that both
 * sides changed is held. This fails if git cannot parse a text, or if too many keys changed. The
 * caller must then hold the whole file.
 */
#define CONFIG_MERGE_KEYS_MAX 2000
MUST_USE bool config_merge_run(struct config_merge *merge, const char *path, struct span given,
                               struct span changed, struct span host, struct error *err);
void config_merge_free(struct config_merge *merge);
#define AUTO_CONFIG_MERGE AUTO(config_merge_free)
