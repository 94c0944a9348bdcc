#include "sandbox/workspace/review/review_hold.h"

#include <errno.h>
#include <stdio.h>

#include "common/log.h"
#include "common/random.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/copy/held_changes.h"

const char *review_shown_path(const struct review *review, const char *path)
{
    const char *workspace = review->guards->workspace;
    return path_is_within(path, workspace) && path[strlen(workspace)] ? path + strlen(workspace) + 1
                                                                      : path;
}

void review_report(struct review *review, const char *path, const char *what)
{
    AUTO_FREE char *shown = path_relative(review->guards->workspace, path);
    if (review->lines++ < REVIEW_LINES_MAX)
        log_line("held: %s (%s)", shown, what);
}

bool review_open_copy(struct review *review, struct error *err)
{
    const struct guard_record *guards = review->guards;
    AUTO_STRLIST struct strlist roots = {0};
    if (review->copy)
        return true;

    /* Without a writable workspace, the changes belong to the first writable directory. */
    const char *workspace = guards->workspace;
    if (!guard_record_has_root_over(guards, workspace))
        workspace = guards->roots.items[0];
    struct stat status;
    AUTO_FREE char *directory = stat(workspace, &status) == 0 && !S_ISDIR(status.st_mode)
                                    ? path_parent(workspace)
                                    : mem_strdup(workspace);
    STRLIST_ADD(&roots, directory);
    review->copy = copy_create(guards->state, NULL, COPY_HELD, directory, &roots, err);
    return review->copy && copy_mark_used(review->copy, err);
}

bool review_hold(struct review *review, const char *path, const char *source, struct error *err)
{
    return review_open_copy(review, err) && held_changes_add(review->copy, path, source, err);
}

static bool is_after_death(const struct review *review, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct stat status;
    /* Test both times: an agent can set the mtime, and a user's chmod -R sets the ctime. */
    return review->died && (tree_stat(path, &status) || tree_stat(parent, &status)) &&
           status.st_ctime > review->died && status.st_mtime > review->died;
}

/* Moves the credential file `name` from `aside`, the renamed tree `path`, to under `kept`. */
static bool keep_hidden_file(const char *kept, const char *path, const char *aside,
                             const char *name, struct error *err)
{
    AUTO_FREE char *from = tree_join(aside, name);
    AUTO_FREE char *old = tree_join(path, name);
    AUTO_FREE char *top = path_join(kept, basename(path));
    AUTO_FREE char *to = tree_join(top, name);
    AUTO_FREE char *directory = path_parent(to);
    const char *entry;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, from, &entry);

    tree_make_writable(parent);
    TRY(file_make_directory(directory, 0700, err));
    if (renameat(parent, entry, AT_FDCWD, to) < 0)
        return FAIL_ERRNO(err, "cannot move %s", from);
    log_line("%s may hold your credentials, so it is not held; it is now %s", old, to);
    return true;
}

/*
 * The agent can give a guarded name to a directory that holds the user's hidden files. A held copy
 * would show those files in its diff (P1), and `discard` would destroy them (P8). So they stay on
 * the host.
 */
static bool keep_hidden_files(const struct review *review, const char *path, const char *aside,
                              const char *suffix, struct error *err)
{
    AUTO(fs_scan_free) struct fs_scan scan = {0};
    AUTO_FREE char *kept =
        mem_format("%.*spostern-kept-%s", (int)(basename(path) - path), path, suffix);

    TRY(fs_scan_tree(&scan, aside, review->guards->home, err));
    if (names_is_hidden(path))
        STRLIST_ADD(&scan.hidden, aside);
    for (size_t i = 0; i < scan.hidden.count; i++) {
        const char *file = scan.hidden.items[i], *rest = file + strlen(aside);
        const struct file_id identity = file_id_of(file);
        struct stat status;
        /* P7: an .envrc is a program too, so hold it unless it is the user's hidden file. */
        bool is_agents = names_is_settings(basename(rest[0] ? rest : path)) &&
                         !table_get(&review->covered, TABLE_KEY(identity));
        if (!is_agents && tree_stat(file, &status) && S_ISREG(status.st_mode))
            TRY(keep_hidden_file(kept, path, aside, rest + (rest[0] == '/'), err));
    }
    return true;
}

void review_restore_as(struct review *review, const struct saved_tree *saved, const char *top,
                       const char *name, const char *what)
{
    AUTO_FREE char *path = tree_join(top, name);
    AUTO_STRLIST struct strlist entries = {0}; /* of a new directory, to report by name */
    char suffix[REVIEW_SUFFIX_LENGTH + 1];
    struct error why;
    const char *entry;

    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &entry);
    if (parent < 0)
        return;
    random_hex(suffix, REVIEW_SUFFIX_LENGTH);
    AUTO_FREE char *aside =
        mem_format("%.*s%.100s.postern-held-%s", (int)(basename(path) - path), path, entry, suffix);
    tree_make_writable(parent);
    bool is_there = renameat(parent, entry, parent, basename(aside)) == 0;
    if (!is_there && errno != ENOENT) {
        log_line("warning: cannot move %s aside (%s), and tools outside the sandbox may run what "
                 "it says; look at it first",
                 path, strerror(errno));
        return;
    }
    struct stat status;
    if (is_there && !saved_tree_find(saved, name)) {
        if (!keep_hidden_files(review, path, aside, suffix, &why)) {
            log_line("warning: %s; what the run left at %s is in %s", why.text, path, aside);
            return;
        }
        if (lstat(aside, &status) < 0)
            return;
    }
    if (!saved_tree_find(saved, name) && lstat(aside, &status) == 0 && S_ISDIR(status.st_mode))
        (void)!tree_list_at(aside, &entries);
    review->has_restored = true;
    if (!saved_tree_write(saved, top, name, &why)) {
        log_line("warning: %s", why.text);
        review->keeps_private = true;
    } else if (!review_hold(review, path, is_there ? aside : NULL, &why) ||
               !tree_remove(parent, basename(aside), &why)) {
        log_line("warning: %s", why.text);
    } else if (entries.count) {
        for (size_t i = 0; i < entries.count; i++) {
            AUTO_FREE char *below = path_join(path, entries.items[i]);
            review_report(review, below, "new, moved aside");
        }
        return;
    } else {
        review_report(review, path,
                      what                            ? what
                      : !saved_tree_find(saved, name) ? "new, moved aside"
                      : is_there                      ? "changed, put back"
                                                      : "deleted, put back");
        return;
    }
    if (is_there)
        log_line("what the run left at %s is in %s", path, aside);
}

void review_restore(struct review *review, const struct saved_tree *saved, const char *top,
                    const char *name)
{
    AUTO_FREE char *path = tree_join(top, name);
    if (!is_after_death(review, path))
        review_restore_as(review, saved, top, name, NULL);
}
