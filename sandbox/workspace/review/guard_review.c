#include "sandbox/workspace/review/guard_review_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/random.h"
#include "common/state.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/hidden/skip_worktree.h"
#include "sandbox/workspace/outer_tree.h"
#include "sandbox/workspace/review/held_report.h"

/* After its last heartbeat, a run is taken to have lived for this long. */
#define DEATH_MARGIN_SECONDS (6 * GUARD_HEARTBEAT_SECONDS)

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

    /* With no writable workspace the changes belong to the first directory that was written. */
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

static bool hold(struct review *review, const char *path, const char *source, struct error *err)
{
    return review_open_copy(review, err) && changes_hold(review->copy, path, source, err);
}

void review_make_writable(int directory)
{
    AUTO_FREE char *path = mem_format("/proc/self/fd/%d", directory);
    struct stat status;
    if (access(path, W_OK) < 0 && fstat(directory, &status) == 0)
        chmod(path, (status.st_mode & ALLPERMS) | S_IRWXU);
}

static bool is_after_death(const struct review *review, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct stat status;
    /* An agent can set the one time, and a recursive chmod by the user sets the other. */
    return review->died && (saved_stat(path, &status) || saved_stat(parent, &status)) &&
           status.st_ctime > review->died && status.st_mtime > review->died;
}

/* Moves the credential file `name` of the tree at `aside`, once `path`, to the same place under
 * `kept`. */
static bool keep_hidden_file(const char *kept, const char *path, const char *aside,
                             const char *name, struct error *err)
{
    AUTO_FREE char *from = tree_join(aside, name);
    AUTO_FREE char *old = tree_join(path, name);
    AUTO_FREE char *top = path_join(kept, basename(path));
    AUTO_FREE char *to = tree_join(top, name);
    AUTO_FREE char *directory = path_parent(to);
    const char *entry;
    AUTO_FD int parent = saved_open_parent(from, &entry);

    review_make_writable(parent);
    TRY(file_make_directory(directory, 0700, err));
    if (renameat(parent, entry, AT_FDCWD, to) < 0)
        return FAIL_ERRNO(err, "cannot move %s", from);
    log_line("%s may hold your credentials, so it is not held; it is now %s", old, to);
    return true;
}

/*
 * The agent can give a guarded name to a directory with the user's hidden files in it. A held copy
 * would show those in its diff, and `discard` would destroy them (P1, P8), so they stay on the
 * host.
 */
static bool keep_hidden_files(const struct review *review, const char *path, const char *aside,
                              const char *suffix, struct error *err)
{
    AUTO(fs_scan_free) struct fs_scan survey = {0};
    AUTO_FREE char *kept =
        mem_format("%.*spostern-kept-%s", (int)(basename(path) - path), path, suffix);

    TRY(fs_scan_tree(&survey, aside, review->guards->home, err));
    if (names_is_hidden(path))
        STRLIST_ADD(&survey.hidden, aside);
    for (size_t i = 0; i < survey.hidden.count; i++) {
        const char *file = survey.hidden.items[i], *rest = file + strlen(aside);
        const struct file_id identity = file_id_of(file);
        struct stat status;
        /* P7: an .envrc is a program too, unless it is the one that was hidden. */
        bool is_agents = names_is_settings(basename(rest[0] ? rest : path)) &&
                         !table_get(&review->covered, TABLE_KEY(identity));
        if (!is_agents && saved_stat(file, &status) && S_ISREG(status.st_mode))
            TRY(keep_hidden_file(kept, path, aside, rest + (rest[0] == '/'), err));
    }
    return true;
}

