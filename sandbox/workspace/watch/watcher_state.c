#include "sandbox/workspace/watch/watcher_state.h"

#include <stdio.h>

#include "sandbox/files/file_names.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/guard/guard_copy.h"
#include "sandbox/workspace/watch/watcher_change.h"

struct span watcher_key_span(const struct watched_name *key)
{
    return span_make(key, sizeof key->wd + strlen(key->name));
}

void watcher_set_key(struct watched_name *key, int wd, const char *name)
{
    key->wd = wd;
    snprintf(key->name, sizeof key->name, "%s", name);
}

struct watched_file *watcher_find_entry(const struct watcher *watcher, int wd, const char *name)
{
    struct watched_name key;
    watcher_set_key(&key, wd, name);
    return table_get(&watcher->entries, watcher_key_span(&key));
}

struct watched_file *watcher_get_entry(struct watcher *watcher, int wd, const char *name)
{
    struct watched_file *entry = watcher_find_entry(watcher, wd, name);
    if (!entry) {
        entry = NEW(struct watched_file);
        watcher_set_key(&entry->key, wd, name);
        table_put(&watcher->entries, watcher_key_span(&entry->key), entry);
    }
    return entry;
}

void watcher_free_entry(void *value)
{
    struct watched_file *entry = value;
    mem_free(entry->path);
    mem_free(entry);
}

void watcher_drop_if_idle(struct watcher *watcher, struct watched_file *entry)
{
    if (entry && !entry->is_pending && !entry->is_agents && !entry->writers && !entry->expects &&
        !entry->is_tainted && !entry->needs_lease && !entry->is_removed && !entry->is_modified)
        watcher_free_entry(table_remove(&watcher->entries, watcher_key_span(&entry->key)));
}

void watcher_make_pending(struct watcher *watcher, const struct watched_dir *directory,
                          struct watched_file *entry, unsigned reasons)
{
    /* P7: a guarded file counts as the user's only if the agent cannot have written it. */
    entry->is_tainted |= (reasons & WATCHER_GUARDED) && !(reasons & WATCHER_MOUNTED) &&
                         plan_lets_write(watcher->plan, directory->path) &&
                         (watcher->activity.is_uncertain || entry->may_have_writers);
    entry->history.is_suspect |= watcher->activity.is_uncertain;
    if (entry->is_tainted)
        reasons &= ~(unsigned)WATCHER_GUARDED;
    if (!reasons)
        return;
    if (!watcher->pending_count)
        watcher->pending_since = watcher->activity.applied;
    if (!entry->is_pending) {
        *APPEND(watcher->pending, watcher->pending_count) = entry;
        entry->path = path_join(directory->path, entry->key.name);
    }
    entry->reasons |= reasons;
    entry->is_pending = entry->is_followed = true;
}

struct file_history watcher_new_history(const struct watcher *watcher, bool has_content,
                                        bool was_read)
{
    return (struct file_history){has_content, was_read,
                                 .is_suspect = watcher->activity.is_uncertain,
                                 .links = watcher->activity.links - watcher->activity.may_link,
                                 .since = watcher->activity.applied};
}

void watcher_record_links(const struct watcher *watcher, const struct watched_dir *directory,
                          struct watched_file *entry)
{
    if (directory && entry && entry->is_followed &&
        writes_has(watcher->activity.writes, WRITES_LINKED, directory->key, entry->key.name,
                   entry->history.since))
        entry->history.was_read = entry->history.is_suspect = true;
}

bool watcher_was_read(const struct watcher *watcher, const struct file_history *history)
{
    return history->has_content && (history->was_read || history->is_open_unused ||
                                    history->links != watcher->activity.links);
}

void watcher_ask_for_lease(struct watcher *watcher, struct watched_file *entry)
{
    if (!entry->needs_lease)
        *APPEND(watcher->opened, watcher->opened_count) = entry;
    entry->needs_lease = true;
}

/* Why a path is watched, and the links that have hidden names. */

static bool is_within_listed(const struct watcher *watcher, const char *path)
{
    struct table_cursor cursor = {0};
    for (const char *listed; (listed = table_next(&watcher->listed, &cursor));) {
        if (path_is_within(path, listed))
            return true;
    }
    return false;
}

bool watcher_is_shared(const struct watcher *watcher, const char *path)
{
    const struct guard *guard = guard_record_find(watcher->plan->guards, path);
    return guard && guard->kind == GUARD_SHARED;
}

static bool leads_to(const struct watched_link *link, const char *path)
{
    AUTO_FREE char *target = tree_link_target(link->path);
    return target && strcmp(target, path) == 0;
}

const struct watched_link *watcher_find_link(const struct watcher *watcher, const char *target)
{
    const struct watched_link *found = NULL;
    for (const struct watched_link *each = table_get(&watcher->links, span_of(target));
         each && (!found || found->is_agents); each = each->next) {
        if (leads_to(each, target))
            found = each;
    }
    return found;
}

void watcher_free_links(void *value)
{
    for (struct watched_link *link = value, *next; link; link = next) {
        next = link->next;
        mem_free(link->path);
        mem_free(link->target);
        mem_free(link);
    }
}

