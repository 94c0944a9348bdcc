#include "sandbox/workspace/review/review_hold.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/random.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/repository.h"
#include "sandbox/workspace/commits/config_merge.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "sandbox/workspace/guard/guard_config.h"

#define KEYS_NAMED_MAX ((size_t)5)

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
    if (!path_is_within_any(workspace, &guards->roots))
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

/* Moves the credential file `name` from `moved`, the renamed tree `path`, to under `kept`. */
static bool keep_hidden_file(const char *kept, const char *path, const char *moved,
                             const char *name, struct error *err)
{
    AUTO_FREE char *from = tree_join(moved, name);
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
static bool keep_hidden_files(const struct review *review, const char *path, const char *moved,
                              const char *suffix, struct error *err)
{
    AUTO(fs_scan_free) struct fs_scan scan = {0};
    AUTO_FREE char *kept =
        mem_format("%.*spostern-kept-%s", (int)(basename(path) - path), path, suffix);

    TRY(fs_scan_tree(&scan, moved, review->guards->home, err));
    if (names_is_hidden(path))
        STRLIST_ADD(&scan.hidden, moved);
    for (size_t i = 0; i < scan.hidden.count; i++) {
        const char *file = scan.hidden.items[i], *rest = file + strlen(moved);
        const struct file_id identity = file_id_of(file);
        struct stat status;
        /* P7: an .envrc is a program too, so hold it unless it is the user's hidden file. */
        bool is_agents = names_is_settings(basename(rest[0] ? rest : path)) &&
                         !table_get(&review->covered, TABLE_KEY(identity));
        if (!is_agents && tree_stat(file, &status) && S_ISREG(status.st_mode))
            TRY(keep_hidden_file(kept, path, moved, rest + (rest[0] == '/'), err));
    }
    return true;
}

/*
 * Like review_restore, even if the file changed after a killed run died. `what`, if set, describes
 * it.
 */
static void review_restore_as(struct review *review, const struct saved_tree *saved,
                              const char *top, const char *name, const char *what)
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
    AUTO_FREE char *moved =
        mem_format("%.*s%.100s.postern-held-%s", (int)(basename(path) - path), path, entry, suffix);
    tree_make_writable(parent);
    bool is_there = renameat(parent, entry, parent, basename(moved)) == 0;
    if (!is_there && errno != ENOENT) {
        log_line("warning: cannot move %s aside (%s), and tools outside the sandbox may run what "
                 "it says; look at it first",
                 path, strerror(errno));
        return;
    }
    struct stat status;
    if (is_there && !saved_tree_find(saved, name)) {
        if (!keep_hidden_files(review, path, moved, suffix, &why)) {
            log_line("warning: %s; what the run left at %s is in %s", why.text, path, moved);
            return;
        }
        if (lstat(moved, &status) < 0)
            return;
    }
    if (!saved_tree_find(saved, name) && lstat(moved, &status) == 0 && S_ISDIR(status.st_mode))
        (void)!tree_list_at(moved, &entries);
    review->has_restored = true;
    if (!saved_tree_write(saved, top, name, &why)) {
        log_line("warning: %s", why.text);
        review->keeps_private = true;
    } else if (!review_hold(review, path, is_there ? moved : NULL, &why) ||
               !tree_remove(parent, basename(moved), &why)) {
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
        log_line("what the run left at %s is in %s", path, moved);
}

void review_restore(struct review *review, const struct saved_tree *saved, const char *top,
                    const char *name)
{
    AUTO_FREE char *path = tree_join(top, name);
    if (!is_after_death(review, path))
        review_restore_as(review, saved, top, name, NULL);
}

/* Git's config files. */

static void add_keys(struct buf *list, const struct strlist *keys)
{
    AUTO_STRLIST struct strlist shortened = {0};
    for (size_t i = 0; i < keys->count; i++)
        strlist_take(&shortened, mem_format("%.80s", keys->items[i]));
    path_list_format(list, &shortened, KEYS_NAMED_MAX + 1, KEYS_NAMED_MAX);
}

static void announce_reasons(const struct review *review, const struct config_merge *merge)
{
    for (size_t i = 0;
         review->lines <= REVIEW_LINES_MAX && i < MIN(merge->reasons.count, KEYS_NAMED_MAX); i++)
        log_line("%s", merge->reasons.items[i]);
}

static void announce_urls(const struct review *review, const char *path,
                          const struct config_merge *merge)
{
    AUTO_FREE char *shown = path_relative(review->guards->workspace, path);
    for (size_t i = 0; i < MIN(merge->notices.count, (size_t)REVIEW_LINES_MAX); i++)
        log_line("the agent set %s in %s", merge->notices.items[i], shown);
}

bool review_is_harmless_config(const char *path)
{
    AUTO_SAVED_TREE struct saved_tree file = {0};
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    struct error ignored;
    return saved_tree_read_regular(path, &file) &&
           config_merge_run(&merge, path, SPAN(""), saved_tree_text(&file), SPAN(""), &ignored) &&
           !merge.held_keys.count;
}

static void replace_config(const struct review *review, const char *path, struct span text)
{
    AUTO(guard_config_unlock) struct config_lock lock = guard_config_lock(path);
    struct error why;
    if (!guard_config_write(review->guards, &lock, path, text, &why))
        log_line("warning: %s", why.text);
}

void review_shared_config(struct review *review, const char *path, const struct saved_tree *user)
{
    AUTO_SAVED_TREE struct saved_tree file = {0};
    AUTO_SAVED_TREE struct saved_tree kept = {0};
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    struct error ignored;
    struct stat status;

    if (!tree_stat(path, &status))
        return;
    bool is_merged = saved_tree_read_regular(path, &file) &&
                     config_merge_run(&merge, path, saved_tree_text(user), saved_tree_text(&file),
                                      saved_tree_text(user), &ignored);
    if (is_merged && (user->count || merge.drops_credential) && !review->died)
        announce_urls(review, path, &merge);
    if (is_merged && !merge.held_keys.count) {
        /* P8: after a kill, the credential may be in a clone that the user has made since. */
        if (merge.drops_credential && !review->died)
            replace_config(review, path, buf_span(&merge.merged));
        return;
    }
    /* Ignore the file's time: the user's git rewrites the file with the agent's settings in it. */
    if (!is_merged) {
        review_restore_as(review, user, path, "", NULL);
        return;
    }
    AUTO_BUF struct buf what = {0};
    buf_add_text(&what, user->count ? "" : "new, kept without ");
    add_keys(&what, &merge.held_keys);
    saved_tree_put(&kept, "", file.files[0].mode, buf_span(&merge.merged));
    review_restore_as(review, &kept, path, "", buf_text(&what));
    announce_reasons(review, &merge);
}

/*
 * The real directory that core.worktree names in `text`, the config at `path`, for mem_free; or
 * NULL. P7: its `.git` must lead back, because only then does the review check the hooks there.
 */
static char *find_worktree(const char *path, struct span text)
{
    AUTO_FREE char *git_dir = path_parent(path);
    AUTO_FREE char *value = git_config_find(text, "core.worktree");
    AUTO_FREE char *named = value ? path_join(git_dir, value) : NULL;
    AUTO_FREE char *tree = named ? realpath(named, NULL) : NULL;
    return tree && repository_leads_to(tree, git_dir) ? TAKE(tree) : NULL;
}

bool review_will_move_worktree(const struct review *review, const char *git_dir, const char *top)
{
    AUTO_FREE char *path = path_join(git_dir, "config");
    const struct guard *guard = guard_record_find(review->guards, path);
    AUTO_SAVED_TREE struct saved_tree copy = {0};
    AUTO_SAVED_TREE struct saved_tree host = {0};
    AUTO_CONFIG_MERGE struct config_merge merge = {.worktree = top};
    struct error ignored;

    REQUIRE(guard && guard->is_config && guard->number);
    AUTO_FREE char *private = guard_private_path(review->guards, guard);
    REQUIRE(saved_tree_read_regular(private, &copy) && saved_tree_read_regular(path, &host) &&
            config_merge_run(&merge, path, saved_tree_text(&guard->given), saved_tree_text(&copy),
                             saved_tree_text(&host), &ignored));
    AUTO_FREE char *tree = find_worktree(path, buf_span(&merge.merged));
    return tree && strcmp(tree, top) == 0;
}

bool review_merge_config(struct review *review, const struct guard *guard, const char *private,
                         struct error *err)
{
    AUTO_SAVED_TREE struct saved_tree copy = {0};
    AUTO_SAVED_TREE struct saved_tree host = {0};
    AUTO_CONFIG_MERGE struct config_merge merge = {0};
    struct span given = saved_tree_text(&guard->given);
    struct span changed =
        guard->number && saved_tree_read_regular(private, &copy) ? saved_tree_text(&copy) : given;

    if (span_equal(given, changed) && !buf_len(&guard->kept_back))
        return true;
    AUTO_FREE char *worktree = find_worktree(guard->path, changed);
    merge.worktree = worktree;
    AUTO(guard_config_unlock) struct config_lock lock = guard_config_lock(guard->path);
    if (!saved_tree_read_regular(guard->path, &host) ||
        !config_merge_run(&merge, guard->path, given, changed, saved_tree_text(&host), err)) {
        buf_clear(&merge.proposed);
        buf_add(&merge.proposed, changed);
        STRLIST_ADD(&merge.held_keys,
                    span_equal(given, saved_tree_text(&guard->host))
                        ? "it cannot be merged"
                        : "it cannot be merged, and applying it drops your credentials");
    } else if (!span_equal(buf_span(&merge.merged), saved_tree_text(&host))) {
        TRY(guard_config_write(review->guards, &lock, guard->path, buf_span(&merge.merged), err));
        announce_urls(review, guard->path, &merge);
    }
    if (buf_len(&guard->kept_back)) {
        buf_add_text(&merge.proposed,
                     span_ends_with(buf_span(&merge.proposed), SPAN("\n")) ? "" : "\n");
        buf_add(&merge.proposed, buf_span(&guard->kept_back));
        git_config_adds_program(SPAN(""), buf_span(&guard->kept_back), &merge.held_keys);
    }
    if (!merge.held_keys.count)
        return true;
    TRY(review_open_copy(review, err) &&
        held_changes_add_text(review->copy, guard->path, buf_span(&merge.proposed), err));
    AUTO_BUF struct buf keys = {0};
    add_keys(&keys, &merge.held_keys);
    review_report(review, guard->path, buf_text(&keys));
    announce_reasons(review, &merge);
    return true;
}
