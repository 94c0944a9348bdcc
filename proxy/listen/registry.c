#include "proxy/listen/registry.h"

#include "common/table.h"
#include "proxy/io/quota.h"

struct session_connections {
    TAILQ_HEAD(, registry_entry) entries; /* oldest first */
    size_t count;
};

static struct table by_session;
static bool is_draining;

void registry_add(struct registry_entry *entry, uint64_t session)
{
    struct session_connections *list = table_get(&by_session, TABLE_KEY(session));
    if (!list) {
        list = NEW(struct session_connections);
        TAILQ_INIT(&list->entries);
        table_put(&by_session, TABLE_KEY(session), list);
    }
    entry->session = session;
    TAILQ_INSERT_TAIL(&list->entries, entry, in_session);
    list->count++;
}

void registry_remove(struct registry_entry *entry)
{
    struct session_connections *list = table_get(&by_session, TABLE_KEY(entry->session));
    registry_count_streams(entry, 0);
    TAILQ_REMOVE(&list->entries, entry, in_session);
    if (--list->count == 0)
        mem_free(table_remove(&by_session, TABLE_KEY(entry->session)));
}

void registry_count_streams(struct registry_entry *entry, size_t count)
{
    size_t extra = MAX(count, 1) - 1;
    if (extra == entry->extra_streams)
        return;
    struct session_connections *list = table_get(&by_session, TABLE_KEY(entry->session));
    list->count = list->count - entry->extra_streams + extra;
    entry->extra_streams = extra;
}

size_t registry_count(uint64_t session)
{
    const struct session_connections *list = table_get(&by_session, TABLE_KEY(session));
    return list ? list->count : 0;
}

bool registry_has_room(uint64_t session)
{
    return registry_count(session) < MIN(current_limit(LIMIT_CONNECTIONS), descriptors_left());
}

/* Returns how many connections it has newly told to close. */
static size_t close_oldest(uint64_t session, size_t most, bool has_ended)
{
    const struct session_connections *list = table_get(&by_session, TABLE_KEY(session));
    size_t count = 0;
    for (struct registry_entry *entry = list ? TAILQ_FIRST(&list->entries) : NULL;
         entry && count < most; entry = TAILQ_NEXT(entry, in_session)) {
        count += !entry->must_close;
        entry->must_close = true;
        entry->session_has_ended |= has_ended;
        task_wake(entry->task);
    }
    return count;
}

void registry_end_session(uint64_t session)
{
    close_oldest(session, SIZE_MAX, true);
}

bool registry_evict_oldest(uint64_t session)
{
    return close_oldest(session, 1, false) > 0;
}

void registry_end_all(void)
{
    struct table_cursor cursor = {0};
    for (const struct session_connections *list; (list = table_next(&by_session, &cursor));)
        registry_end_session(TAILQ_FIRST(&list->entries)->session);
}

void registry_drain(void)
{
    struct table_cursor cursor = {0};
    const struct registry_entry *entry;

    is_draining = true;
    for (const struct session_connections *list; (list = table_next(&by_session, &cursor));) {
        TAILQ_FOREACH (entry, &list->entries, in_session)
            task_wake(entry->task);
    }
}

bool registry_is_draining(void)
{
    return is_draining;
}

bool registry_is_empty(void)
{
    return by_session.count == 0;
}
