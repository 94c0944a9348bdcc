#include "sandbox/git/repository.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/state.h"
#include "common/writable.h"
#include "sandbox/files/path.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"

#define LINKS_NAME "git-links"
#define LINKS_VERSION "postern-git-links 1"
#define LINKS_MAX MIB

/* The real path, or NULL if it passes through a link that an agent can have made. */
static char *resolve_from(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    return writable_resolve(writable_past(), path);
}

struct span git_path_in(struct span text)
{
    /* Git trims only the end. An earlier line break is part of the path. */
    return span_strip_end(text, ascii_is_line_end);
}

/* The path that DIRECTORY/NAME holds after `prefix`, made absolute; or NULL. */
static char *read_path(const char *directory, const char *name, const char *prefix)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_FREE char *text = sysfile_read(path);
    text[git_path_in(span_of(text)).len] = '\0';
    bool has_path = text[0] && strncmp(text, prefix, strlen(prefix)) == 0;
    return has_path ? path_join(directory, text + strlen(prefix)) : NULL;
}

/* The real path that DIRECTORY/NAME holds, or NULL. */
static char *follow(const char *directory, const char *name)
{
    AUTO_FREE char *path = read_path(directory, name, "");
    return path ? resolve_from(directory, path) : NULL;
}

/* P7: only a linked worktree's `gitdir` counts. An agent can put one in any git directory. */
static bool is_of_linked_worktree(const char *git_dir)
{
    AUTO_FREE char *list = path_parent(git_dir);
    return strcmp(basename(list), "worktrees") == 0 && tree_has(git_dir, "commondir");
}

/* An agent can write `commondir`, so it counts only if it names this directory's grandparent. */
static char *find_common_dir(const char *git_dir)
{
    AUTO_FREE char *common = follow(git_dir, "commondir");
    AUTO_FREE char *list = path_parent(git_dir);
    AUTO_FREE char *expected = common ? path_join(common, "worktrees") : NULL;
    return expected && strcmp(expected, list) == 0 ? TAKE(common) : mem_strdup(git_dir);
}

/*
 * STATE/git-links lists the separate git directories that runs have used: a line with the format's
 * version, then a line "WORKING TREE<tab>GIT DIRECTORY" for each.
 */
static char *read_links(void)
{
    AUTO_FREE char *path = writable_state() ? path_join(writable_state(), LINKS_NAME) : NULL;
    AUTO_FREE char *text = path ? sysfile_read(path) : mem_strdup("");
    return mem_format("%s\n", text[0] ? text : LINKS_VERSION);
}

/*
 * `git init --separate-git-dir` makes a git directory that names no working tree. Trust the first
 * `.git` that leads to it, if no agent can have written that `.git`, and never another.
 */
static bool is_separate_dir_of(const char *git_dir, const char *top)
{
    AUTO_FREE char *links = read_links();
    AUTO_FREE char *marker = path_join(top, ".git");
    AUTO_FREE char *own = mem_format("\n%s\t%s\n", top, git_dir);
    AUTO_FREE char *any = mem_format("\t%s\n", git_dir);

    REQUIRE(span_starts_with(span_of(links), SPAN(LINKS_VERSION "\n")));
    return strstr(links, own) ||
           (!strstr(links, any) && !writable_root_of(writable_past(), marker));
}

enum link_kind {
    LINK_INVALID,
    LINK_CONFIRMED, /* the git directory names the working tree in turn */
    LINK_SEPARATE,
};

/* A linked worktree is named in `gitdir`, and a submodule in core.worktree. */
static enum link_kind verify_link(const char *git_dir, const char *top)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *marker = path_join(top, ".git");

    if (path_is_within(git_dir, top))
        return LINK_CONFIRMED;
    if (is_of_linked_worktree(git_dir) && tree_has(git_dir, "gitdir")) {
        AUTO_FREE char *back = follow(git_dir, "gitdir");
        return back && strcmp(back, marker) == 0 ? LINK_CONFIRMED : LINK_INVALID;
    }
    if (!git_config_read_in(&config, git_dir, "config"))
        return LINK_INVALID;
    const char *named = git_config_get(&config, "core.worktree");
    if (named) {
        AUTO_FREE char *real = resolve_from(git_dir, named);
        return real && strcmp(real, top) == 0 ? LINK_CONFIRMED : LINK_INVALID;
    }
    /* A downloaded archive can hold a `.git` too, so it may claim no other checkout's directory. */
    bool is_free = strcmp(basename(git_dir), ".git") != 0 &&
                   strcmp(git_config_get(&config, "core.bare") ?: "", "false") == 0;
    return is_free && is_separate_dir_of(git_dir, top) ? LINK_SEPARATE : LINK_INVALID;
}

char *repository_link_target(const char *top)
{
    AUTO_FREE char *marker = path_join(top, ".git");
    char target[PATH_MAX] = "";
    if (readlink(marker, target, sizeof target - 1) > 0)
        return path_join(top, target);
    return read_path(top, ".git", "gitdir: ");
}

