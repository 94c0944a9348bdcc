#include "sandbox/workspace/review/guard_review.h"

#include <stdio.h>

#include "common/log.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/commits/config_merge.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "sandbox/workspace/copy/held_report.h"
#include "sandbox/workspace/hidden/index_repair.h"
#include "sandbox/workspace/hidden/skip_worktree.h"
#include "sandbox/workspace/review/outer_changes.h"
#include "sandbox/workspace/review/review_config.h"
#include "sandbox/workspace/review/review_host.h"

/* A run that was killed is assumed to have lived this long after its last heartbeat. */
#define DEATH_MARGIN_SECONDS (6 * GUARD_HEARTBEAT_SECONDS)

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
