/*
 * Fills a copy with what was held back from a live run, as if an overlay had written it, and tells
 * that from what an overlay did write there.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_run.h"
#include "sandbox/util/path.h"
#include "sandbox/workspace/copy/baseline.h"
#include "sandbox/workspace/copy/changes.h"

#define DEFAULT_DIRECTORY_MODE 0755
#define DEFAULT_FILE_MODE 0644
/* In the copy's directory: each path that was held, with a NUL after it. */
#define HELD "held"
#define HELD_MAX (256 * MIB)

static bool list_as_held(const struct copy *copy, const char *path, struct error *err)
{
    AUTO_FREE char *list = copy_path(copy, HELD);
    AUTO_FD int fd = open(list, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return FAIL_ERRNO(err, "cannot write %s", list);
    return file_write_fd(fd, span_make(path, strlen(path) + 1), err) ||
           FAIL_WITHIN(err, "%s", list);
}

bool changes_has_held(const struct copy *copy)
{
    AUTO_FREE char *list = copy_path(copy, HELD);
    return access(list, F_OK) == 0 || errno != ENOENT;
}

bool changes_load_held(struct changes *changes, struct error *err)
{
    AUTO_FREE char *list = copy_path(changes->copy, HELD);
    AUTO_BUF struct buf text = {0};

    TRY(!changes_has_held(changes->copy) || file_read(list, HELD_MAX, &text, err));
    for (struct span rest = buf_span(&text); rest.len;)
        table_put(&changes->held, span_take_until(&rest, 0), changes);
    return true;
}

static bool is_held(const struct changes *changes, struct span path)
{
    for (const char *slash; !table_get(&changes->held, path); path.len = (size_t)(slash - path.ptr))
        REQUIRE(slash = memrchr(path.ptr, '/', path.len));
    return true;
}

static bool has_text(const char *path, const char *text)
{
    AUTO_FD int fd = S_ISREG(version_at(path).mode) ? tree_open(AT_FDCWD, path, O_RDONLY) : -1;
    AUTO_BUF struct buf found = {0};
    struct error ignored;
    return fd >= 0 && file_read_fd(fd, 2 * PATH_MAX, &found, &ignored) &&
           span_equal(git_path_in(buf_span(&found)), span_of(text));
}

/*
 * P7: the `.git` file that `git worktree add` writes. It leads to the settings of the repository
 * around it, whose git directory was live, and so was reviewed when the run ended. In a directory
 * that the host has, it could make hooks of files that are there, such as those of the workspace.
 */
static bool is_new_worktrees_file(const struct copy *copy, const struct change *change)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_FREE char *top = path_parent(change->relative);
    AUTO_FREE char *directory = path_parent(change->path);
    AUTO_BUF struct buf text = {0};
    struct error ignored;

    REQUIRE(S_ISREG(change->copy.mode) && !version_at(directory).mode &&
            strchr(change->relative, '/') && !names_is_guarded(top) &&
            file_read(change->source, PATH_MAX, &text, &ignored) &&
            repository_at(&repository, copy->roots.items[0]));
    AUTO_FREE char *start = mem_format("gitdir: %s/worktrees/", repository.common_dir);
    struct span name = git_path_in(buf_span(&text));
    REQUIRE(span_take_prefix(&name, span_of(start)) && name.len && name.ptr[0] != '.' &&
            !span_contains(name, '/') && !span_contains(name, 0));
    AUTO_FREE char *back =
        mem_format("%s/worktrees/%.*s/gitdir", repository.common_dir, SPAN_ARGS(name));
    AUTO_FREE char *common =
        mem_format("%s/worktrees/%.*s/commondir", repository.common_dir, SPAN_ARGS(name));
    return has_text(back, change->path) && has_text(common, "../..");
}

bool changes_is_guarded_path(const struct changes *changes, const struct change *change)
{
    const struct copy *copy = changes->copy;

    if (copy->kind != COPY_HELD)
        return names_is_guarded(change->relative);
    /* commits.h does not check these git directories, so all that is in one is guarded. */
    if (!path_is_within(change->path, copy->roots.items[0]) ||
        path_is_within(change->path, copy->workspace) || is_held(changes, span_of(change->path)) ||
        strstr(change->path + strlen(copy->roots.items[0]), "/.git/"))
        return true;
    return strcmp(basename(change->path), ".git") == 0 ? !is_new_worktrees_file(copy, change)
                                                       : names_is_guarded(change->relative);
}

