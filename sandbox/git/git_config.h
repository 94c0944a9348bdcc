/*
 * Parses and prints git's config files. Git is not asked, because credentials must be removed and
 * hooks guarded on a host without git, and for hundreds of repositories at each start. A unit test
 * compares this parser with git's. Includes are not followed.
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

/* Adds the settings in `text`. On failure, it has added the settings before the error. */
MUST_USE bool git_config_parse(struct git_config *config, struct span text, struct error *err);
/* The same for a file. It adds nothing unless the path is a regular file that can be opened. */
MUST_USE bool git_config_read(struct git_config *config, const char *path, struct error *err);
/* The same for DIRECTORY/NAME, where a broken file needs no message. */
bool git_config_read_in(struct git_config *config, const char *directory, const char *name);
void git_config_add(struct git_config *config, const char *key, const char *value);
/* The last value of a key, or NULL. */
const char *git_config_get(const struct git_config *config, const char *key);
/* The same in the text of a file, for mem_free. It is NULL too if git cannot parse the text. */
char *git_config_find(struct span text, const char *key);
bool git_config_has(const struct git_config *config, const struct git_setting *setting);
/* Whether core.sparseCheckout is on. Git takes any number but 0 for true. */
bool git_config_is_sparse(const struct git_config *config);
/* Adds the text of a file with these settings. */
void git_config_format(const struct git_config *config, struct buf *out);
void git_config_free(struct git_config *config);
#define AUTO_GIT_CONFIG AUTO(git_config_free)

/* P1: adds the text without its credentials. Text that has none is added unchanged. */
MUST_USE bool git_config_sanitize(struct span text, struct buf *out, struct error *err);

/* Fails closed: text that git cannot parse may hold a credential, so the result is empty. */
void git_config_sanitize_or_drop(struct span text, struct buf *out);

/*
 * Whether `after` has a setting that runs a program and is not in `before`. Text that git cannot
 * parse counts as having one. `keys`, unless NULL, gets the keys of those settings.
 */
bool git_config_adds_program(struct span before, struct span after, struct strlist *keys);
