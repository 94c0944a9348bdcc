/* The part of git.h that finds repositories. Git's own search believes whatever `.git` says. */
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "policy/writable.h"
#include "sandbox/knob.h"
#include "sandbox/path.h"
#include "sandbox/workspace/git.h"
#include "sandbox/workspace/git_config.h"

/* NULL if the way has a link that an agent can have made. */
static char *resolve_from(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    return writable_resolve(writable_past(), path);
}

/* Where the path in DIRECTORY/NAME leads, after `prefix`; or NULL. */
static char *follow(const char *directory, const char *name, const char *prefix)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_FREE char *text = knob_read(path);
    text[strcspn(text, "\r\n")] = '\0';
    bool has_path = text[0] && strncmp(text, prefix, strlen(prefix)) == 0;
    return has_path ? resolve_from(directory, text + strlen(prefix)) : NULL;
}

static bool has(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    return access(path, F_OK) == 0;
}

/* An agent can have written `commondir`, but not moved the directory that it lies in. */
static char *find_common_dir(const char *git_dir)
{
    AUTO_FREE char *common = follow(git_dir, "commondir", "");
    AUTO_FREE char *list = path_parent(git_dir);
    AUTO_FREE char *expected = common ? path_join(common, "worktrees") : NULL;
    return expected && strcmp(expected, list) == 0 ? TAKE(common) : mem_strdup(git_dir);
}

/* A linked worktree is named in `gitdir`, and a submodule in core.worktree. */
static bool names_top(const char *git_dir, const char *top)
{
    AUTO_FREE char *marker = path_join(top, ".git");
    AUTO_FREE char *back = follow(git_dir, "gitdir", "");
    if (back)
        return strcmp(back, marker) == 0;

    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *path = path_join(git_dir, "config");
    struct error ignored;
    TRY(git_config_read(&config, path, &ignored));
    const char *named = git_config_get(&config, "core.worktree");
    AUTO_FREE char *real = named ? resolve_from(git_dir, named) : NULL;
    return real && strcmp(real, top) == 0;
}

static char *find_git_dir(const char *top)
{
    AUTO_FREE char *marker = path_join(top, ".git");
    struct stat status;

    if (lstat(marker, &status) < 0)
        return NULL;
    if (S_ISDIR(status.st_mode))
        return TAKE(marker);
    AUTO_FREE char *target =
        S_ISLNK(status.st_mode) ? realpath(marker, NULL) : follow(top, ".git", "gitdir: ");
    if (!target || path_is_within(top, target))
        return NULL;
    /* P7: or an agent could point `.git` at any repository, and have the next run show it. */
    return path_is_within(target, top) || names_top(target, top) ? TAKE(target) : NULL;
}

bool repository_at(struct repository *repository, const char *top)
{
    AUTO_FREE char *git_dir = find_git_dir(top);
    TRY(git_dir && has(git_dir, "HEAD"));
    AUTO_FREE char *common_dir = find_common_dir(git_dir);
    TRY(has(common_dir, "objects/") && !path_is_within(top, common_dir));
    *repository = (struct repository){mem_strdup(top), TAKE(git_dir), TAKE(common_dir)};
    return true;
}

static bool is_ceiling(const char *directory)
{
    for (struct span rest = span_of(getenv("GIT_CEILING_DIRECTORIES")); rest.len;) {
        AUTO_FREE char *named = span_dup(span_take_until(&rest, ':'));
        AUTO_FREE char *real = named[0] == '/' ? realpath(named, NULL) : NULL;
        if (real && strcmp(real, directory) == 0)
            return true;
    }
    return false;
}

bool repository_find(struct repository *repository, const char *directory)
{
    AUTO_FREE char *top = mem_strdup(directory);
    struct stat first, status;

    TRY(stat(directory, &first) == 0);
    while (stat(top, &status) == 0 && status.st_dev == first.st_dev) {
        AUTO_FREE char *marker = path_join(top, ".git");
        if (lstat(marker, &status) == 0) {
            /* Anyone can make /tmp/.git. */
            TRY(status.st_uid == geteuid() || status.st_uid == first.st_uid);
            if (repository_at(repository, top))
                return true;
            /* As git does, pass over a directory that is no repository, but not over a file. */
            TRY(S_ISDIR(status.st_mode));
        }
        TRY(strcmp(top, "/") != 0);
        AUTO_FREE char *below = top;
        top = path_parent(below);
        TRY(!is_ceiling(top));
    }
    return false;
}

void repository_free(struct repository *repository)
{
    mem_free(repository->top);
    mem_free(repository->git_dir);
    mem_free(repository->common_dir);
    *repository = (struct repository){0};
}
