#include "sandbox/workspace/hidden/ignore_lists.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "common/log.h"
#include "sandbox/control/freeze.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_index.h"
#include "sandbox/git/git_run.h"

/* Git's global ignore list, under the home directory, unless core.excludesFile is set. */
#define GIT_IGNORE ".config/git/ignore"
#define GITIGNORE ".gitignore"
/* A list that we extend ignores itself, in case git does not track it yet. */
#define OWN_PATTERN "/" GITIGNORE

/* Adds a gitignore(5) pattern: for a path if it starts with a slash, else for a name anywhere. */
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
    /* A private copy is still read-only in the plan at this point, so test for the workspace. */
    bool is_writable = plan_lets_write(plan, directory) ||
                       path_is_within(directory, plan->directory) ||
                       (file->top && path_is_within(plan->directory, file->top));
    return is_writable && strcmp(directory, file->top ?: plan->directory) != 0 &&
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
    return !git_config_read_in(&config, directory, name) ||
           git_config_get(&config, "core.excludesfile");
}

/* Mounts a copy of the list at `path` with these patterns added. */
static const struct mount *extend_list(struct plan *plan, const char *path,
                                       const char *const *patterns)
{
    AUTO_BUF struct buf lines = {0};
    AUTO_FREE char *real = realpath(path, NULL);
    const struct mount *mount = plan_mount_over(plan, path);

    if (mount && (mount->kind == MOUNT_TEXT || mount->kind == MOUNT_MASK))
        buf_add_text(&lines, mount->source);
    else if (!real || strcmp(real, path) != 0 || !plan_shows(plan, path) ||
             !tree_read_small(path, &lines))
        return NULL;
    buf_add_byte(&lines, '\n');
    for (; *patterns; patterns++)
        add_pattern(&lines, *patterns);
    plan_mount_late(plan, MOUNT_TEXT, path, buf_text(&lines));
    return plan_mount_over(plan, path);
}

/* Used only where git reads no global list of ours, as the mount keeps the agent from edits. */
static const struct mount *exclude_in_repository(struct plan *plan, const struct hidden_file *file,
                                                 bool is_needed)
{
    AUTO_REPOSITORY struct repository repository = {0};

    if (!repository_at(&repository, file->top) ||
        !(is_needed || sets_excludes_file(repository.common_dir, "config") ||
          sets_excludes_file(repository.git_dir, "config.worktree")))
        return NULL;
    AUTO_FREE char *path = path_join(repository.common_dir, "info/exclude");
    return extend_list(
        plan, path,
        GIT_LIST(can_move(plan, file) ? basename(file->path) : file->path + strlen(file->top)));
}

/* A rough test, which saves starting git for the usual "!.env.example". */
static bool may_include(const char *directory, const char *list, const char *name)
{
    AUTO_FREE char *path = path_join(directory, list);
    AUTO_BUF struct buf text = {0};

    REQUIRE(tree_read_small(path, &text));
    struct span rest = buf_span(&text);
    span_take_prefix(&rest, SPAN("\xef\xbb\xbf"));
    while (rest.len) {
        struct span line = span_take_until(&rest, '\n');
        if (!span_take_prefix(&line, SPAN("!")))
            continue;
        AUTO_FREE char *pattern = span_dup(span_trim(span_take_until(&line, '\r')));
        if (fnmatch(basename(pattern), name, FNM_CASEFOLD) == 0)
            return true;
    }
    return false;
}

/* The list whose `!` pattern would make git add the untracked file, for mem_free; or NULL. */
static char *find_including_list(const struct hidden_file *file)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_BUF struct buf answer = {0};
    const char *name = basename(file->path);

    if (file->is_in_index || !repository_at(&repository, file->top))
        return NULL;
    bool is_likely = may_include(repository.common_dir, "info/exclude", name);
    for (const char *slash = file->path + strlen(file->top); !is_likely && slash;
         slash = strchr(slash + 1, '/')) {
        AUTO_FREE char *directory = span_dup(span_make(file->path, (size_t)(slash - file->path)));
        is_likely = may_include(directory, GITIGNORE, name);
    }
    const struct git_call call = {
        &repository, GIT_LIST("check-ignore", "-z", "--verbose", "--stdin"),
        GIT_LIST("GIT_LITERAL_PATHSPECS=0"), .input = span_make(file->path, strlen(file->path) + 1),
        .timeout_seconds = GIT_SHORT_SECONDS};
    if (!is_likely || !git_query(&call, &answer))
        return NULL;
    /* The answer has the list, the line's number, the pattern and the path. */
    struct span rest = buf_span(&answer);
    AUTO_FREE char *list = span_dup(span_take_until(&rest, 0));
    span_take_until(&rest, 0);
    return span_starts_with(rest, SPAN("!")) ? path_join(file->top, list) : NULL;
}

static const char *pattern_in(const struct plan *plan, const struct hidden_file *file,
                              const char *list)
{
    return can_move(plan, file) ? basename(file->path) : file->path + (basename(list) - list) - 1;
}

static void announce_list(const struct hidden_file *file, const char *list)
{
    log_line("%s has a ! pattern for %s, which is hidden, so the agent gets a read-only list that "
             "ignores the file; if it holds no secret, commit it or give it to --show",
             list, basename(file->path));
}

