#include "sandbox/workspace/guard/guard_config.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/tracked.h"
#include "sandbox/plan/expose.h"
#include "sandbox/view/git_settings.h"

#define GIT_LOCK_TRIES 100
#define GIT_LOCK_RETRY_MS 10

/* P1: an index entry alone proves nothing: an agent can add the file, or forge a conflict. */
static bool is_in_git(const struct plan *plan, const char *path)
{
    AUTO(tracked_free) struct tracked file = {path};
    tracked_look_up(&file, 1, plan);
    return file.is_tracked && file.is_unchanged && !file.is_unmerged;
}

/* Returns whether the file has credentials that the agent must not see. */
static bool mask_config(const struct guard_record *guards, struct plan *plan, const char *real)
{
    const struct guard *guard = guard_record_over(guards, real);
    bool is_in_plain_copy = guard && guard->kind == GUARD_PRIVATE && !guard->is_config &&
                            plan_mount_over(plan, real)->kind == MOUNT_WRITE;
    AUTO_SAVED_TREE struct saved_tree file = {0};
    AUTO_BUF struct buf clean = {0};
    struct error ignored;

    if ((guard && guard->kind == GUARD_LIVE) || !(is_in_plain_copy || plan_shows(plan, real)))
        return guard && guard->kind == GUARD_PRIVATE && guard->is_config &&
               !span_equal(saved_tree_text(&guard->host), saved_tree_text(&guard->given));
    bool is_read = saved_tree_read(&file, real, "", &ignored);
    git_config_sanitize_or_drop(saved_tree_text(&file), &clean);
    /* P8: if git holds the file's content, it would take the mask for an edit. */
    REQUIRE((!is_read || !span_equal(buf_span(&clean), saved_tree_text(&file))) &&
            !is_in_git(plan, real));
    plan_mount_late(plan, MOUNT_TEXT, real, buf_text(&clean));
    return true;
}

static void add_regular_file(struct strlist *files, const char *path)
{
    AUTO_FREE char *real = path ? realpath(path, NULL) : NULL;
    struct stat status;
    if (real && stat(real, &status) == 0 && S_ISREG(status.st_mode) && !strlist_has(files, real))
        strlist_take(files, TAKE(real));
}

/* The repository's config files and those that they include, as real paths. */
static void list_configs(const char *repository, const char *home, struct strlist *files)
{
    AUTO_FREE char *config = path_join(repository, "config");
    AUTO_FREE char *own = path_join(repository, "config.worktree");

    add_regular_file(files, config);
    add_regular_file(files, own);
    for (size_t next = 0; next < MIN(files->count, (size_t)GIT_INCLUDES_MAX); next++) {
        AUTO_GIT_CONFIG struct git_config settings = {0};
        AUTO_FREE char *directory = path_parent(files->items[next]);
        struct error ignored;
        (void)!git_config_read(&settings, files->items[next], &ignored);
        for (size_t j = 0; j < settings.count; j++) {
            const struct git_setting *setting = &settings.items[j];
            if (!git_key_is_include(setting->key) || !setting->value)
                continue;
            AUTO_FREE char *included = git_expand_path(setting->value, directory, home);
            add_regular_file(files, included);
        }
    }
}

void guards_find_configs(const struct plan *plan, const struct strlist *repositories,
                         struct strlist *found)
{
    for (size_t i = 0; i < repositories->count; i++) {
        AUTO_STRLIST struct strlist files = {0};
        list_configs(repositories->items[i], plan->home, &files);
        strlist_add_all(found, (const char *const *)files.items);
    }
}

void guards_mask_configs(const struct guard_record *guards, struct plan *plan,
                         const struct strlist *repositories)
{
    for (size_t i = 0; i < repositories->count; i++) {
        AUTO_STRLIST struct strlist files = {0};
        bool has_secret_outside = false;

        list_configs(repositories->items[i], plan->home, &files);
        for (size_t j = 0; j < files.count; j++)
            has_secret_outside |= mask_config(guards, plan, files.items[j]) &&
                                  !path_is_within(files.items[j], repositories->items[i]);
        /* P1: the next run finds that file only by the includes, which a rename would break. */
        for (size_t j = 0; has_secret_outside && j < files.count; j++)
            expose_pin_above(plan, files.items[j]);
    }
}

struct config_lock guard_config_lock(const char *path)
{
    const char *entry;
    struct config_lock lock = {tree_open_parent(AT_FDCWD, path, &entry)};
    AUTO_FREE char *name = mem_format("%s.lock", entry);

    tree_make_writable(lock.parent);
    for (int tries = 0; tries < GIT_LOCK_TRIES; tries++) {
        if (mknodat(lock.parent, name, S_IFREG | 0600, 0) == 0)
            lock.name = TAKE(name);
        if (lock.name || errno != EEXIST)
            break;
        poll(NULL, 0, GIT_LOCK_RETRY_MS);
    }
    return lock;
}

void guard_config_unlock(struct config_lock *lock)
{
    if (lock->name)
        unlinkat(lock->parent, lock->name, 0);
    mem_free(lock->name);
    file_close(&lock->parent);
}

/* If other runs exist, it writes in place: replacing the file would drop their mounts on it. */
bool guard_config_write(const struct guard_record *guards, const struct config_lock *lock,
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

/* Whether this is the core.worktree that every submodule has, and names a harmless tree. */
static bool names_tree_in_roots(const struct guard_record *guards, const char *path,
                                const struct git_setting *setting)
{
    REQUIRE(strcmp(setting->key, "core.worktree") == 0 && setting->value &&
            strstr(path, "/modules/"));
    AUTO_FREE char *directory = path_parent(path);
    AUTO_FREE char *tree = path_join(directory, setting->value);
    AUTO_FREE char *real = realpath(tree, NULL);
    return real && path_is_within_any(real, &guards->roots) && !names_is_guarded(basename(real));
}

bool guard_config_remove_programs(const struct guard_record *guards, struct guard *guard,
                                  struct error *err)
{
    AUTO_GIT_CONFIG struct git_config before = {0};
    AUTO_GIT_CONFIG struct git_config now = {0};
    AUTO_GIT_CONFIG struct git_config kept = {0};
    AUTO_GIT_CONFIG struct git_config taken = {0};
    AUTO_SAVED_TREE struct saved_tree file = {0};
    AUTO_BUF struct buf text = {0};
    struct error ignored;

    /* Take the lock only if there is a change to make, because the user's git would fail on it. */
    if (!saved_tree_read_regular(guard->path, &file) ||
        !git_config_adds_program(saved_tree_text(&guard->host), saved_tree_text(&file), NULL))
        return true;
    AUTO(guard_config_unlock) struct config_lock lock = guard_config_lock(guard->path);
    TRY(saved_tree_read(&file, guard->path, "", err));
    /* If either file is broken, the settings before the error count, as they do for git. */
    (void)!git_config_parse(&before, saved_tree_text(&guard->host), &ignored);
    (void)!git_config_parse(&now, saved_tree_text(&file), &ignored);
    for (size_t i = 0; i < now.count; i++) {
        const struct git_setting *setting = &now.items[i];
        bool is_new_program = git_key_runs_program(setting->key, setting->value ?: "true") &&
                              !git_config_has(&before, setting) &&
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
    /* P8: save the record first, so that a crash cannot lose a setting that is the user's. */
    return guard_record_save(guards, err) &&
           guard_config_write(guards, &lock, guard->path, buf_span(&text), err);
}
