/*
 * P7: the changes to a git config that need no review. None may make the user's next git command
 * run a program, send a credential elsewhere, overwrite the user's refs, or fail.
 */
#pragma once

#include "common/table.h"
#include "sandbox/git/git_config.h"

/* One key's values in each version of the file. */
struct merge_key {
    char *name;
    struct strlist given, changed, host;
    struct strlist result; /* for the host, with its credentials */
    bool lacks_value;      /* the agent's copy has it with no "=" */
    bool drops_credential; /* the agent put one into the URL */
    bool is_changed, is_held;
};

struct config_merger {
    const char *path;
    const char *worktree;    /* as in struct config_merge */
    struct merge_key **keys; /* in the order of the agent's copy */
    size_t key_count;
    struct table by_name;
    struct table host_urls; /* from a URL as the agent saw it to the host's own spelling */

    /* The rest is set by allowlist_prepare. */
    struct strlist writable;      /* the paths that agents can or could write */
    struct git_config rewrites;   /* each url.BASE.insteadOf that applies to the repository */
    struct strlist known_servers; /* those that the user's settings name */
    bool is_new;                  /* the repository is the agent's */
    bool sends_secret_to_anyone;  /* git would give a credential to any HTTP server */
    bool fetches_own_refs;        /* a fetch writes or prunes the user's branches or tags */
};

/* The key's values in the merged file, given the keys that are held so far. */
static inline const struct strlist *merge_key_values(const struct merge_key *key)
{
    return key->is_changed && !key->is_held ? &key->result : &key->host;
}

/* Reads the user's other settings, because they decide which changes are harmless. */
MUST_USE bool allowlist_prepare(struct config_merger *merger, struct span host, struct error *err);
/* Whether the change can be merged along with the others that are not held yet. */
bool allowlist_accepts(const struct config_merger *merger, const struct merge_key *key);
/* Whether the key's value may be a URL. */
bool allowlist_takes_url(const char *key);
/* Whether everyday git commands write this accepted value, so that it needs no message. */
bool allowlist_is_routine(const struct config_merger *merger, const char *key, const char *value);
