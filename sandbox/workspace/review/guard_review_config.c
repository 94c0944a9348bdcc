/* Git config files at the end of a live run: harmless settings are merged, and the rest held. */
#include "sandbox/workspace/review/guard_review_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/copy/changes.h"

#define GIT_LOCK_TRIES 100
#define GIT_LOCK_RETRY_MS 10
#define KEYS_NAMED_MAX ((size_t)5)

/* Git's own lock, against a git that runs on the host now. An agent may have left a stale one. */
struct config_lock {
    int parent;
    char *name; /* NULL if the lock is not ours */
};

static struct config_lock lock_config(const char *path)
{
    const char *entry;
    struct config_lock lock = {saved_open_parent(path, &entry)};
    AUTO_FREE char *name = mem_format("%s.lock", entry);

    review_make_writable(lock.parent);
    for (int tries = 0; tries < GIT_LOCK_TRIES; tries++) {
        if (mknodat(lock.parent, name, S_IFREG | 0600, 0) == 0)
            lock.name = TAKE(name);
        if (lock.name || errno != EEXIST)
            break;
        poll(NULL, 0, GIT_LOCK_RETRY_MS);
    }
    return lock;
}

static void unlock_config(struct config_lock *lock)
{
    if (lock->name)
        unlinkat(lock->parent, lock->name, 0);
    mem_free(lock->name);
    file_close(&lock->parent);
}

/* Replacing the file would take its mount away in another run's sandbox. */
static bool write_config(const struct guard_record *guards, const struct config_lock *lock,
                         const char *path, struct span text, struct error *err)
{
    AUTO_STRLIST struct strlist runs = {0};
    AUTO_FREE char *place = mem_format("/proc/self/fd/%d/%s", lock->parent, basename(path));
    struct stat status = {.st_mode = 0644};

    guard_record_list(guards->state, &runs);
    bool exists = lstat(place, &status) == 0;
    AUTO_FD int fd = runs.count > 1 && exists && status.st_nlink == 1
                         ? tree_open(lock->parent, basename(path), O_WRONLY)
                         : -1;
    bool is_written =
        fd < 0 ? file_replace(place, text, status.st_mode & DEFFILEMODE, err)
               : file_write_fd(fd, text, err) &&
                     (ftruncate(fd, (off_t)text.len) == 0 || FAIL_ERRNO(err, "cannot shorten it"));
    return is_written || FAIL_WITHIN(err, "cannot write %s", path);
}

static bool has_setting(const struct git_config *config, const struct git_setting *setting)
{
    for (size_t i = 0; i < config->count; i++) {
        if (strcmp(config->items[i].key, setting->key) == 0 &&
            strcmp(config->items[i].value ?: "true", setting->value ?: "true") == 0)
            return true;
    }
    return false;
}

/* Every submodule has such a setting. */
static bool names_tree_in_roots(const struct guard_record *guards, const char *path,
                                const struct git_setting *setting)
{
    REQUIRE(strcmp(setting->key, "core.worktree") == 0 && setting->value &&
            strstr(path, "/modules/"));
    AUTO_FREE char *directory = path_parent(path);
    AUTO_FREE char *tree = path_join(directory, setting->value);
    AUTO_FREE char *real = realpath(tree, NULL);
    return real && guard_record_has_root_over(guards, real) && !names_is_guarded(basename(real));
}

bool guard_keep_back_programs(const struct guard_record *guards, struct guard *guard,
                              struct error *err)
{
    AUTO_GIT_CONFIG struct git_config before = {0};
    AUTO_GIT_CONFIG struct git_config now = {0};
    AUTO_GIT_CONFIG struct git_config kept = {0};
    AUTO_GIT_CONFIG struct git_config taken = {0};
    AUTO_SAVED struct saved file = {0};
    AUTO_BUF struct buf text = {0};
    struct error ignored;

    /* The lock is only taken if there is a change to make: the user's git would fail on it. */
    if (!review_read_file(guard->path, &file) ||
        !git_config_adds_program(saved_text(&guard->host), saved_text(&file), NULL))
        return true;
    AUTO(unlock_config) struct config_lock lock = lock_config(guard->path);
    TRY(saved_read(&file, guard->path, "", err));
    /* If either is broken, what precedes the error counts, as it does for git. */
    (void)!git_config_parse(&before, saved_text(&guard->host), &ignored);
    (void)!git_config_parse(&now, saved_text(&file), &ignored);
    for (size_t i = 0; i < now.count; i++) {
        const struct git_setting *setting = &now.items[i];
        bool is_new_program = git_key_runs_program(setting->key, setting->value ?: "true") &&
                              !has_setting(&before, setting) &&
                              !names_tree_in_roots(guards, guard->path, setting);
        git_config_add(is_new_program ? &taken : &kept, setting->key, setting->value);
        if (is_new_program && !git_config_get(&kept, setting->key) &&
            git_config_get(&before, setting->key))
            git_config_add(&kept, setting->key, git_config_get(&before, setting->key));
    }
    if (!taken.count)
        return true;
    git_config_format(&taken, &guard->kept_back);
    git_config_format(&kept, &text);
    /* Stored first, so that a setting which is the user's is never in neither place. */
    return guard_record_save(guards, err) &&
           write_config(guards, &lock, guard->path, buf_span(&text), err);
}

static void add_keys(struct buf *list, const struct strlist *keys)
{
    size_t named = keys->count > KEYS_NAMED_MAX + 1 ? KEYS_NAMED_MAX : keys->count;
    for (size_t i = 0; i < named; i++)
        buf_printf(list, "%s%.80s", i ? ", " : "", keys->items[i]);
    if (named < keys->count)
        buf_printf(list, " and %zu more", keys->count - named);
}

