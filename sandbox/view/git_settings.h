/*
 * Brings the user's git settings into the sandbox: all that decides what is committed and by whom
 * (P8), and no credential (P1). A conditional include stays conditional, so that git evaluates it
 * for each repository and branch inside, where paths are the same as outside.
 */
#pragma once

#include "sandbox/git/git_config.h"
#include "sandbox/git/git_run.h"
#include "sandbox/plan/plan.h"

#define GIT_SYSTEM_CONFIG "/etc/gitconfig"
#define GIT_INCLUDES_MAX 256

/*
 * Adds the agent's global config and ignore lists to `files`, in pairs as in `struct job`, and
 * mounts the other files that they name. `repository` is the workspace's, or zeroed. Nothing is
 * read from under the paths in `hide`.
 */
MUST_USE bool git_settings_add(struct strlist *files, struct plan *plan,
                               const struct repository *repository, const struct strlist *hide,
                               struct error *err);

/* Adds the system's and the user's config files, in the order in which git would read them now. */
void git_list_user_files(struct strlist *files, const char *home);
/*
 * Adds the settings of `files`, and of all that they include, whose paths are added to `files`.
 * Conditions are not evaluated, and the order is not git's. It goes on after a broken file.
 */
MUST_USE bool git_read_with_includes(struct git_config *config, struct strlist *files,
                                     const char *home, struct error *err);
/* Adds the settings that GIT_CONFIG_COUNT gives. */
void git_read_variables(struct git_config *config);
/* A path from a setting, with ~ expanded and starting at `base` if it is relative; for mem_free. */
ALLOCATES char *git_expand_path(const char *value, const char *base, const char *home);
/* Adds the words of a shell command, roughly: without quotes, and with $HOME as ~. */
void git_split_command(struct strlist *words, const char *command);
/* Whether the name ends as a script's does. */
bool git_is_script(const char *path);
/* Whether a file of ours can be mounted at `path`: the sandbox has nothing of the host's there. */
bool git_can_place(const struct plan *plan, const char *path);
