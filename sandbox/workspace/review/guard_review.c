#include "sandbox/workspace/review/guard_review.h"

#include <stdio.h>

#include "common/log.h"
#include "sandbox/files/path.h"
#include "sandbox/files/sysfile.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/commits/config_merge.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "sandbox/workspace/copy/held_report.h"
#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/hidden/skip_worktree.h"
#include "sandbox/workspace/review/review_hold.h"
#include "sandbox/workspace/review/review_host.h"

/* In the directory of the run's guard record: the name of the copy. */
#define NAME_FILE "rest"

#define LINES_MAX 10
/* A run that was killed is assumed to have lived this long after its last heartbeat. */
#define DEATH_MARGIN_SECONDS (6 * GUARD_HEARTBEAT_SECONDS)

/* The outer tree. */

bool outer_changes_register(const struct guard_record *guards, const struct copy *copy,
                            struct error *err)
{
    AUTO_FREE char *path = path_join(guards->directory, NAME_FILE);
    return file_replace(path, span_of(copy->name), 0600, err);
}

static void report_change(const struct copy *copy, const struct change *change, size_t files)
{
    AUTO_FREE char *path = path_relative(copy->workspace, change->path);
    if (files > 1)
        log_line("held: %s/ (new outside the workspace, %zu files)", path, files);
    else
        log_line("held: %s (%s outside the workspace%s)", path,
                 !change->copy.mode  ? "deleted"
                 : change->host.mode ? "changed"
                                     : "new",
                 change->is_guarded ? ", guarded" : "");
}

/* Returns whether there was any change to report. */
static bool report(const struct changes *changes)
{
    const struct change_list *list = &changes->list;
    const struct copy *copy = changes->copy;
    AUTO_FREE size_t *files = changes_group(changes);
    size_t lines = 0, named = 0, unnamed_files = 0;
    bool has_ordinary = false;

    for (size_t i = 0; i < list->count; i++) {
        files[i] = files[i] > 1 || change_must_be_kept(&list->items[i]) ? files[i] : 0;
        lines += files[i] > 0;
    }
    /* Guarded files come first, because a checkout of thousands of files must not bury them. */
    for (int wants_guarded = 1; wants_guarded >= 0; wants_guarded--) {
        for (size_t i = 0; i < list->count; i++) {
            if (!files[i] || (list->items[i].is_guarded && files[i] == 1) != wants_guarded)
                continue;
            has_ordinary |= !wants_guarded;
            if (named++ < LINES_MAX || lines == LINES_MAX + 1)
                report_change(copy, &list->items[i], files[i]);
            else
                unnamed_files += files[i];
        }
    }
    if (unnamed_files)
        log_line("held: %zu more outside the workspace", unnamed_files);
    AUTO_FREE char *top = path_relative(copy->workspace, copy->roots.items[0]);
    if (has_ordinary)
        log_line("to let the agent change the whole repository directly, give %s to --write", top);
    return lines > 0;
}

/*
 * Ends the overlay and logs its changes. Returns its copy, in which the review holds the run's
 * other changes too; or NULL if the run had no overlay.
 */
static struct copy *outer_changes_review(const struct guard_record *guards, bool *has_changes)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_FREE char *path = path_join(guards->directory, NAME_FILE);
    AUTO_FREE char *name = sysfile_read(path);
    AUTO_CHANGES struct changes changes = {0};
    struct error why;

    if (!name[0])
        return NULL;
    AUTO_COPY struct copy *copy = copy_open(guards->state, name, COPY_WRITE, &why);
    if (!copy || !overlay_end(copy, &why) || !changes_compare(&changes, copy, &options, &why)) {
        log_line("warning: what the agent wrote outside the workspace is in %s, but: %s", name,
                 why.text);
        return NULL;
    }
    *has_changes = report(&changes);
    return TAKE(copy);
}

void outer_changes_discard(struct copy *copy)
{
    struct error why;
    if (!copy_discard(copy, &why))
        log_line("warning: %s", why.text);
}

void outer_changes_discard_if_empty(struct copy *copy)
{
    AUTO_BUF struct buf summary = {0};
    struct error ignored;
    if (changes_summary(copy, &summary, &ignored) && !buf_len(&summary))
        outer_changes_discard(copy);
}

/* The private copies. */