void review_put_back(struct review *review, const struct saved *saved, const char *top,
                     const char *name)
{
    AUTO_FREE char *path = tree_join(top, name);
    AUTO_STRLIST struct strlist entries = {
        0}; /* of a new directory, which say more than its name */
    char suffix[REVIEW_SUFFIX_LENGTH + 1];
    struct error why;
    const char *entry;

    AUTO_FD int parent = saved_open_parent(path, &entry);
    if (parent < 0 || is_after_death(review, path))
        return;
    random_hex(suffix, REVIEW_SUFFIX_LENGTH);
    AUTO_FREE char *aside =
        mem_format("%.*s%.100s.postern-held-%s", (int)(basename(path) - path), path, entry, suffix);
    review_make_writable(parent);
    bool is_there = renameat(parent, entry, parent, basename(aside)) == 0;
    if (!is_there && errno != ENOENT) {
        log_line("warning: cannot move %s aside (%s), and tools outside the sandbox may run what "
                 "it says; look at it first",
                 path, strerror(errno));
        return;
    }
    struct stat status;
    if (is_there && !saved_find(saved, name)) {
        if (!keep_hidden_files(review, path, aside, suffix, &why)) {
            log_line("warning: %s; what the run left at %s is in %s", why.text, path, aside);
            return;
        }
        if (lstat(aside, &status) < 0)
            return;
    }
    if (!saved_find(saved, name) && lstat(aside, &status) == 0 && S_ISDIR(status.st_mode))
        (void)!tree_list_at(aside, &entries);
    review->has_put_back = true;
    if (!saved_write(saved, top, name, &why)) {
        log_line("warning: %s", why.text);
        review->keeps_private = true;
    } else if (!hold(review, path, is_there ? aside : NULL, &why) ||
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
                      !saved_find(saved, name) ? "new, moved aside"
                      : is_there               ? "changed, put back"
                                               : "deleted, put back");
        return;
    }
    if (is_there)
        log_line("what the run left at %s is in %s", path, aside);
}

bool review_read_file(const char *path, struct saved *file)
{
    struct error ignored;
    struct stat status;
    return saved_stat(path, &status) && S_ISREG(status.st_mode) &&
           saved_read(file, path, "", &ignored);
}

static bool overlaps(const struct strlist *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++) {
        if (!name[0] || !names->items[i][0] || path_is_within(name, names->items[i]) ||
            path_is_within(names->items[i], name))
            return true;
    }
    return false;
}

/* Where the user's version is: the agent may have renamed a directory above it. */
static const char *present_path(const struct review *review, const struct guard *guard)
{
    const struct strlist *found = &review->survey.runnable;

    if (!guard->self.inode || guard_is_in_place(guard))
        return guard->path;
    for (size_t i = 0; i < found->count; i++) {
        if (file_id_equal(guard->self, file_id_of(found->items[i])))
            return found->items[i];
    }
    return guard->path;
}

static bool hold_private(struct review *review, const struct guard *guard, const char *private,
                         struct error *err)
{
    AUTO_STRLIST struct strlist names = {0};
    AUTO_STRLIST struct strlist users = {0};

    saved_compare(&guard->given, private, &names);
    if (!names.count)
        return true;
    const char *top = present_path(review, guard);
    saved_compare(&guard->given, top, &users);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = tree_join(top, names.items[i]);
        AUTO_FREE char *source = tree_join(private, names.items[i]);
        AUTO_SAVED struct saved host = {0};
        struct error ignored;
        struct stat status;
        /* Both sides have made the same change, as when each switches to one branch. */
        if (guard_is_in_place(guard) && saved_read(&host, path, "", &ignored) &&
            !saved_differs(&host, source, "") && (host.count || !saved_stat(source, &status)))
            continue;
        bool is_there = saved_stat(source, &status);
        TRY(hold(review, path, is_there ? source : NULL, err));
        review_report(review, path,
                      overlaps(&users, names.items[i])
                          ? "changed here too; applying replaces your version"
                      : !is_there                                 ? "deleted"
                      : saved_find(&guard->given, names.items[i]) ? "changed"
                                                                  : "new");
    }
    return true;
}

/*
 * A path has one held version, so this one has all that either side wrote: what the review took
 * out of the host's config, and what the agent changed in its copy.
 */
static bool hold_unfiltered(struct review *review, const struct guard *guard, const char *private,
                            struct error *err)
{
    AUTO_SAVED struct saved copy = {0};
    AUTO_GIT_MERGE struct git_merge merge = {0};
    AUTO_BUF struct buf text = {0};
    const struct span given = saved_text(&guard->given), host = buf_span(&guard->unfiltered);

