/*
 * Says which files are hidden and which are guarded, by name alone, without asking the file system.
 * Paths must have no "." or ".." components.
 */
#pragma once

#include "common/base.h"

/* The value that replaces a secret in the stand-in for a hidden file. */
#define STAND_IN_VALUE "postern-hidden"

enum name_kind {
    NAME_ORDINARY,
    NAME_DOTENV,     /* variables: .env, prod.env, .envrc */
    NAME_NPMRC,      /* npm's settings, with its tokens among them */
    NAME_CREDENTIAL, /* any other file with credentials, and editors' binary copies of all three */
    NAME_LOGIN,      /* the same, but known by the directory that it is in: .aws/credentials */
};

/*
 * The kind of a file at `path`. Only the last components count. Pass an absolute path, because a
 * root may itself be ~/.aws. hidden_set.h decides whether such a file is in fact hidden.
 */
enum name_kind names_kind(const char *path);
/* The same for `name` in `directory`. It is fast for ordinary names. */
enum name_kind names_kind_in(const char *directory, const char *name);
bool names_is_hidden(const char *path);
/* Whether the path lies in a directory that a package manager fills and empties. */
bool names_is_in_package(const char *path);

/*
 * The length of the guarded prefix of `relative`, or 0. A path is guarded if git, an editor or an
 * agent on the host may run it. The prefix is "a/.vscode" of "a/.vscode/tasks.json", ".git/hooks"
 * of ".git/hooks/pre-commit", and all of "a/.git", which the caller must guard only if it is not a
 * directory. A checkout in .claude/worktrees is a separate tree. Paths that git's settings name,
 * such as core.hooksPath, are found by fs_scan.h instead.
 */
size_t names_guarded_length(const char *relative);
bool names_is_guarded(const char *relative);

/* The names that are guarded in any directory, and in a git directory. Both end with NULL. */
extern const char *const names_settings[];
extern const char *const names_git_settings[];
bool names_is_settings(const char *name);
