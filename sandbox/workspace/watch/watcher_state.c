#include "sandbox/workspace/watch/watcher_state.h"

#include <stdio.h>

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

void watcher_note_links(const struct watcher *watcher, const struct watched_dir *directory,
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
