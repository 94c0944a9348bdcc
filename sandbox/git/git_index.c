#include "sandbox/git/git_index.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sandbox/files/file_version.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_objects.h"
#include "sandbox/git/git_run.h"

#define LOCK_TRIES 200
#define LOCK_RETRY_MS 5
#define WRITE_TRIES 3
/* In the directory of a run or copy: each index as it was before the agent's work. */
#define INDEXES "indexes"
/* The bit in an entry's flags, as `git ls-files --debug` prints them. */
#define INTENT_TO_ADD 0x20000000UL
#define VERSION_OFFSET 7

const char *git_index_get(const struct git_index *index, const char *path)
{
    return table_get(&index->entries, span_of(path));
}

void git_index_set(struct git_index *index, const char *path, const char *entries)
{
    char *old = table_put(&index->entries, span_of(path), mem_strdup(entries));
    if (!old)
        STRLIST_ADD(&index->paths, path);
    mem_free(old);
}

void git_index_free(struct git_index *index)
{
    table_free(&index->entries, mem_free);
    strlist_free(&index->paths);
}

void git_index_remove(struct git_index *index, const char *path)
{
    mem_free(table_remove(&index->entries, span_of(path)));
}

bool git_entries_match(const char *a, const char *b)
{
    if (!a || !b || !a[0] || !b[0])
        return !span_of(a).len && !span_of(b).len;
    return (a[0] == 'N') == (b[0] == 'N') && strcmp(a + 1, b + 1) == 0;
}

static bool take_intent(struct span *rest)
{
    span_take(rest, span_search(*rest, SPAN("flags: ")) + strlen("flags: "));
    AUTO_FREE char *digits = span_dup(span_take_until(rest, '\n'));
    return strtoul(digits, NULL, 16) & INTENT_TO_ADD;
}

/* Git checks a path when it adds an entry, but not when it reads a forged index. */
static bool is_valid_path(const char *path)
{
    AUTO_FREE char *enclosed = mem_format("/%s/", path);
    return !strstr(enclosed, "//") && !strstr(enclosed, "/./") && !strstr(enclosed, "/../") &&
           !strcasestr(enclosed, "/.git/");
}

static bool list(struct git_index *index, const struct repository *repository, bool has_flags,
                 struct error *err)
{
    AUTO_BUF struct buf out = {0};

    TRY(GIT_RUN(repository, &out, err, "ls-files", "--stage", "-v", "-z",
                has_flags ? "--debug" : NULL));
    for (struct span rest = buf_span(&out); rest.len;) {
        struct span tag = span_take_until(&rest, ' '), entry = span_take_until(&rest, '\t');
        AUTO_FREE char *path = span_dup(span_take_until(&rest, '\0'));
        const char *earlier = git_index_get(index, path) ?: "";
        if (!is_valid_path(path))
            return FAIL(err, "the index has a path that git does not allow");
        /* A path has three stages at most, and a forged index could repeat one without end. */
        if (strlen(earlier) > KIB)
            return FAIL(err, "the index has one path many times");
        char flag = tag.len && strchr("Ssh", tag.ptr[0]) ? tag.ptr[0] : 'H';
        AUTO_FREE char *entries = mem_format(
            "%s%c %.*s\n", earlier, has_flags && take_intent(&rest) ? 'N' : flag, SPAN_ARGS(entry));
        git_index_set(index, path, entries);
    }
    return true;
}

bool git_index_read_current(struct git_index *index, const struct repository *repository,
                            struct error *err)
{
    return list(index, repository, true, err);
}

static bool copy_shared(const struct repository *repository, const struct layered *directory,
                        struct error *err)
{
    AUTO_STRLIST struct strlist names = {0};

    TRY(layered_list(directory, false, &names, err));
    for (size_t i = 0; i < names.count; i++) {
        if (!span_starts_with(span_of(names.items[i]), SPAN("sharedindex.")))
            continue;
        struct layered_entry file = layered_find(directory, names.items[i]);
        AUTO_FREE char *path = path_join(repository->git_dir, names.items[i]);
        if (file.type == S_IFREG && !tree_copy_file(file.parent, names.items[i], AT_FDCWD, path) &&
            errno != EEXIST)
            return FAIL_ERRNO(err, "cannot copy the shared index");
    }
    return true;
}