    if (!host.len)
        return true;
    bool has_copy = guard->number && review_read_file(private, &copy);
    TRY(git_config_merge(&merge, guard->path, given, has_copy ? saved_text(&copy) : given, host,
                         err));
    buf_add(&text, buf_span(&merge.proposed));
    buf_add_text(&text, span_ends_with(buf_span(&text), SPAN("\n")) ? "" : "\n");
    buf_add(&text, buf_span(&guard->kept_back));
    return review_open_copy(review, err) &&
           changes_hold_text(review->copy, guard->path, buf_span(&text), err);
}

static void review_private(struct review *review, const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(review->guards, guard);
    struct error why;

    /* Git may have filled the directory again, as a switch to another branch and back does. */
    if (guard->has_refused_removal && (guard->is_config || !S_ISDIR(guard->given.files[0].mode) ||
                                       tree_is_empty(AT_FDCWD, private)))
        log_line("%s is guarded, so the agent could not remove it",
                 review_shown_path(review, guard->path));
    if (guard->is_config ? review_merge_config(review, guard, private, &why) &&
                               hold_unfiltered(review, guard, private, &why)
                         : !guard->number || hold_private(review, guard, private, &why))
        return;
    log_line("warning: cannot hold the changes to %s: %s", guard->path, why.text);
    review->keeps_private = true;
}

static void finish(const struct review *review)
{
    const struct guard_record *guards = review->guards;
    AUTO_FREE char *kept = mem_format("%s.kept", guards->directory);

    if (review->lines > REVIEW_LINES_MAX)
        log_line("held: %zu more", review->lines - REVIEW_LINES_MAX);
    if (review->has_put_back && review->lines)
        log_line("you and the agent could both write some of these files, so a change may be "
                 "yours; applying brings it back");
    if (review->copy)
        skip_worktree_for_copy(review->copy, guards);
    if (!review->keeps_private)
        guard_record_remove(guards);
    else if (rename(guards->directory, kept) == 0)
        log_line("the run's copies of the guarded files are kept in %s", kept);
    skip_worktree_update(guards->state);
}

static char *review_locked(struct guard_record *guards, time_t died)
{
    bool has_rest = false;
    struct review review = {guards, outer_tree_end(guards, &has_rest), .died = died};

    for (size_t i = 0; i < guards->count; i++) {
        if (guards->items[i]->self.inode)
            table_put(&review.covered, TABLE_KEY(guards->items[i]->self), guards->items[i]);
    }
    review_host(&review);
    for (size_t i = 0; i < guards->count; i++)
        review_private(&review, guards->items[i]);
    index_repair_review(guards, &review.survey.hidden);
    review_close_directories(&review);
    finish(&review);

    char *name = review.copy && (review.lines || has_rest) ? mem_strdup(review.copy->name) : NULL;
    if (review.copy && !name)
        outer_tree_discard_if_empty(review.copy);
    copy_close(review.copy);
    fs_scan_free(&review.survey);
    table_free(&review.repositories, NULL);
    table_free(&review.covered, NULL);
    table_free(&review.seen, NULL);
    strlist_free(&review.opened);
    return name;
}

char *guard_review_run(struct guard_record *guards)
{
    struct error why;
    /* Without the lock another run may start on a half-restored tree, but that is the lesser harm.
     */
    AUTO_FD int lock = guard_record_lock_all(guards->state, &why);
    if (lock < 0)
        log_line("warning: %s", why.text);
    return review_locked(guards, 0);
}

bool guard_review_abandoned(const char *state, struct error *err)
{
    AUTO_STRLIST struct strlist directories = {0};
    AUTO_FD int lock = guard_record_lock_all(state, err);

    TRY(lock >= 0);
    guard_record_list(state, &directories);
    for (size_t i = 0; i < directories.count; i++) {
        struct stat status;
        if (stat(directories.items[i], &status) < 0)
            continue;
        AUTO_GUARDS struct guard_record *guards =
            guard_record_load(state, directories.items[i], err);
        TRY(guards);
        if (guards->lock < 0)
            continue;
        AUTO_FREE char *name = review_locked(guards, status.st_mtime + DEATH_MARGIN_SECONDS);
        if (name) {
            log_line("these are from a run in %s that was killed", guards->workspace);
            held_report_undone(state, name);
            held_report_advise(state, name);
        }
    }
    return true;
}
