#include "sandbox/workspace/review/review_config.h"

#include <stdlib.h>

#include "common/log.h"
#include "sandbox/files/path_set.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/repository.h"
#include "sandbox/workspace/commits/config_merge.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "sandbox/workspace/guard/guard_config.h"

#define KEYS_NAMED_MAX ((size_t)5)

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
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *git_dir = path_parent(path);
    struct error ignored;

    if (!git_config_parse(&config, text, &ignored) || !git_config_get(&config, "core.worktree"))
        return NULL;
    AUTO_FREE char *named = path_join(git_dir, git_config_get(&config, "core.worktree"));
    AUTO_FREE char *tree = realpath(named, NULL);
    AUTO_FREE char *target = tree ? repository_link_target(tree) : NULL;
    AUTO_FREE char *back = target ? realpath(target, NULL) : NULL;
    return back && strcmp(back, git_dir) == 0 ? TAKE(tree) : NULL;
}

bool review_will_move_worktree(const struct review *review, const char *git_dir, const char *top)
{
    AUTO_FREE char *path = path_join(git_dir, "config");
    const struct guard *guard = table_get(&review->guards->by_path, span_of(path));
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