bool git_index_read(struct git_index *index, const struct repository *repository, struct span bytes,
                    const struct layered *copy, const struct layered *host, struct error *err)
{
    AUTO_FREE char *path = path_join(repository->git_dir, "index");

    unlink(path);
    /* Version 2 cannot store intent-to-add, and a listing without flags is a third as long. */
    bool has_flags = bytes.len > VERSION_OFFSET && bytes.ptr[VERSION_OFFSET] != 2;
    return !bytes.len ||
           (copy_shared(repository, host, err) && copy_shared(repository, copy, err) &&
            file_replace_unsynced(path, bytes, 0600, err) &&
            list(index, repository, has_flags, err));
}

bool git_index_read_commit(struct git_index *index, const struct repository *repository,
                           const char *commit, struct error *err)
{
    AUTO_BUF struct buf out = {0};

    TRY(GIT_RUN(repository, &out, err, "ls-tree", "-r", "-z", commit));
    for (struct span rest = buf_span(&out); rest.len;) {
        struct span mode = span_take_until(&rest, ' ');
        span_take_until(&rest, ' ');
        struct span id = span_take_until(&rest, '\t');
        AUTO_FREE char *path = span_dup(span_take_until(&rest, '\0'));
        AUTO_FREE char *entry = mem_format("H %.*s %.*s 0\n", SPAN_ARGS(mode), SPAN_ARGS(id));
        git_index_set(index, path, entry);
    }
    return true;
}

void git_index_subtract(const struct git_index *from, const struct git_index *to,
                        struct git_index *changes)
{
    for (size_t i = 0; i < to->paths.count; i++) {
        const char *path = to->paths.items[i], *entries = git_index_get(to, path);
        if (!git_value_equal(git_index_get(from, path), entries))
            git_index_set(changes, path, entries);
    }
    for (size_t i = 0; i < from->paths.count; i++) {
        if (git_index_get(from, from->paths.items[i]) && !git_index_get(to, from->paths.items[i]))
            git_index_set(changes, from->paths.items[i], "");
    }
}

void git_index_add_blobs(const char *entries, struct strlist *ids)
{
    for (struct span rest = span_of(entries); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        bool is_plain = ascii_lower(span_take_until(&line, ' ').ptr[0]) == 'h';
        bool is_submodule = span_equal(span_take_until(&line, ' '), SPAN(GIT_MODE_SUBMODULE));
        if (is_plain && !is_submodule)
            strlist_take(ids, span_dup(span_take_until(&line, ' ')));
    }
}

static void add_override(struct strlist *environment, const char *key, const char *value)
{
    size_t number = environment->count / 2;
    strlist_take(environment, mem_format("GIT_CONFIG_KEY_%zu=%s", number, key));
    strlist_take(environment, mem_format("GIT_CONFIG_VALUE_%zu=%s", number, value));
}

/*
 * Turns off each filter.NAME.required, after the overrides that `environment` has. Git filters
 * recently changed files whenever it writes the index, and the git of git_run.h cannot start a
 * filter.
 */
static void override_filters(struct strlist *environment, const struct repository *repository)
{
    AUTO_GIT_CONFIG struct git_config config = {0};

    git_config_read_in(&config, repository->common_dir, "config");
    git_config_read_in(&config, repository->git_dir, "config.worktree");
    for (size_t i = 0; i < config.count; i++) {
        if (git_key_matches(config.items[i].key, GIT_LIST("filter.*.required")))
            add_override(environment, config.items[i].key, "false");
    }
    strlist_take(environment, mem_format("GIT_CONFIG_COUNT=%zu", environment->count / 2));
}

/* P1: `git add` of a directory would add all its files, including the user's hidden ones. */
static bool is_single_file(const char *top, const char *path)
{
    AUTO_FREE char *file = tree_join(top, path);
    struct stat status;
    return tree_stat(file, &status) && (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode));
}

/* Does nothing if the input is empty. */
static bool run_with_input(struct git_call call, const char *const *arguments,
                           const struct buf *input, struct error *err)
{
    call.arguments = arguments;
    call.input = buf_span(input);
    return !buf_len(input) || git_run(&call, NULL, err);
}