static void overrule_list(struct plan *plan, const struct hidden_file *file, const char *list,
                          struct strlist *covered)
{
    AUTO_REPOSITORY struct repository repository = {0};
    if (!repository_at(&repository, file->top) || !plan_lets_write(plan, repository.git_dir) ||
        !extend_list(plan, list, GIT_LIST(pattern_in(plan, file, list), OWN_PATTERN)))
        return;
    strlist_add_once(covered, span_of(list));
    announce_list(file, list);
}

bool ignore_add_to_copy(const struct plan *plan, int init, const struct repository *repository,
                        const struct hidden_file *file, struct error *err)
{
    AUTO_FREE char *list = find_including_list(file);
    AUTO_BUF struct buf lines = {0};

    if (!list || strcmp(basename(list), GITIGNORE) != 0)
        return true;
    AUTO_FREE char *root = freezer_root(init);
    AUTO_FD int top = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (top < 0)
        return FAIL_ERRNO(err, "cannot open the sandbox's files");
    /* An earlier run in the copy may have changed the list, or removed it. */
    AUTO_FD int fd = tree_open(top, list + 1, O_RDONLY | O_NONBLOCK);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return true;
    TRY(file_read_fd(fd, TREE_SMALL_FILE_MAX, &lines, err) ||
        FAIL_WITHIN(err, "cannot read %s", list));
    buf_add_byte(&lines, '\n');
    add_pattern(&lines, pattern_in(plan, file, list));
    add_pattern(&lines, OWN_PATTERN);
    announce_list(file, list);
    /* Use a mount. A mask would be a file of the copy, and could be applied with our lines. */
    const struct mount mount = {MOUNT_TEXT, list, (char *)buf_text(&lines), .is_late = true};
    return late_mount(init, &mount, 1, err) && index_skip_in_copy(repository, root, list, err);
}

const struct mount *ignore_add_late(struct plan *plan, const struct hidden_file *file)
{
    return file->top && !file->is_tracked ? exclude_in_repository(plan, file, true) : NULL;
}

void ignore_add_to_plan(struct plan *plan, const struct hidden_file *const *files,
                        struct buf *lines, struct strlist *covered)
{
    bool is_needed = plan_shows_in_home(plan, GIT_IGNORE);
    for (; *files; files++) {
        add_patterns(lines, plan, *files);
        if (!(*files)->top)
            continue;
        AUTO_FREE char *list = find_including_list(*files);
        exclude_in_repository(plan, *files, is_needed || list);
        if (list && strcmp(basename(list), GITIGNORE) == 0)
            overrule_list(plan, *files, list, covered);
    }
}

void ignore_add_to_job(struct job *job, const struct plan *plan, struct buf *lines)
{
    bool has_default = false;
    if (!buf_len(lines) || plan_shows_in_home(plan, GIT_IGNORE))
        return;
    /* A conditional include may bring a list of its own, whose name starts the same. */
    for (size_t i = 0; i < job->files.count; i += 2) {
        if (!span_starts_with(span_of(job->files.items[i]), SPAN(GIT_IGNORE)))
            continue;
        AUTO_FREE char *before = job->files.items[i + 1];
        job->files.items[i + 1] = mem_format("%s\n%s", before, buf_text(lines));
        has_default |= strcmp(job->files.items[i], GIT_IGNORE) == 0;
    }
    if (!has_default)
        STRLIST_ADD(&job->files, GIT_IGNORE, buf_text(lines));
}

static bool is_written_since(const char *directory, const char *name, time_t began)
{
    AUTO_FREE char *path = path_join(directory, name);
    struct stat status;
    return stat(path, &status) == 0 && status.st_ctime >= began;
}

/* The third parent of a stash has its untracked files. */
static bool is_in_stash(const struct repository *repository, const char *name)
{
    AUTO_FREE char *object = mem_format("refs/stash^3:%s", name);
    const struct git_call call = {repository, GIT_LIST("cat-file", "-e", object),
                                  .timeout_seconds = GIT_SHORT_SECONDS};
    return git_query(&call, NULL);
}

void ignore_review(const struct plan *plan, const struct hidden_file *const *files, time_t began)
{
    AUTO_STRLIST struct strlist stashes = {0}; /* the repositories that were reported */

    for (; *files; files++) {
        const struct hidden_file *file = *files;
        AUTO_REPOSITORY struct repository repository = {0};
        if (file->is_in_index || !file->top || !S_ISREG(version_at(file->path).mode) ||
            !repository_at(&repository, file->top) || !plan_lets_write(plan, repository.git_dir))
            continue;
        const char *name = file->path + strlen(file->top) + 1;
        if (strlist_has(&stashes, file->top) ||
            !is_written_since(repository.common_dir, "logs/refs/stash", began) ||
            !is_in_stash(&repository, name))
            continue;
        STRLIST_ADD(&stashes, file->top);
        log_line("`git stash -a` stopped half-way, because %s is hidden and cannot be removed; it "
                 "is intact, and `git stash apply` brings back the files that were removed, even "
                 "if it reports an error",
                 file->path);
    }
}
