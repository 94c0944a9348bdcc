#include "sandbox/view/git_paths.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/plan/expose.h"
#include "sandbox/view/git_settings.h"

#define WORKTREES_MAX 500
#define CHECKOUTS "/.claude/worktrees"
#define IGNORED 0 /* the status of `git check-ignore` */

/* A directory that git ignores, such as a build's output, is no part of the project above it. */
static bool is_ignored(const struct repository *repository, const char *workspace)
{
    struct error ignored;
    int status = -1;
    const struct git_call call = {
        .repository = repository,
        .arguments = GIT_LIST("-c", "core.fsmonitor=false", "check-ignore", "--quiet", workspace),
        .environment = GIT_LIST("GIT_LITERAL_PATHSPECS=0"),
        .reads_user_config = true,
        .status = &status,
    };
    /* Without git there is no reason to show more than the workspace. */
    return !git_run(&call, NULL, &ignored) || status == IGNORED;
}

bool git_find_repository(struct repository *repository, const char *workspace)
{
    /* Whoever owns the workspace, the user has chosen it. */
    if (repository_at(repository, workspace))
        return true;
    REQUIRE(repository_find(repository, workspace));
    if (!path_is_within(workspace, repository->common_dir) && !is_ignored(repository, workspace))
        return true;
    repository_free(repository);
    return false;
}

/*
 * Git takes a worktree whose `.git` file is missing for a deleted one, and `git worktree prune` or
 * `git gc` would remove its index and HEAD. So that one file is shown of each.
 */
static void show_worktree_markers(struct plan *plan, const char *common_dir)
{
    AUTO_FREE char *list = path_join(common_dir, "worktrees");
    AUTO_DIR DIR *entries = opendir(list);
    size_t count = 0;

    for (const struct dirent *entry;
         entries && count < WORKTREES_MAX && (entry = readdir(entries));) {
        AUTO_FREE char *git_dir = path_join(list, entry->d_name);
        AUTO_REPOSITORY struct repository claimed = {0};
        AUTO_REPOSITORY struct repository found = {0};
        repository_of_git_dir(&claimed, git_dir);
        if (!repository_at(&found, claimed.top) || strcmp(found.git_dir, git_dir) != 0)
            continue;
        AUTO_FREE char *marker = path_join(found.top, ".git");
        AUTO_FREE char *text = mem_format("gitdir: %s\n", git_dir);
        if (git_can_place(plan, marker)) {
            plan_mount(plan, MOUNT_TEXT, marker, text);
            count++;
        }
    }
}

/* These paths may be an agent's choice, so only the user can have them shown. */
static void warn_of_missing(const struct plan *plan, const char *path, const char *what,
                            const char *flag)
{
    AUTO_FREE char *real = realpath(path, NULL);
    if (real && !plan_shows(plan, real))
        log_line("warning: git will fail, because %s %s, which is not shown; if you set that up "
                 "yourself, give the path to %s",
                 what, real, flag);
}

static void warn_of_alternates(const struct plan *plan, const char *common_dir)
{
    AUTO_FREE char *objects = path_join(common_dir, "objects");
    AUTO_FREE char *list = path_join(objects, "info/alternates");
    AUTO_FREE char *text = sysfile_read(list);
    text[strcspn(text, "\n")] = '\0';
    AUTO_FREE char *first = path_join(objects, text);
    warn_of_missing(plan, first, "the repository borrows objects from", "--read");
}

void git_complete_view(struct plan *plan, const struct repository *repository)
{
    AUTO_FREE char *target = repository_link_target(repository->top ?: plan->directory);
    struct error ignored;

    if (target) {
        /* The way to it may have links, which must exist inside too. */
        mem_free(expose_resolve(plan, target, &ignored));
        warn_of_missing(plan, target, ".git leads to", "--write");
    }
    if (!repository->top)
        return;
    warn_of_alternates(plan, repository->common_dir);
    show_worktree_markers(plan, repository->common_dir);
}

void git_ignore_checkouts(const struct plan *plan, struct buf *patterns)
{
    for (size_t i = 0; i < plan->mount_count; i++) {
        const struct mount *mount = &plan->mounts[i];
        if (mount->kind != MOUNT_WRITE || !span_ends_with(span_of(mount->path), SPAN(CHECKOUTS)))
            continue;
        /* One that has worktrees in it is listed outside too, and git removes none of them. */
        if (tree_is_empty(AT_FDCWD, mount->path))
            buf_add_text(patterns, "**" CHECKOUTS "/\n");
    }
}