bool git_index_update(const struct repository *repository, const struct git_index *changes,
                      struct error *err)
{
    AUTO_BUF struct buf format = {0};
    AUTO_BUF struct buf info = {0};
    AUTO_BUF struct buf added = {0};
    AUTO_BUF struct buf skipped = {0};
    AUTO_BUF struct buf assumed = {0};
    AUTO_BUF struct buf intended = {0};
    AUTO_STRLIST struct strlist environment = {0};
    int status = 0;

    /* A removal needs some id of the right length, and the empty blob's will do. */
    TRY(GIT_RUN(repository, &format, err, "hash-object", "--no-filters", "--stdin"));
    struct span any_id = span_head(buf_span(&format), buf_len(&format) - 1);
    for (size_t i = 0; i < changes->paths.count; i++) {
        const char *path = changes->paths.items[i];
        /* Mode 0 removes every stage. All removals come first: a file may become a directory. */
        buf_printf(&info, "0 %.*s\t%s%c", SPAN_ARGS(any_id), path, 0);
        for (struct span rest = span_of(git_index_get(changes, path)); rest.len;) {
            struct span line = span_take_until(&rest, '\n');
            if (line.ptr[0] != 'N')
                buf_printf(&added, "%.*s\t%s%c", SPAN_ARGS(span_skip(line, 2)), path, 0);
            else if (repository->top && is_single_file(repository->top, path))
                buf_printf(&intended, "%s%c", path, 0);
            if (ascii_lower(line.ptr[0]) == 's')
                buf_printf(&skipped, "%s%c", path, 0);
            if (islower(line.ptr[0]))
                buf_printf(&assumed, "%s%c", path, 0);
        }
    }
    buf_add(&info, buf_span(&added));
    /* An undo sets skip-worktree before it removes the file, and git would clear it again. */
    add_override(&environment, "sparse.expectFilesOutsideOfPatterns", "true");
    override_filters(&environment, repository);
    struct git_call call = {repository, .environment = (const char *const *)environment.items,
                            .timeout_seconds = GIT_LONG_SECONDS};
    TRY(run_with_input(call, GIT_LIST("update-index", "-z", "--index-info"), &info, err));
    /* These may fail: git refused the path, or its file was not applied or needs a filter. */
    call.status = &status;
    TRY(run_with_input(call, GIT_LIST("update-index", "-z", "--skip-worktree", "--stdin"), &skipped,
                       err) &&
        run_with_input(call, GIT_LIST("update-index", "-z", "--assume-unchanged", "--stdin"),
                       &assumed, err));
    call.arguments =
        GIT_LIST("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh");
    return !repository->top ||
           (run_with_input(call,
                           GIT_LIST("add", "--intent-to-add", "--force", "--pathspec-from-file=-",
                                    "--pathspec-file-nul"),
                           &intended, err) &&
            git_run(&call, NULL, err));
}

bool git_index_rewrite(const struct repository *scratch, const struct git_index *changes,
                       struct buf *bytes, struct error *err)
{
    AUTO_FREE char *path = path_join(scratch->git_dir, "index");
    return git_index_update(scratch, changes, err) &&
           GIT_RUN(scratch, NULL, err, "update-index", "--no-split-index", "--force-write-index") &&
           file_read(path, GIT_FILE_MAX, bytes, err);
}

/* Edits to an index in which the user's or the agent's git may be at work too. */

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
    editor->is_sparse = index_is_sparse(editor->repository);
    override_filters(&editor->environment, editor->repository);
}

void index_editor_close(struct index_editor *editor)
{
    strlist_free(&editor->environment);
}

bool index_editor_run(const struct index_editor *editor, const char *const *arguments,
                      struct span input, struct buf *out, struct error *err)
{
    const struct git_call call = {editor->repository, arguments,
                                  (const char *const *)editor->environment.items, .input = input,
                                  .timeout_seconds = GIT_SHORT_SECONDS};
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
    AUTO(index_editor_close) struct index_editor editor = {repository};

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
    AUTO(index_editor_close) struct index_editor editor = {repository};
    /* The other half of a split index would be written on the host. */
    add_override(&editor.environment, "core.splitIndex", "false");
    index_editor_open(&editor);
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