static void announce_reasons(const struct review *review, const struct git_merge *merge)
{
    for (size_t i = 0;
         review->lines <= REVIEW_LINES_MAX && i < MIN(merge->reasons.count, KEYS_NAMED_MAX); i++)
        log_line("%s", merge->reasons.items[i]);
}

static void announce_urls(const struct review *review, const char *path,
                          const struct git_merge *merge)
{
    AUTO_FREE char *shown = path_relative(review->guards->workspace, path);
    for (size_t i = 0; i < MIN(merge->notices.count, (size_t)REVIEW_LINES_MAX); i++)
        log_line("the agent set %s in %s", merge->notices.items[i], shown);
}

bool review_is_harmless_config(const char *path)
{
    AUTO_SAVED struct saved file = {0};
    AUTO_GIT_MERGE struct git_merge merge = {0};
    struct error ignored;
    return review_read_file(path, &file) &&
           git_config_merge(&merge, path, SPAN(""), saved_text(&file), SPAN(""), &ignored) &&
           !merge.held_keys.count;
}

static void replace_config(const struct review *review, const char *path, struct span text)
{
    AUTO(unlock_config) struct config_lock lock = lock_config(path);
    struct error why;
    if (!write_config(review->guards, &lock, path, text, &why))
        log_line("warning: %s", why.text);
}

void review_shared_config(struct review *review, const char *path, const struct saved *user)
{
    AUTO_SAVED struct saved file = {0};
    AUTO_SAVED struct saved kept = {0};
    AUTO_GIT_MERGE struct git_merge merge = {0};
    struct error ignored;
    struct stat status;

    if (!saved_stat(path, &status))
        return;
    bool is_merged = review_read_file(path, &file) &&
                     git_config_merge(&merge, path, saved_text(user), saved_text(&file),
                                      saved_text(user), &ignored);
    if (is_merged && (user->count || merge.drops_credential) && !review->died)
        announce_urls(review, path, &merge);
    if (is_merged && !merge.held_keys.count) {
        /* After a kill, the credential may be in a clone that the user has made since (P8). */
        if (merge.drops_credential && !review->died)
            replace_config(review, path, buf_span(&merge.merged));
        return;
    }
    AUTO_BUF struct buf what = {0};
    buf_add_text(&what, user->count ? "" : "new, kept without ");
    add_keys(&what, &merge.held_keys);
    if (is_merged)
        saved_put(&kept, "", file.files[0].mode, buf_span(&merge.merged));
    /* The user's git rewrites the file with the agent's settings in it, so its time says nothing.
     */
    time_t died = review->died;
    review->died = 0;
    /* Its own line would say that the whole file was put back. */
    size_t lines = review->lines;
    review->lines = is_merged ? REVIEW_LINES_MAX : lines;
    review_put_back(review, is_merged ? &kept : user, path, "");
    review->died = died;
    if (!is_merged)
        return;
    bool is_held = review->lines > REVIEW_LINES_MAX;
    review->lines = lines;
    if (is_held)
        review_report(review, path, buf_text(&what));
    announce_reasons(review, &merge);
}

/*
 * The real directory that core.worktree names in `text`, the config at `path`, for mem_free; or
 * NULL. Its `.git` must lead back, because that is what has the review look at the hooks there
 * (P7).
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
    AUTO_SAVED struct saved copy = {0};
    AUTO_SAVED struct saved host = {0};
    AUTO_GIT_MERGE struct git_merge merge = {.worktree = top};
    struct error ignored;

    REQUIRE(guard && guard->is_config && guard->number);
    AUTO_FREE char *private = guard_private_path(review->guards, guard);
    REQUIRE(review_read_file(private, &copy) && review_read_file(path, &host) &&
            git_config_merge(&merge, path, saved_text(&guard->given), saved_text(&copy),
                             saved_text(&host), &ignored));
    AUTO_FREE char *tree = find_worktree(path, buf_span(&merge.merged));
    return tree && strcmp(tree, top) == 0;
}

bool review_merge_config(struct review *review, const struct guard *guard, const char *private,
                         struct error *err)
{
    AUTO_SAVED struct saved copy = {0};
    AUTO_SAVED struct saved host = {0};
    AUTO_GIT_MERGE struct git_merge merge = {0};
    struct span given = saved_text(&guard->given);
    struct span changed =
        guard->number && review_read_file(private, &copy) ? saved_text(&copy) : given;

    if (span_equal(given, changed) && !buf_len(&guard->kept_back))
        return true;
    AUTO_FREE char *worktree = find_worktree(guard->path, changed);
    merge.worktree = worktree;
    AUTO(unlock_config) struct config_lock lock = lock_config(guard->path);
    if (!review_read_file(guard->path, &host) ||
        !git_config_merge(&merge, guard->path, given, changed, saved_text(&host), err)) {
        buf_clear(&merge.proposed);
        buf_add(&merge.proposed, changed);
        STRLIST_ADD(&merge.held_keys,
                    span_equal(given, saved_text(&guard->host))
                        ? "it cannot be merged"
                        : "it cannot be merged, and applying it drops your credentials");
    } else if (!span_equal(buf_span(&merge.merged), saved_text(&host))) {
        TRY(write_config(review->guards, &lock, guard->path, buf_span(&merge.merged), err));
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
        changes_hold_text(review->copy, guard->path, buf_span(&merge.proposed), err));
    AUTO_BUF struct buf keys = {0};
    add_keys(&keys, &merge.held_keys);
    review_report(review, guard->path, buf_text(&keys));
    announce_reasons(review, &merge);
    return true;
}
