/*
 * Which files are hidden and which are guarded, by name alone: nothing here asks the file system.
 * Paths have no "." or ".." in them.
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
 * What a file at `path` would be. Only the last components count, so the path may be absolute, and
 * should be: a root may itself be ~/.aws. hidden.h says whether such a file is in fact hidden.
 */
enum name_kind names_kind(const char *path);
/* The same for `name` in `directory`, and fast for the many that are ordinary. */
enum name_kind names_kind_in(const char *directory, const char *name);
bool names_is_hidden(const char *path);
/* Whether it lies in a directory that a package manager fills, and empties again at will. */
bool names_is_in_package(const char *path);

/*
 * If git, an editor or an agent on the host may run what is at `relative`, the length of its
 * guarded prefix, else 0. That is "a/.vscode" of "a/.vscode/tasks.json", ".git/hooks" of
 * ".git/hooks/pre-commit", and all of "a/.git", for which the caller must tell a file (guarded)
 * from a directory (not itself). A checkout in .claude/worktrees is a tree of its own.
 * What only a repository's contents reveal, such as core.hooksPath, is for the survey to find.
 */
size_t names_guarded_length(const char *relative);
bool names_is_guarded(const char *relative);

/* The names that are guarded in any directory, and those in a git directory. Each ends with NULL.
 */
extern const char *const names_settings[];
extern const char *const names_git_settings[];
/* Whether it is one of names_settings. */
bool names_is_settings(const char *name);
