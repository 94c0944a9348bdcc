#include "sandbox/workspace/ignore.h"

#include <stdlib.h>

#include "sandbox/workspace/git.h"
#include "sandbox/workspace/git_config.h"
#include "sandbox/workspace/tracked.h"

/* Where git looks, under the home directory, unless core.excludesFile is set. */
#define GIT_IGNORE ".config/git/ignore"

/* A pattern of gitignore(5) for this path if it starts with a slash, or else for this name
 * anywhere. */
static void add_pattern(struct buf *lines, const char *path)
{
    for (const char *c = path; *c; c++) {
        if (strchr("\\*?[ ", *c))
            buf_add_byte(lines, '\\');
        /* A line break cannot be written, but "?" matches one. */
        buf_add_byte(lines, *c == '\n' || *c == '\r' ? '?' : *c);
    }
    buf_add_byte(lines, '\n');
}

/*
 * The agent can rename a directory with a hidden file in it. If the stand-in were then committed,
 * the user's next `git checkout .` would overwrite the real file. Other hidden files, such as
 * sources and login files, lie in directories that cannot be renamed.
 */
static bool can_move(const struct plan *plan, const struct hidden_file *file)
{
    AUTO_FREE char *directory = path_parent(file->path);
    return strcmp(directory, file->top ?: plan->folder) != 0 &&
           names_is_hidden(basename(file->path));
}

/* Outside any repository, the agent may yet run `git init` in any directory above the file. */
static void add_patterns(struct buf *lines, const struct plan *plan, const struct hidden_file *file)
{
    if (can_move(plan, file))
        add_pattern(lines, basename(file->path));
    if (file->top)
        add_pattern(lines, file->path + strlen(file->top));
    for (const char *slash = file->path; (slash = strchr(slash + 1, '/'));) {
        AUTO_FREE char *directory = span_dup(span_make(file->path, (size_t)(slash - file->path)));
        bool is_seen = !file->top || !plan_shows(plan, file->top);
        if (is_seen && plan_shows(plan, directory))
            add_pattern(lines, slash);
    }
}

void ignore_add_path(struct buf *lines, const char *path)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_FREE char *directory = path_parent(path);
    if (repository_find(&repository, directory))
        add_pattern(lines, path + strlen(repository.top));
}

static bool sets_excludes_file(const char *directory, const char *name)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *path = path_join(directory, name);
    struct error ignored;
    return !git_config_read(&config, path, &ignored) ||
           git_config_get(&config, "core.excludesfile");
}

/* Only where git reads no global list of ours, since this mount keeps the agent from editing the
 * file.
 */
static const struct mount *exclude_in_repository(struct plan *plan, const struct hidden_file *file,
                                                 bool is_needed)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_BUF struct buf lines = {0};

    if (!repository_at(&repository, file->top) ||
        !(is_needed || sets_excludes_file(repository.common_dir, "config") ||
          sets_excludes_file(repository.git_dir, "config.worktree")))
        return NULL;
    AUTO_FREE char *path = path_join(repository.common_dir, "info/exclude");
    AUTO_FREE char *real = realpath(path, NULL);
    const struct mount *mount = plan_mount_over(plan, path);
    if (mount && (mount->kind == MOUNT_TEXT || mount->kind == MOUNT_MASK))
        buf_add_text(&lines, mount->source);
    else if (!real || strcmp(real, path) != 0 || !plan_shows(plan, path) ||
             !tracked_read(path, &lines))
        return NULL;
    buf_add_byte(&lines, '\n');
    add_pattern(&lines,
                can_move(plan, file) ? basename(file->path) : file->path + strlen(file->top));
    plan_mount_late(plan, MOUNT_TEXT, path, buf_text(&lines));
    return plan_mount_over(plan, path);
}

const struct mount *ignore_add_late(struct plan *plan, const struct hidden_file *file)
{
    return file->top && !file->is_tracked ? exclude_in_repository(plan, file, true) : NULL;
}

static bool shows_users_own(const struct plan *plan)
{
    AUTO_FREE char *path = path_join(plan->home, GIT_IGNORE);
    return plan_shows(plan, path);
}

void ignore_add_to_plan(struct plan *plan, const struct hidden_file *const *files,
                        struct buf *lines)
{
    bool is_needed = shows_users_own(plan);
    for (; *files; files++) {
        add_patterns(lines, plan, *files);
        if ((*files)->top)
            exclude_in_repository(plan, *files, is_needed);
    }
}

void ignore_add_to_job(struct job *job, const struct plan *plan, struct buf *lines)
{
    bool has_usual = false;
    if (!buf_len(lines) || shows_users_own(plan))
        return;
    /* A conditional include may bring a list of its own, whose name starts the same. */
    for (size_t i = 0; i < job->files.count; i += 2) {
        if (!span_starts_with(span_of(job->files.of[i]), SPAN(GIT_IGNORE)))
            continue;
        AUTO_FREE char *before = job->files.of[i + 1];
        job->files.of[i + 1] = mem_format("%s\n%s", before, buf_text(lines));
        has_usual |= strcmp(job->files.of[i], GIT_IGNORE) == 0;
    }
    if (!has_usual)
        WORDS_ADD(&job->files, GIT_IGNORE, buf_text(lines));
}