/* A script may yet be made, as in a new worktree, so one that is missing is judged by its word. */
static bool may_be_script(const char *word, const char *path)
{
    const char *name = basename(word);
    struct stat status;

    REQUIRE(strchr(word, '/') || git_is_script(path));
    if (stat(path, &status) == 0)
        return S_ISREG(status.st_mode);
    /* Not a variable, a pattern, a format, an option's value or a URL, nor a directory. */
    return !strpbrk(word, "$`*^{\\%=:") && name[strspn(name, ".")];
}

/* Any word of a command may be a script: `python3 tools/clean.py`. Git runs it in the worktree. */
static void add_scripts(struct strlist *paths, const char *command, const char *worktree,
                        const char *home)
{
    AUTO_STRLIST struct strlist words = {0};
    git_split_command(&words, command);
    for (size_t i = 0; i < words.count; i++) {
        AUTO_FREE char *path = git_expand_path(words.items[i], worktree, home);
        if (may_be_script(words.items[i], path))
            strlist_add_once(paths, span_of(path));
    }
}

/* Conditions are not evaluated: a branch or a remote can change. */
static void add_named(struct strlist *paths, const char *file, const char *worktree,
                      const char *home)
{
    AUTO_STRLIST struct strlist files = {0};
    STRLIST_ADD(&files, file);
    for (size_t i = 0; i < MIN(files.count, GIT_INCLUDES_MAX); i++) {
        AUTO_GIT_CONFIG struct git_config config = {0};
        AUTO_FREE char *directory = path_parent(files.items[i]);
        struct error ignored;
        /* Git refuses to run with a broken file. What precedes the error is guarded even so. */
        bool is_whole __attribute__((unused)) = git_config_read(&config, files.items[i], &ignored);

        for (size_t j = 0; j < config.count; j++) {
            const char *key = config.items[j].key, *value = config.items[j].value;
            if (!value || !value[0])
                continue;
            bool is_include = git_key_is_include(key);
            if (is_include || !strcmp(key, "core.hookspath") || !strcmp(key, "init.templatedir")) {
                AUTO_FREE char *path =
                    git_expand_path(value, is_include ? directory : worktree, home);
                strlist_add_once(paths, span_of(path));
                if (is_include)
                    strlist_add_once(&files, span_of(path));
            } else if (git_key_runs_program(key, value)) {
                add_scripts(paths, value, worktree, home);
            }
        }
    }
}

/* Every file that git may read for this user, whichever of the variables are set when it runs. */
static void list_user_files(struct strlist *files, const char *home)
{
    STRLIST_ADD(files, GIT_SYSTEM_CONFIG);
    strlist_take(files, path_join(home, ".config/git/config"));
    strlist_take(files, path_join(home, ".gitconfig"));
    if (getenv("XDG_CONFIG_HOME"))
        strlist_take(files, mem_format("%s/git/config", getenv("XDG_CONFIG_HOME")));
    git_list_user_files(files, home);
}

void git_add_named_by_user(struct strlist *paths, const char *worktree, const char *home)
{
    AUTO_STRLIST struct strlist files = {0};
    AUTO_STRLIST struct strlist named = {0};

    list_user_files(&files, home);
    for (size_t i = 0; i < files.count; i++) {
        if (access(files.items[i], F_OK) == 0 && strlist_add_once(&named, span_of(files.items[i])))
            add_named(&named, files.items[i], worktree, home);
    }
    for (size_t i = 0; i < named.count; i++)
        strlist_add_once(paths, span_of(named.items[i]));
}

void git_add_named(struct strlist *paths, const char *git_dir, const char *top, const char *home)
{
    AUTO_REPOSITORY struct repository repository = {0};
    repository_of_git_dir(&repository, git_dir);
    AUTO_FREE char *config = path_join(repository.common_dir, "config");
    AUTO_FREE char *own_config = path_join(git_dir, "config.worktree");

    top = top ?: repository.top;
    add_named(paths, config, top, home);
    add_named(paths, own_config, top, home);
    git_add_named_by_user(paths, top, home);
}

void git_add_named_by_link(struct strlist *paths, const char *top, const char *home)
{
    AUTO_FREE char *target = repository_link_target(top);
    AUTO_FREE char *git_dir = target ? realpath(target, NULL) : NULL;
    if (git_dir)
        git_add_named(paths, git_dir, top, home);
}
