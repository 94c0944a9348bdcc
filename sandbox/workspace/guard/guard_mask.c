/* Finds git's config files, and masks the credentials in those that have no private copy (P1). */
#include "sandbox/workspace/guard/guards_internal.h"

#include <stdlib.h>

#include "sandbox/git/git_config.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/plan/expose.h"
#include "sandbox/view/git_settings.h"
#include "sandbox/workspace/hidden/tracked.h"

/* P1: an entry alone proves nothing, since an agent can add the masked file or forge a conflict. */
static bool is_in_git(const struct plan *plan, const char *path)
{
    AUTO(tracked_free) struct tracked file = {path};
    tracked_look_up(&file, 1, plan);
    return file.is_tracked && file.is_unchanged && !file.is_unmerged;
}

/* Gives whether the file has credentials that the agent must not see. */
static bool mask_config(const struct guard_record *guards, struct plan *plan, const char *real)
{
    const struct guard *guard = guards ? guard_record_over(guards, real) : NULL;
    bool is_in_plain_copy = guard && guard->kind == GUARD_PRIVATE && !guard->is_config &&
                            plan_mount_over(plan, real)->kind == MOUNT_WRITE;
    AUTO_SAVED struct saved file = {0};
    AUTO_BUF struct buf clean = {0};
    struct error ignored;

    if ((guard && guard->kind == GUARD_LIVE) || !(is_in_plain_copy || plan_shows(plan, real)))
        return guard && guard->kind == GUARD_PRIVATE && guard->is_config &&
               !span_equal(saved_text(&guard->host), saved_text(&guard->given));
    bool is_read = saved_read(&file, real, "", &ignored);
    guard_sanitize(saved_text(&file), &clean);
    /* Git would take the mask on a file that it holds for an edit (P8). */
    REQUIRE((!is_read || !span_equal(buf_span(&clean), saved_text(&file))) &&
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
        /* P1: the next run knows that file only by the includes, which a rename would break. */
        for (size_t j = 0; has_secret_outside && j < files.count; j++)
            expose_pin_above(plan, files.items[j]);
    }
}
