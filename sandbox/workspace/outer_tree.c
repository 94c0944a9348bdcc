#include "sandbox/workspace/outer_tree.h"

#include <stdlib.h>

#include "common/log.h"
#include "sandbox/plan/expose.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "sandbox/workspace/hidden/skip_worktree.h"
#include "sandbox/workspace/review/guard_review.h"

static bool is_partly_writable(const struct plan *plan, const struct repository *repository)
{
    const struct mount *top = repository->top ? plan_mount_over(plan, repository->top) : NULL;
    return top && top->kind == MOUNT_READ && strcmp(top->path, repository->top) == 0 &&
           plan_lets_write(plan, plan->directory);
}

/* P8: git locks the index before it changes a file, so a read-only index makes it fail whole. */
static void make_read_only(struct plan *plan, const struct repository *repository,
                           const struct error *why)
{
    /* Drop the advice at the end of the error, which is meant for --workspace copy. */
    const char *advice = strrchr(why->text, ';') ?: strchr(why->text, '\0');

    plan_mount(plan, MOUNT_READ, repository->top, repository->top);
    if (!path_is_within(plan->directory, repository->git_dir))
        expose_protect(plan, repository->git_dir);
    log_line("warning: git cannot commit or switch branches in this run, because the rest of the "
             "repository can only be shown read-only (%.*s); to let it, give %s to --write",
             (int)(advice - why->text), why->text, repository->top);
}

/*
 * The overlay already keeps the host's files unchanged, so a `read` path in the tree needs no
 * mount. With one, a checkout would half succeed (P8). `protect` paths do keep their mounts.
 */
static void absorb_read_paths(struct plan *plan, const struct repository *repository,
                              const struct strlist *read)
{
    AUTO_STRLIST struct strlist real = {0};
    for (size_t i = 0; i < read->count; i++)
        strlist_take(&real, realpath(read->items[i], NULL) ?: mem_strdup(read->items[i]));
    /* The mounts are sorted, so an outer mount is removed before the mounts inside it. */
    for (size_t i = 0; i < plan->mount_count;) {
        AUTO_FREE char *path = mem_strdup(plan->mounts[i].path);
        AUTO_FREE char *parent = path_parent(path);
        if (plan->mounts[i].kind == MOUNT_READ && strlist_has(&real, path) &&
            overlay_holds(plan, parent) && !path_is_within(path, repository->common_dir))
            plan_unmount(plan, path);
        else
            i++;
    }
}

/* Whether the copy has an unapplied change to an ordinary file, or any that an overlay wrote. */
static bool has_pending(const struct changes *changes)
{
    bool has_held = held_changes_exist(changes->copy);
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        if (change_must_be_kept(change) && !(has_held && change->is_guarded))
            return true;
    }
    return false;
}

/* The reason why this run cannot resume the changes, for mem_free; or NULL. */
static char *find_obstacle(const struct changes *changes, const struct guard_record *guards,
                           const struct hidden *hidden)
{
    const struct copy *copy = changes->copy;
    struct error why;

    if (!overlay_check_shown(copy, hidden, &why))
        return mem_strdup(why.text);
    /* P8: this run's review would overwrite the held version of such a file with its own. */
    if (held_changes_exist(copy))
        return mem_strdup("it also has guarded changes");
    if (copy->layers.count > copy->own_layer + 1)
        return mem_strdup("it has a snapshot or a fork");
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        if (!change_must_be_kept(change) ||
            !(change->is_conflict || path_is_within_any(change->path, &guards->roots)))
            continue;
        AUTO_FREE char *path = path_relative(guards->workspace, change->path);
        return mem_format(change->is_conflict ? "you have changed %s too"
                                              : "this run writes to your own %s",
                          path);
    }
    return NULL;
}

/*
 * P8: the index already reflects an earlier run's changes to the outer tree, so git behaves as in
 * one run only on top of those changes. Returns the name of their copy, or NULL.
 */
static char *find_pending(const struct guard_record *guards, const struct hidden *hidden,
                          const char *top)
{
    const struct changes_options options = {.takes_guarded = true};
    AUTO_STRLIST struct strlist names = {0};
    AUTO_FREE char *obstacle = NULL;
    const char *latest = NULL;
    int64_t used = 0;
    struct error ignored;

    (void)!copy_list(guards->state, &names, &ignored);
    for (size_t i = 0; i < names.count; i++) {
        AUTO_COPY struct copy *peeked =
            copy_open(guards->state, names.items[i], COPY_PEEK, &ignored);
        if (!peeked || peeked->kind != COPY_HELD || strcmp(peeked->roots.items[0], top) != 0 ||
            strcmp(peeked->workspace, top) == 0 || peeked->used < used || journal_count(peeked))
            continue;
        AUTO_COPY struct copy *copy = copy_open(guards->state, names.items[i], COPY_READ, &ignored);
        AUTO_CHANGES struct changes changes = {0};
        if (!copy || !changes_compare(&changes, copy, &options, &ignored) || !has_pending(&changes))
            continue;
        latest = names.items[i];
        used = copy->used;
        mem_free(obstacle);
        obstacle = find_obstacle(&changes, guards, hidden);
    }
    if (latest && obstacle)
        log_line("the agent does not see the changes in %s, because %s; apply or discard it first",
                 latest, obstacle);
    return latest && !obstacle ? mem_strdup(latest) : NULL;
}

static bool resume(struct copy **copy, struct plan *plan, const struct hidden *hidden,
                   const char *top)
{
    AUTO_FREE char *name = find_pending(plan->guards, hidden, top);
    struct error why;

    REQUIRE(name);
    if (overlay_try(copy, name, plan, top, plan->guards->state, &why)) {
        mem_free((*copy)->workspace);
        (*copy)->workspace = mem_strdup(plan->directory);
        log_line("the agent sees the unapplied changes in %s, and this run adds to them", name);
        return true;
    }
    log_line("the agent does not see the changes in %s: %s", name, why.text);
    if (*copy)
        outer_tree_cancel(*copy);
    copy_close(TAKE(*copy));
    return false;
}

bool outer_tree_begin(struct copy **copy, struct plan *plan, const struct overlay_inputs *inputs,
                      struct error *err)
{
    const struct repository *repository = inputs->repository;
    struct error why;

    if (!is_partly_writable(plan, repository))
        return true;
    bool is_resumed = resume(copy, plan, inputs->hidden, repository->top);
    if (!is_resumed && !overlay_try(copy, NULL, plan, repository->top, plan->guards->state, &why)) {
        if (*copy)
            outer_changes_discard(*copy);
        copy_close(TAKE(*copy));
        make_read_only(plan, repository, &why);
        return true;
    }
    absorb_read_paths(plan, repository, &inputs->spec->read);
    TRY(outer_changes_register(plan->guards, *copy, err));
    if (is_resumed) {
        TRY(copy_mark_used(*copy, err));
        skip_worktree_release(*copy);
    }
    return overlay_fill(*copy, plan, inputs, err);
}

void outer_tree_cancel(struct copy *copy)
{
    struct error why;
    if (!overlay_end(copy, &why))
        log_line("warning: %s", why.text);
    skip_worktree_for_copy(copy, NULL);
    outer_changes_discard_if_empty(copy);
}
