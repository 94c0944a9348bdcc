#include "sandbox/workspace/copy/held_changes.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/state.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/copy/baseline.h"

#define DEFAULT_DIRECTORY_MODE 0755
#define DEFAULT_FILE_MODE 0644
/* In the copy's directory: each path that was held, with a NUL after it. */
#define HELD "held"

/* In the copy's directory: when the first of its live runs began. */
#define BEGAN "began"

bool held_changes_exist(const struct copy *copy)
{
    AUTO_FREE char *list = copy_path(copy, HELD);
    return access(list, F_OK) == 0 || errno != ENOENT;
}

bool held_changes_load(const struct copy *copy, struct table *paths, struct error *err)
{
    AUTO_BUF struct buf text = {0};

    TRY(copy_read_file(copy, HELD, &text, err));
    for (struct span rest = buf_span(&text); rest.len;)
        table_put(paths, span_take_until(&rest, 0), paths);
    return true;
}

/* Creates the parents of `path` in the upper layer, and returns its path there, which is empty. */
static char *make_place(struct copy *copy, const char *path, struct buf *records, struct error *err)
{
    AUTO_FREE char *list = copy_path(copy, HELD);
    size_t root;

    if (!state_file_append(list, span_make(path, strlen(path) + 1), err) ||
        !copy_root_for(copy, path, &root, err))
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
        /* The base gets the new directory's mode, so that the directory is not a change. */
        if (S_ISDIR(host.mode))
            host.mode |= S_IRWXU;
        baseline_add_record(records, above, host);
    }
    AUTO_FREE char *place = mem_format("%s%s", upper, path + root_length);
    return tree_remove(AT_FDCWD, place, err) ? TAKE(place) : NULL;
}

static void record_tree(struct buf *records, const char *path)
{
    AUTO_STRLIST struct strlist paths = {0};

    tree_list_all(path, &paths);
    for (size_t i = 0; i < paths.count; i++)
        baseline_add_record(records, paths.items[i], version_at(paths.items[i]));
}

/*
 * Each entry that `host` has and `source` lacks gets a whiteout; `host` may be NULL. Special files
 * are dropped, as are paths beyond PATH_MAX. Failure leaves errno set.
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
            REQUIRE(version_at(from).mode || strlen(to) >= PATH_MAX || mknod(to, S_IFCHR, 0) == 0);
        }
    }
    return chmod(place, status.st_mode & ACCESSPERMS) == 0;
}

/* The agent may have made the parent directory read-only, to keep the file in place. */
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

bool held_changes_add(struct copy *copy, const char *path, const char *source, struct error *err)
{
    AUTO_BUF struct buf records = {0};
    AUTO_FREE char *place = make_place(copy, path, &records, err);

    TRY(place);
    if (source && strcmp(source, path) == 0)
        return baseline_append(copy, buf_span(&records), err) && move_aside(path, place, err);

    record_tree(&records, path);
    TRY(baseline_append(copy, buf_span(&records), err));
    if (!source)
        return mknod(place, S_IFCHR, 0) == 0 ||
               FAIL_ERRNO(err, "cannot hold the deletion of %s", path);
    /* The directories above `source` are Postern's, and may be behind a link. */
    AUTO_FREE char *above = path_parent(source);
    AUTO_FREE char *real_above = realpath(above, NULL);
    AUTO_FREE char *real = real_above ? tree_join(real_above, basename(source)) : NULL;
    return (real && copy_tree(real, place, path)) || FAIL_ERRNO(err, "cannot hold %s", path);
}

bool held_changes_add_text(struct copy *copy, const char *path, struct span text, struct error *err)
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

void held_changes_set_start(const struct copy *copy, uint64_t began)
{
    AUTO_FREE char *path = copy_path(copy, BEGAN);
    AUTO_FREE char *text = mem_format("%ju", (uintmax_t)began);
    struct error ignored;
    if (access(path, F_OK) < 0)
        (void)!file_replace_unsynced(path, span_of(text), 0600, &ignored);
}

uint64_t held_changes_start(const struct copy *copy)
{
    return copy_read_number(copy, BEGAN, (uint64_t)copy->used * (VERSION_SECOND / CLOCK_SECOND));
}
