#include "sandbox/view/guard.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/knob.h"
#include "sandbox/view/expose.h"
#include "sandbox/view/git.h"
#include "sandbox/view/survey.h"

/* bwrap takes 9,000 words, and slows with each mount. */
#define MOUNTS_MAX 2000
#define WARNINGS_MAX 20

static bool exists(const char *path)
{
    return faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

/*
 * The path, with the file that it leads to. A link cannot be mounted on, so it may be changed; and
 * a file that is replaced from outside loses its mount.
 */
static char *mark(const char *path)
{
    struct statx file = {0};
    statx(AT_FDCWD, path, 0, STATX_INO | STATX_BTIME, &file);
    return mem_format("%s %llu %lld.%u", path, file.stx_ino, file.stx_btime.tv_sec,
                      file.stx_btime.tv_nsec);
}

/* An empty folder, which git does not list, or else a file with `text`. */
static bool add_stub(struct plan *plan, const char *folder, const char *name, const char *text,
                     struct error *err)
{
    AUTO_FREE char *path = path_join(folder, name);
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *real_parent = realpath(parent, NULL);
    return !real_parent || !plan_lets_write(plan, real_parent) ||
           stubs_add(&plan->stubs, path, text, err);
}

static bool is_empty(const char *folder)
{
    DIR *entries = opendir(folder);
    int count = 0;
    while (entries && count <= 2 && readdir(entries))
        count++;
    if (entries)
        closedir(entries);
    return count <= 2;
}

static bool add_workspace_stubs(struct plan *plan, struct error *err)
{
    AUTO_FREE char *shared = git_shared_folder(plan->folder);
    AUTO_FREE char *repository = path_join(plan->folder, shared ? shared : ".git");

    /* `git clone URL .` and project generators want an empty folder to stay empty. */
    if (is_empty(plan->folder))
        return true;
    for (size_t i = 0; i < SURVEY_COMMON_SETTINGS; i++)
        TRY(add_stub(plan, plan->folder, survey_settings[i], NULL, err));
    TRY(add_stub(plan, repository, "hooks", NULL, err) &&
        add_stub(plan, repository, "config", "", err) &&
        add_stub(plan, repository, "config.worktree", "", err));
    /*
     * commondir says where the configuration and hooks are, and this one says: here. But it makes
     * git ignore core.worktree and core.bare, which repositories of other names depend on.
     */
    return strcmp(basename(repository), ".git") != 0 ||
           add_stub(plan, repository, "commondir", "./\n", err);
}

/* Or `git clean` and `git stash -u` would fail on them. Only the sandbox sees this. */
static void have_git_ignore_stubs(struct plan *plan, const char *repository)
{
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *path = path_join(repository, "info/exclude");
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real || strcmp(real, path) != 0 || !plan_lets_write(plan, path))
        return;

    AUTO_FREE char *own = knob_read(path);
    buf_printf(&text, "%s\n", own);
    for (size_t i = 0; i < plan->stubs.count; i++) {
        if (path_is_within(plan->stubs.of[i].path, plan->folder))
            buf_printf(&text, "%s\n", plan->stubs.of[i].path + strlen(plan->folder));
    }
    plan_mount(plan, MOUNT_TEXT, path, buf_text(&text));
}

/* Not a stub either, which the run that made it takes away again. */
static bool is_lasting_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
           !(status.st_mode == STUB_FOLDER_MODE && is_empty(path));
}

/* `path`, or if folders above it are missing, the topmost of them. */
static char *first_missing(const char *path)
{
    char *place = mem_strdup(path);
    for (;;) {
        AUTO_FREE char *parent = path_parent(place);
        if (strcmp(parent, "/") == 0 || is_lasting_folder(parent))
            return place;
        mem_free(place);
        place = TAKE(parent);
    }
}

static bool protect(struct view *view, struct plan *plan, char *const *paths, size_t count,
                    struct error *err)
{
    for (size_t i = 0; i < count && plan->mount_count <= MOUNTS_MAX; i++) {
        AUTO_FREE char *place = first_missing(paths[i]);
        TRY(add_stub(plan, "/", place, NULL, err));
        expose_protect(plan, place);
        words_take(&view->guarded, mark(paths[i]));
    }
    return true;
}