void watcher_record_link(struct watcher *watcher, const char *path, bool is_agents)
{
    AUTO_FREE char *target = tree_link_target(path);
    if (!target)
        return;
    struct watched_link *link = NEW(struct watched_link);
    *link = (struct watched_link){
        .path = mem_strdup(path), .target = mem_strdup(target), .is_agents = is_agents};
    for (struct watched_link *old = table_put(&watcher->links, span_of(target), link), *next; old;
         old = next) {
        next = TAKE(old->next);
        const bool is_same = strcmp(old->path, path) == 0;
        /* P7: if the agent creates the user's link again, the link stays the user's. */
        link->is_agents &= !is_same || old->is_agents;
        if (is_same || (old->is_agents && !leads_to(old, target))) {
            watcher_free_links(old);
        } else {
            old->next = link->next;
            link->next = old;
        }
    }
    if (watcher->activity.writes)
        writes_mark_target(watcher->activity.writes, basename(target));
}

static bool is_noted(const struct watcher *watcher, const char *path, const char *target)
{
    for (const struct watched_link *each = table_get(&watcher->links, span_of(target)); each;
         each = each->next) {
        if (!each->is_outdated && strcmp(each->path, path) == 0)
            return true;
    }
    return false;
}

static void make_link_pending(struct watcher *watcher, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    struct table_cursor cursor = {0};
    for (const struct watched_dir *each; (each = table_next(&watcher->directories, &cursor));) {
        if (strcmp(each->path, parent) != 0)
            continue;
        struct watched_file *entry = watcher_get_entry(watcher, each->wd, basename(path));
        if (!entry->is_pending)
            entry->history = watcher_new_history(watcher, false, false);
        watcher_make_pending(watcher, each, entry,
                             watcher_find_reasons(watcher, each, basename(path), false) &
                                 (WATCHER_HIDDEN | WATCHER_COPIED));
    }
}

void watcher_resolve_links(struct watcher *watcher)
{
    AUTO_STRLIST struct strlist users = {0};
    AUTO_STRLIST struct strlist agents = {0};
    struct table_cursor cursor = {0};

    for (struct watched_link *link; (link = table_next(&watcher->links, &cursor));) {
        for (; link; link = link->next) {
            AUTO_FREE char *target = link->is_outdated ? NULL : tree_link_target(link->path);
            if (!target || strcmp(target, link->target) == 0)
                continue;
            link->is_outdated = true;
            if (!is_noted(watcher, link->path, target))
                strlist_take(link->is_agents ? &agents : &users, mem_strdup(link->path));
        }
    }
    for (size_t i = 0; i < agents.count; i++)
        watcher_record_link(watcher, agents.items[i], true);
    for (size_t i = 0; i < users.count; i++) {
        watcher_record_link(watcher, users.items[i], false);
        make_link_pending(watcher, users.items[i]);
    }
}

void watcher_mark_targets(struct watcher *watcher)
{
    struct table_cursor cursor = {0};
    for (const struct watched_link *link; (link = table_next(&watcher->links, &cursor));) {
        AUTO_FREE char *target = tree_link_target(link->path);
        if (target)
            writes_mark_target(watcher->activity.writes, basename(target));
    }
}

static bool ties_worktree(const char *directory, const char *name)
{
    REQUIRE(strcmp(name, "gitdir") == 0 || strcmp(name, "commondir") == 0);
    AUTO_FREE char *parent = path_parent(directory);
    return strcmp(basename(parent), "worktrees") == 0;
}

unsigned watcher_find_reasons(const struct watcher *watcher, const struct watched_dir *directory,
                              const char *name, bool is_directory)
{
    const struct plan *plan = watcher->plan;
    AUTO_FREE char *path = path_join(directory->path, name);
    const struct mount *mount = plan_mount_over(plan, path);
    const char *relative = path + directory->root_length + (directory->root_length > 1);
    unsigned reasons = table_get(&watcher->listed, span_of(path)) ? WATCHER_HIDDEN : 0;

    const bool is_copied = !plan_shows(plan, directory->path);
    if (is_copied && (!guard_copy_covers(plan->guards, path) || is_within_listed(watcher, path)))
        return 0;
    if (table_get(&watcher->configs, span_of(path)))
        reasons |= WATCHER_CONFIG;
    if (directory->is_outside_roots)
        return reasons;
    if (!is_directory && names_kind_in(directory->path, name) != NAME_ORDINARY)
        reasons |= WATCHER_HIDDEN;
    if (is_copied)
        return reasons | WATCHER_COPIED;
    if (!is_directory && !(reasons & WATCHER_HIDDEN) && watcher_find_link(watcher, path))
        reasons |= WATCHER_HIDDEN | WATCHER_TARGET;
    if (ties_worktree(directory->path, name))
        reasons |= WATCHER_WORKTREE;
    if (mount && strcmp(mount->path, path) == 0)
        reasons |= WATCHER_MOUNTED;
    if (watcher_is_shared(watcher, path) || (names_guarded_length(relative) == strlen(relative) &&
                                             !(is_directory && strcmp(name, ".git") == 0)))
        reasons |= WATCHER_GUARDED;
    if ((reasons & WATCHER_GUARDED) && span_starts_with(span_of(name), SPAN("config")))
        reasons |= WATCHER_CONFIG;
    return reasons;
}
