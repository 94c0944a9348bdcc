#include "sandbox/workspace/untrack.h"

#include <fcntl.h>
#include <inttypes.h>

#include "common/file.h"
#include "common/log.h"
#include "sandbox/workspace/skip_worktree.h"
#include "sandbox/workspace/tracked.h"
#include "sandbox/workspace/version.h"

/* In the directory of the run's record: "INODE PATH" and "TOP" for each file, each with a NUL. */
#define RECORD "untracked"
#define RECORD_MAX (256 * MIB)

struct group {
    struct repository repository;
    struct table files; /* by each name under which the index could take one: its path */
};

struct untracking {
    const struct guard_record *guards;
    uint64_t began;
    struct table groups; /* by top */
    struct words paths;
};

bool untrack_record(const struct guard_record *guards, const struct hidden_file *const *files,
                    struct error *err)
{
    AUTO_FREE char *record = path_join(guards->directory, RECORD);
    AUTO_BUF struct buf text = {0};

    for (; *files; files++) {
        const struct hidden_file *file = *files;
        if (file->was_untracked)
            buf_printf(&text, "%" PRIu64 " %s%c%s%c", version_at(file->path).inode, file->path, 0,
                       file->top ?: "", 0);
    }
    return file_replace_unsynced(record, buf_span(&text), 0600, err);
}

static void group_free(void *pointer)
{
    struct group *group = pointer;
    repository_free(&group->repository);
    table_free(&group->files, NULL);
    mem_free(group);
}

static void add_to_group(struct untracking *self, struct repository *repository, char *path)
{
    struct group *group = table_get(&self->groups, span_of(repository->top));
    AUTO_FREE char *name = mem_strdup(path + strlen(repository->top) + 1);

    if (!group) {
        group = NEW(struct group);
        group->repository = *repository;
        *repository = (struct repository){0};
        table_put(&self->groups, span_of(group->repository.top), group);
    }
    /* With an entry for a directory above the file, git may add all that is in it. */
    table_put(&group->files, span_of(name), path);
    for (char *slash; (slash = strrchr(name, '/'));) {
        *slash = '\0';
        table_put(&group->files, span_of(name), path);
    }
}

/* Each repository up to `top` counts, since the agent can have made those that are nearer. */
static void add_file(struct untracking *self, const char *path, const char *top)
{
    AUTO_FREE char *below = mem_strdup(path);

    if (!S_ISREG(version_at(path).mode))
        return;
    WORDS_ADD(&self->paths, path);
    while (strcmp(below, top) != 0 && strcmp(below, "/") != 0) {
        AUTO_REPOSITORY struct repository repository = {0};
        AUTO_FREE char *directory = path_parent(below);
        if (!repository_find(&repository, directory))
            return;
        mem_free(below);
        below = mem_strdup(repository.top);
        AUTO_FREE char *index = path_join(repository.git_dir, "index");
        if (guard_record_has_root_over(self->guards, index) &&
            version_at(index).changed >= self->began)
            add_to_group(self, &repository, self->paths.of[self->paths.count - 1]);
    }
}

/* No agent could give git the real content, so the user has added the file. */
static bool is_users_entry(const char *path)
{
    AUTO(tracked_free) struct tracked file = {path};
    tracked_look_up(&file, 1, NULL);
    return file.is_unchanged;
}

static void review_group(const struct group *group)
{
    const struct repository *repository = &group->repository;
    AUTO_WORDS struct words names = {0};
    AUTO_BUF struct buf entries = {0};
    struct error why;

    const struct git_call call = {repository, GIT_LIST("ls-files", "-z", "--stage"),
                                  .timeout_seconds = TRACKED_SECONDS};
    bool is_listed = git_run(&call, &entries, &why);
    for (struct span rest = buf_span(&entries); rest.len;) {
        bool is_submodule = span_starts_with(span_take_until(&rest, '\t'), SPAN("160000"));
        AUTO_FREE char *name = span_dup(span_take_until(&rest, 0));
        AUTO_FREE char *path = path_join(repository->top, name);
        const char *file = table_get(&group->files, span_of(name));
        if (file && (strcmp(file, path) == 0 ? !is_users_entry(file) : !is_submodule) &&
            !words_has(&names, name))
            WORDS_ADD(&names, name);
    }
    if (!is_listed || !skip_worktree_remove_entries(repository, &names, &why)) {
        log_line("warning: git in %s may have begun to track a hidden file, which `git commit -a` "
                 "would commit; look at `git status` first (%s)",
                 repository->top, why.text);
        return;
    }
    for (size_t i = 0; i < names.count; i++)
        log_line("git had begun to track the hidden file %s; it is untracked again, or `git commit "
                 "-a` would commit your real file. If a commit has it, checking that out "
                 "overwrites yours",
                 (const char *)table_get(&group->files, span_of(names.of[i])));
}

void untrack_review(const struct guard_record *guards, const struct words *named)
{
    AUTO_FREE char *record = path_join(guards->directory, RECORD);
    AUTO_BUF struct buf text = {0};
    struct untracking self = {guards};
    struct table_cursor cursor = {0};
    struct table tops = {0}; /* by inode */
    struct statx made = {0};
    struct error ignored;

    if (!file_read(record, RECORD_MAX, &text, &ignored) || !buf_len(&text) || !git_is_installed())
        return;
    statx(AT_FDCWD, guards->directory, 0, STATX_BTIME, &made);
    self.began = version_time((struct timespec){made.stx_btime.tv_sec, made.stx_btime.tv_nsec});
    buf_text(&text);
    for (struct span rest = buf_span(&text); rest.len;) {
        struct span path = span_take_until(&rest, 0), top = span_take_until(&rest, 0);
        uint64_t inode = 0;
        if (!span_to_number(span_take_until(&path, ' '), UINT64_MAX, &inode) || !path.len)
            break;
        add_file(&self, path.ptr, top.ptr);
        if (version_at(path.ptr).inode != inode)
            table_put(&tops, TABLE_KEY(inode), (char *)top.ptr);
    }
    for (size_t i = 0; tops.count && i < named->count; i++) {
        uint64_t inode = version_at(named->of[i]).inode;
        const char *top = table_get(&tops, TABLE_KEY(inode));
        if (top)
            add_file(&self, named->of[i], top);
    }
    for (const struct group *group; (group = table_next(&self.groups, &cursor));)
        review_group(group);
    table_free(&self.groups, group_free);
    table_free(&tops, NULL);
    words_free(&self.paths);
}