static bool overlaps(const struct strlist *names, const char *name)
{
    for (size_t i = 0; i < names->count; i++) {
        if (!name[0] || !names->items[i][0] || path_is_within(name, names->items[i]) ||
            path_is_within(names->items[i], name))
            return true;
    }
    return false;
}

/* The present path of the user's version: the agent may have renamed a parent directory. */
static const char *present_path(const struct review *review, const struct guard *guard)
{
    const struct strlist *found = &review->scan.runnable;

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

    saved_tree_compare(&guard->given, private, &names);
    if (!names.count)
        return true;
    const char *top = present_path(review, guard);
    saved_tree_compare(&guard->given, top, &users);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *path = tree_join(top, names.items[i]);
        AUTO_FREE char *source = tree_join(private, names.items[i]);
        AUTO_SAVED_TREE struct saved_tree host = {0};
        struct error ignored;
        struct stat status;
        /* Both sides have made the same change, as when each switches to one branch. */
        if (guard_is_in_place(guard) && saved_tree_read(&host, path, "", &ignored) &&
            !saved_tree_differs(&host, source, "") && (host.count || !tree_stat(source, &status)))
            continue;
        bool is_there = tree_stat(source, &status);
        TRY(review_hold(review, path, is_there ? source : NULL, err));
        review_report(review, path,
                      overlaps(&users, names.items[i])
                          ? "changed here too; applying replaces your version"
                      : !is_there                                      ? "deleted"
                      : saved_tree_find(&guard->given, names.items[i]) ? "changed"
                                                                       : "new");
    }
    return true;
}

/*
 * A path has only one held version, so this one combines both sides' changes: the settings that the
 * review removed from the host's config, and the agent's changes to its private copy.
 */
static bool hold_unfiltered(struct review *review, const struct guard *guard, const char *private,
                            struct error *err)
{
    AUTO_SAVED_TREE struct saved_tree copy = {0};
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    AUTO_BUF struct buf text = {0};
    const struct span given = saved_tree_text(&guard->given), host = buf_span(&guard->unfiltered);

    if (!host.len)
        return true;
    bool has_copy = guard->number && saved_tree_read_regular(private, &copy);
    TRY(config_merge_run(&merge, guard->path, given, has_copy ? saved_tree_text(&copy) : given,
                         host, err));
    buf_add(&text, buf_span(&merge.proposed));
    buf_add_text(&text, span_ends_with(buf_span(&text), SPAN("\n")) ? "" : "\n");
    buf_add(&text, buf_span(&guard->kept_back));
    return review_open_copy(review, err) &&
           held_changes_add_text(review->copy, guard->path, buf_span(&text), err);
}

static void review_private(struct review *review, const struct guard *guard)
{
    AUTO_FREE char *private = guard_private_path(review->guards, guard);
    struct error why;

    /* Git may have filled the directory again, as a switch to another branch and back does. */
    if (guard->has_refused_removal && (guard->is_config || !S_ISDIR(guard->given.files[0].mode) ||
                                       tree_is_empty(AT_FDCWD, private)))
        log_line("%s is guarded, so the agent could not remove it",
                 path_below(review->guards->workspace, guard->path));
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
    if (review->has_restored && review->lines)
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
    bool has_outer = false;
    struct review review = {guards, outer_changes_review(guards, &has_outer), .died = died};

    for (size_t i = 0; i < guards->count; i++) {
        if (guards->items[i]->self.inode)
            table_put(&review.covered, TABLE_KEY(guards->items[i]->self), guards->items[i]);
    }
    review_host(&review);
    for (size_t i = 0; i < guards->count; i++)
        review_private(&review, guards->items[i]);
    index_repair_review(guards, &review.scan.hidden);
    review_close_directories(&review);
    finish(&review);

    char *name = review.copy && (review.lines || has_outer) ? mem_strdup(review.copy->name) : NULL;
    if (review.copy && !name)
        outer_changes_discard_if_empty(review.copy);
    copy_close(review.copy);
    fs_scan_free(&review.scan);
    table_free(&review.repositories, NULL);
    table_free(&review.covered, NULL);
    table_free(&review.seen, NULL);
    strlist_free(&review.opened);
    return name;
}

char *guard_review_run(struct guard_record *guards)
{
    struct error why;
    /* Go on without the lock: skipping the review is worse than a run that starts meanwhile. */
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
