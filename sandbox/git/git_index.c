#include "sandbox/git/git_index.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_objects.h"
#include "sandbox/git/git_run.h"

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

void git_index_list_required_filters(const struct repository *repository, struct strlist *keys)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    git_config_read_in(&config, repository->common_dir, "config");
    git_config_read_in(&config, repository->git_dir, "config.worktree");
    for (size_t i = 0; i < config.count; i++) {
        const char *key = config.items[i].key;
        if (git_has_prefix(key, "filter.") && span_ends_with(span_of(key), SPAN(".required")))
            STRLIST_ADD(keys, key);
    }
}

static void set_overrides(struct strlist *environment, const struct repository *repository)
{
    AUTO_STRLIST struct strlist keys = {0};
    /* An undo sets skip-worktree before it removes the file, and git would clear it again. */
    add_override(environment, "sparse.expectFilesOutsideOfPatterns", "true");
    git_index_list_required_filters(repository, &keys);
    for (size_t i = 0; i < keys.count; i++)
        add_override(environment, keys.items[i], "false");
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
    set_overrides(&environment, repository);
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
