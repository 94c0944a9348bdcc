#include "sandbox/git/index_edit.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "sandbox/files/file_version.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_run.h"
#include "sandbox/git/tracked.h"

#define LOCK_TRIES 200
#define LOCK_RETRY_MS 5
#define WRITE_TRIES 3
/* In the directory of a run or copy: each index as it was before the agent's work. */
#define INDEXES "indexes"

static bool says_sparse(const char *directory, const char *name)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    git_config_read_in(&config, directory, name);
    return git_config_is_sparse(&config);
}

/*
 * In a sparse checkout, git ignores the skip-worktree bit of a file that is present. Either config
 * file counts, because git may not be reading config.worktree.
 */
bool index_is_sparse(const struct repository *repository)
{
    return says_sparse(repository->common_dir, "config") ||
           says_sparse(repository->git_dir, "config.worktree");
}

bool index_is_locked(const char *git_dir)
{
    AUTO_FREE char *lock = path_join(git_dir, "index.lock");
    return faccessat(AT_FDCWD, lock, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

bool index_await_unlock(const char *git_dir)
{
    for (int tries = 0; tries < LOCK_TRIES; tries++) {
        if (!index_is_locked(git_dir))
            return true;
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    return false;
}

void index_editor_open(struct index_editor *editor)
{
    AUTO_STRLIST struct strlist keys = {0};
    editor->is_sparse = index_is_sparse(editor->repository);
    git_index_list_required_filters(editor->repository, &keys);
    for (size_t i = 0; i < keys.count; i++) {
        STRLIST_ADD(&editor->options, "-c");
        strlist_take(&editor->options, mem_format("%s=false", keys.items[i]));
    }
}

void index_editor_close(struct index_editor *editor)
{
    strlist_free(&editor->options);
    strlist_free(&editor->environment);
}

bool index_editor_run(const struct index_editor *editor, const char *const *arguments,
                      struct span input, struct buf *out, struct error *err)
{
    AUTO_STRLIST struct strlist all = {0};
    strlist_add_all(&all, (const char *const *)editor->options.items);
    strlist_add_all(&all, arguments);
    const struct git_call call = {editor->repository, (const char *const *)all.items,
                                  (const char *const *)editor->environment.items, .input = input,
                                  .timeout_seconds = TRACKED_SECONDS};
    return git_run(&call, out, err);
}

bool index_editor_update(const struct index_editor *editor, const char *option,
                         const struct buf *input, struct error *err)
{
    const char *const *arguments =
        GIT_LIST("update-index", "-z", option, strcmp(option, "--index-info") ? "--stdin" : NULL);
    AUTO_FREE char *index = path_join(editor->repository->git_dir, "index");
    struct stat status;

    if (!buf_len(input))
        return true;
    /* P7: through an agent's link, git would write another repository's index. */
    if (lstat(index, &status) < 0 || !S_ISREG(status.st_mode))
        return FAIL(err, "%s is not a regular file", index);
    for (int tries = 0; tries < WRITE_TRIES; tries++) {
        if (!index_await_unlock(editor->repository->git_dir))
            return FAIL(err, "%s.lock exists; remove it if no git is running", index);
        if (index_editor_run(editor, arguments, buf_span(input), NULL, err))
            return true;
    }
    return false;
}

bool index_set_entries(const struct repository *repository, const struct git_index *changes,
                       struct error *err)
{
    AUTO_BUF struct buf names = {0};
    AUTO_BUF struct buf entries = {0};
    AUTO_BUF struct buf skipped = {0};
    AUTO_BUF struct buf assumed = {0};
    AUTO_INDEX_EDITOR struct index_editor editor = {repository};

    for (size_t i = 0; i < changes->paths.count; i++) {
        const char *name = changes->paths.items[i], *text = git_index_get(changes, name);
        /* An entry of stage 0 replaces all others in one step. */
        if (!span_ends_with(span_of(text), SPAN(" 0\n")))
            buf_printf(&names, "%s%c", name, 0);
        for (struct span rest = span_of(text); rest.len;) {
            struct span entry = span_skip(span_take_until(&rest, '\n'), 2);
            buf_printf(&entries, "%.*s\t%s%c", SPAN_ARGS(entry), name, 0);
        }
        if (text[0] == 'S' || text[0] == 's')
            buf_printf(&skipped, "%s%c", name, 0);
        if (text[0] == 'h' || text[0] == 's')
            buf_printf(&assumed, "%s%c", name, 0);
    }
    index_editor_open(&editor);
    return index_editor_update(&editor, "--force-remove", &names, err) &&
           index_editor_update(&editor, "--index-info", &entries, err) &&
           index_editor_update(&editor, "--skip-worktree", &skipped, err) &&
           index_editor_update(&editor, "--assume-unchanged", &assumed, err);
}

bool index_skip_in_copy(const struct repository *repository, const char *root, const char *path,
                        struct error *err)
{
    AUTO_FREE char *index = path_join(repository->git_dir, "index");
    AUTO_FD int top = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf entry = {0};
    struct stat status;

    if (top < 0)
        return FAIL_ERRNO(err, "cannot open the sandbox's files");
    /* P7: git would follow an earlier agent's link out of the copy. */
    AUTO_FD int fd = tree_open(top, index + 1, O_PATH);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return true;
    AUTO_INDEX_EDITOR struct index_editor editor = {repository};
    index_editor_open(&editor);
    /* The other half of a split index would be written on the host. */
    STRLIST_ADD(&editor.options, "-c", "core.splitIndex=false");
    strlist_take(&editor.environment, mem_format("GIT_INDEX_FILE=%s%s", root, index));
    const char *option = editor.is_sparse ? "--assume-unchanged" : "--skip-worktree";
    return (index_editor_run(&editor, GIT_LIST("ls-files", "-v", "--", path), SPAN(""), &entry,
                             err) &&
            (!span_starts_with(buf_span(&entry), SPAN("H ")) ||
             index_editor_run(&editor, GIT_LIST("update-index", option, "--", path), SPAN(""), NULL,
                              err))) ||
           FAIL_WITHIN(err, "cannot keep git in the copy from committing the stand-in for %s",
                       path);
}

char *index_saved_path(const char *directory, const char *git_dir)
{
    /* Named by inode, because the agent can rename a repository. */
    return mem_format("%s/" INDEXES "/%" PRIu64, directory, version_at(git_dir).inode);
}

void index_save_all(const char *directory, const struct strlist *git_dirs)
{
    AUTO_FREE char *all = path_join(directory, INDEXES);
    struct error ignored;

    if (!tree_remove(AT_FDCWD, all, &ignored) || mkdir(all, 0700) < 0)
        return;
    /* If an index is not saved, each of its entries counts as changed. */
    for (size_t i = 0; i < git_dirs->count; i++) {
        AUTO_FREE char *index = path_join(git_dirs->items[i], "index");
        AUTO_FREE char *saved = index_saved_path(directory, git_dirs->items[i]);
        (void)!(S_ISREG(version_at(index).mode) &&
                tree_copy_file(AT_FDCWD, index, AT_FDCWD, saved));
    }
}

void index_move_saved(const char *from, const char *to)
{
    AUTO_FREE char *old = path_join(from, INDEXES);
    AUTO_FREE char *new = path_join(to, INDEXES);
    rename(old, new);
}