static void survey_roots(struct survey *survey, const struct words *roots, const char *home)
{
    for (size_t i = 0; i < roots->count; i++)
        survey_folder(survey, roots->of[i], home);
}

static bool is_among(const struct stat *file, const struct words *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct stat other;
        if (stat(paths->of[i], &other) == 0 && other.st_dev == file->st_dev &&
            other.st_ino == file->st_ino)
            return true;
    }
    return false;
}

static void blank_files(struct plan *plan, const struct words *paths, const struct words *but)
{
    for (size_t i = 0; i < paths->count && plan->mount_count <= MOUNTS_MAX; i++) {
        struct stat status;
        if (stat(paths->of[i], &status) == 0 && !S_ISDIR(status.st_mode) && !is_among(&status, but))
            expose_blank(plan, paths->of[i]);
    }
}

bool guard_add(struct view *view, struct plan *plan, const struct view_wishes *wishes,
               const struct words *readable, struct error *err)
{
    AUTO(survey_free) struct survey survey = {0};

    TRY(wishes->workspace != VIEW_WRITE || add_workspace_stubs(plan, err));
    for (size_t i = 0; i < view->roots.count; i++)
        TRY(survey_tree(&survey, view->roots.of[i], plan->home, err));
    size_t runnable_count = survey.runnable.count, repository_count = survey.repositories.count;
    for (size_t i = 0; i < readable->count; i++)
        TRY(survey_tree(&survey, readable->of[i], plan->home, err));
    words_add_all(&view->repositories, (const char *const *)survey.repositories.of);

    hidden_cover(&view->hidden, plan, &survey.hidden);
    blank_files(plan, &survey.sockets, &(struct words){0});
    words_add_all(&view->watched, (const char *const *)wishes->protect.of);
    for (size_t i = 0; i < survey.closed.count && plan->mount_count <= MOUNTS_MAX; i++) {
        expose_blank(plan, survey.closed.of[i]);
        words_take(&view->guarded, mark(survey.closed.of[i]));
    }
    TRY(protect(view, plan, survey.runnable.of, runnable_count, err) &&
        protect(view, plan, wishes->protect.of, wishes->protect.count, err));
    if (repository_count && plan->stubs.count)
        have_git_ignore_stubs(plan, survey.repositories.of[0]);

    view->was_cut_short = survey.is_cut_short;
    if (survey.is_cut_short)
        log_line("warning: only the first %d entries of a folder were searched; deeper .env files, "
                 "repositories and settings are not guarded",
                 SURVEY_ENTRIES_MAX);
    return plan->mount_count <= MOUNTS_MAX ||
           FAIL(err, "over %d files need guarding; run in a smaller folder", MOUNTS_MAX);
}

void guard_review(const struct view *view, const struct plan *plan)
{
    AUTO(survey_free) struct survey survey = {0};
    AUTO_WORDS struct words fresh = {0};

    survey_roots(&survey, &view->roots, plan->home);
    words_add_all(&survey.runnable, (const char *const *)survey.closed.of);
    words_add_all(&survey.runnable, (const char *const *)view->watched.of);
    for (size_t i = 0; i < survey.runnable.count && fresh.count <= WARNINGS_MAX; i++) {
        const char *path = survey.runnable.of[i];
        AUTO_FREE char *now = mark(path);
        if (exists(path) && !words_has(&view->guarded, now) && !words_has(&fresh, path) &&
            !git_is_pristine(path))
            WORDS_ADD(&fresh, path);
    }
    for (size_t i = 0; i < MIN(fresh.count, WARNINGS_MAX); i++)
        log_line("warning: %s appeared or was replaced during the run, and tools outside the "
                 "sandbox may run what it says; look at it first",
                 fresh.of[i]);
    if (survey.is_cut_short && !view->was_cut_short)
        log_line("warning: a writable folder now has over %d entries, and the rest were not "
                 "searched for new repositories and settings",
                 SURVEY_ENTRIES_MAX);
    if (fresh.count > WARNINGS_MAX)
        log_line("warning: more such files appeared");
}