/* Makes the directories for `path` in the upper layer, and gives its place there, which is free. */
static char *make_place(struct copy *copy, const char *path, struct buf *records, struct error *err)
{
    size_t root;
    if (!list_as_held(copy, path, err) || !copy_root_for(copy, path, &root, err))
        return NULL;
    AUTO_FREE char *upper = copy_layer_path(copy, 0, root);
    size_t root_length = strlen(copy->roots.items[root]);

    for (const char *end = path + root_length; (end = strchr(end + 1, '/'));) {
        AUTO_FREE char *above = span_dup(span_make(path, (size_t)(end - path)));
        AUTO_FREE char *place = mem_format("%s%s", upper, above + root_length);
        struct version host = version_at(above);
        if (S_ISDIR(version_at(place).mode))
            continue;
        mode_t mode = S_ISDIR(host.mode) ? host.mode | S_IRWXU : DEFAULT_DIRECTORY_MODE;
        if (mkdir(place, S_IRWXU) < 0 || chmod(place, mode & ACCESSPERMS) < 0) {
            error_format_errno(err, "cannot hold %s in %s", path, place);
            return NULL;
        }
        /* With this mode as its base, the directory is no change. */
        if (S_ISDIR(host.mode))
            host.mode |= S_IRWXU;
        baseline_add_record(records, above, host);
    }
    AUTO_FREE char *place = mem_format("%s%s", upper, path + root_length);
    return tree_remove(AT_FDCWD, place, err) ? TAKE(place) : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
static void record_tree(struct buf *records, const char *path)
{
    AUTO_STRLIST struct strlist names = {0};
    struct version host = version_at(path);

    if (host.mode)
        baseline_add_record(records, path, host);
    if (!S_ISDIR(host.mode) || !tree_list_at(path, &names))
        return;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = tree_join(path, names.items[i]);
        record_tree(records, below);
    }
}

static bool make_whiteout(const char *place)
{
    return mknod(place, S_IFCHR, 0) == 0;
}

/*
 * What `host` has and `source` lacks gets a whiteout; it may be NULL. Special files are dropped, as
 * is what lies too deep to name. Failure leaves errno set.
 */
/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
static bool copy_tree(const char *source, const char *place, const char *host)
{
    AUTO_STRLIST struct strlist names = {0};
    AUTO_STRLIST struct strlist present = {0};
    struct stat status;

    if (MAX(strlen(source), strlen(place)) >= PATH_MAX)
        return true;
    REQUIRE(tree_make_readable(source, &status));
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode))
        return tree_copy_file(AT_FDCWD, source, AT_FDCWD, place);
    if (!S_ISDIR(status.st_mode))
        return true;

    REQUIRE(mkdir(place, S_IRWXU) == 0 && tree_list_at(source, &names));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *from = tree_join(source, names.items[i]);
        AUTO_FREE char *to = tree_join(place, names.items[i]);
        AUTO_FREE char *covered = host ? tree_join(host, names.items[i]) : NULL;
        REQUIRE(copy_tree(from, to, covered));
    }
    if (host && tree_list_at(host, &present)) {
        for (size_t i = 0; i < present.count; i++) {
            AUTO_FREE char *from = tree_join(source, present.items[i]);
            AUTO_FREE char *to = tree_join(place, present.items[i]);
            REQUIRE(version_at(from).mode || strlen(to) >= PATH_MAX || make_whiteout(to));
        }
    }
    return chmod(place, status.st_mode & ACCESSPERMS) == 0;
}

/* The agent may have made the directory that holds it read-only, to keep it there. */
static bool move_aside(const char *path, const char *place, struct error *err)
{
    AUTO_FREE char *above = path_parent(path);
    mode_t mode = version_at(above).mode & ALLPERMS;
    bool is_opened = !(mode & S_IWUSR) && chmod(above, mode | S_IWUSR) == 0;

    bool is_moved = rename(path, place) == 0 ||
                    (copy_tree(path, place, NULL) ? tree_remove(AT_FDCWD, path, err)
                                                  : FAIL_ERRNO(err, "cannot move %s aside", path));
    if (is_opened && chmod(above, mode) < 0)
        return FAIL_ERRNO(err, "cannot restore the mode of %s", above);
    return is_moved;
}

bool changes_hold(struct copy *copy, const char *path, const char *source, struct error *err)
{
    AUTO_BUF struct buf records = {0};
    AUTO_FREE char *place = make_place(copy, path, &records, err);

    TRY(place);
    if (source && strcmp(source, path) == 0)
        return baseline_append(copy, buf_span(&records), err) && move_aside(path, place, err);

    record_tree(&records, path);
    TRY(baseline_append(copy, buf_span(&records), err));
    if (!source)
        return make_whiteout(place) || FAIL_ERRNO(err, "cannot hold the deletion of %s", path);
    /* The directories above `source` are Postern's, and may be behind a link. */
    AUTO_FREE char *above = path_parent(source);
    AUTO_FREE char *real_above = realpath(above, NULL);
    AUTO_FREE char *real = real_above ? tree_join(real_above, basename(source)) : NULL;
    return (real && copy_tree(real, place, path)) || FAIL_ERRNO(err, "cannot hold %s", path);
}

bool changes_hold_text(struct copy *copy, const char *path, struct span text, struct error *err)
{
    AUTO_BUF struct buf records = {0};
    AUTO_FREE char *place = make_place(copy, path, &records, err);
    struct version host = version_at(path);

    TRY(place);
    record_tree(&records, path);
    return baseline_append(copy, buf_span(&records), err) &&
           file_replace(place, text,
                        S_ISREG(host.mode) ? host.mode & ACCESSPERMS : DEFAULT_FILE_MODE, err);
}
