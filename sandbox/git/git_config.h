/*
 * Git's config files, as text. They are parsed here, because credentials must be removed and hooks
 * guarded on a host that has no git, and for hundreds of repositories at each start. A test holds
 * the parser to git's own. No include is followed.
 */
#pragma once

#include "common/buf.h"
#include "common/strlist.h"

#define GIT_CONFIG_MAX (16 * MIB)
#define GIT_SETTINGS_MAX 100000
#define GIT_SECTION_MAX 4096

struct git_setting {
    char *key;   /* as `git config --list` prints it */
    char *value; /* NULL for a key with no "=", which means true */
};

/* In the file's order. Zeroed, it is empty. */
struct git_config {
    struct git_setting *items;
    size_t count;
};

/* Adds the settings in `text`; on failure, those before the error. */
MUST_USE bool git_config_parse(struct git_config *config, struct span text, struct error *err);
/* The same for a file. It adds nothing unless that is a regular file which can be opened. */
MUST_USE bool git_config_read(struct git_config *config, const char *path, struct error *err);
void git_config_add(struct git_config *config, const char *key, const char *value);
/* The last value of a key, or NULL. */
const char *git_config_get(const struct git_config *config, const char *key);
/* Adds the text of a file with these settings. */
void git_config_format(const struct git_config *config, struct buf *out);
void git_config_free(struct git_config *config);
#define AUTO_GIT_CONFIG AUTO(git_config_free)

/* Adds the text with its credentials removed (P1). Text that has none is added as it is. */
MUST_USE bool git_config_sanitize(struct span text, struct buf *out, struct error *err);

struct git_merge {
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
 * GIT_MERGE_KEYS_MAX keys changed: hold the file as it is then.
 */
#define GIT_MERGE_KEYS_MAX 2000
MUST_USE bool git_config_merge(struct git_merge *merge, const char *path, struct span given,
                               struct span changed, struct span host, struct error *err);
void git_merge_free(struct git_merge *merge);
#define AUTO_GIT_MERGE AUTO(git_merge_free)

/*
 * Whether `after` has a setting that runs a program and that `before`, which may be empty, lacks.
 * Text that git cannot parse counts as one. `keys`, unless NULL, gets the keys.
 */
bool git_config_adds_program(struct span before, struct span after, struct strlist *keys);