bool repository_leads_to(const char *top, const char *git_dir)
{
    AUTO_FREE char *target = repository_link_target(top);
    AUTO_FREE char *real = target ? realpath(target, NULL) : NULL;
    return real && strcmp(real, git_dir) == 0;
}

static char *find_git_dir(const char *top)
{
    AUTO_FREE char *marker = path_join(top, ".git");
    struct stat status;

    if (lstat(marker, &status) == 0 && S_ISDIR(status.st_mode))
        return TAKE(marker);
    AUTO_FREE char *named = repository_link_target(top);
    AUTO_FREE char *target = named ? resolve_from(top, named) : NULL;
    /* P7: otherwise an agent could point `.git` at any repository, for the next run to show. */
    if (!target || path_is_within(top, target) || verify_link(target, top) == LINK_INVALID)
        return NULL;
    return TAKE(target);
}

bool repository_remember(const struct repository *repository, struct error *err)
{
    if (!writable_state() || verify_link(repository->git_dir, repository->top) != LINK_SEPARATE)
        return true;
    AUTO_FREE char *path = path_join(writable_state(), LINKS_NAME);
    AUTO_FD int lock = state_file_lock(path, err);
    TRY(lock >= 0);

    AUTO_FREE char *links = read_links();
    AUTO_FREE char *line = mem_format("\n%s\t%s\n", repository->top, repository->git_dir);
    AUTO_FREE char *more = mem_format("%s%s", links, line + 1);
    if (strpbrk(repository->top, "\t\n") || strpbrk(repository->git_dir, "\t\n"))
        return FAIL(err, "%s or its git directory has a tab or a line break in its name; rename it",
                    repository->top);
    if (strlen(more) > LINKS_MAX)
        return FAIL(err, "%s is full; remove the lines of repositories that are gone", path);
    return strstr(links, line) || file_replace(path, span_of(more), 0600, err);
}

bool repository_at(struct repository *repository, const char *top)
{
    AUTO_FREE char *git_dir = find_git_dir(top);
    REQUIRE(git_dir && tree_has(git_dir, "HEAD"));
    AUTO_FREE char *common_dir = find_common_dir(git_dir);
    REQUIRE(tree_has(common_dir, "objects/") && !path_is_within(top, common_dir));
    *repository = (struct repository){mem_strdup(top), TAKE(git_dir), TAKE(common_dir)};
    return true;
}

void repository_of_git_dir(struct repository *repository, const char *git_dir)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *marker = is_of_linked_worktree(git_dir) ? follow(git_dir, "gitdir") : NULL;

    const char *named = !marker && git_config_read_in(&config, git_dir, "config")
                            ? git_config_get(&config, "core.worktree")
                            : NULL;
    char *top = named ? resolve_from(git_dir, named) : NULL;
    *repository = (struct repository){top ?: path_parent(marker ?: git_dir), mem_strdup(git_dir),
                                      follow(git_dir, "commondir") ?: mem_strdup(git_dir)};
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

    REQUIRE(stat(directory, &first) == 0);
    while (stat(top, &status) == 0 && status.st_dev == first.st_dev) {
        AUTO_FREE char *marker = path_join(top, ".git");
        if (lstat(marker, &status) == 0) {
            /* Anyone can make /tmp/.git. */
            REQUIRE(status.st_uid == geteuid() || status.st_uid == first.st_uid);
            if (repository_at(repository, top))
                return true;
            /* Like git, pass over an invalid `.git` directory, but not an invalid file. */
            REQUIRE(S_ISDIR(status.st_mode));
        }
        REQUIRE(strcmp(top, "/") != 0);
        path_step(&top, SPAN(".."));
        REQUIRE(!is_ceiling(top));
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

void *repository_cache_find(struct repository_cache *cache, const char *directory)
{
    void *entry = table_get(&cache->by_directory, span_of(directory));
    AUTO_REPOSITORY struct repository found = {0};

    /* The cache itself stands for "in no repository", because a table holds no NULL. */
    if (!entry && repository_find(&found, directory)) {
        entry = table_get(&cache->by_top, span_of(found.top));
        if (!entry) {
            entry = mem_alloc(cache->entry_size);
            table_put(&cache->by_top, span_of(found.top), entry);
            *(struct repository *)entry = found;
            found = (struct repository){0};
        }
    }
    table_put(&cache->by_directory, span_of(directory), entry ?: cache);
    return entry == cache ? NULL : entry;
}

void repository_cache_free(struct repository_cache *cache)
{
    struct table_cursor cursor = {0};
    for (void *entry; (entry = table_next(&cache->by_top, &cursor));) {
        if (cache->clear_entry)
            cache->clear_entry(entry);
        repository_free(entry);
    }
    table_free(&cache->by_top, mem_free);
    table_free(&cache->by_directory, NULL);
}
