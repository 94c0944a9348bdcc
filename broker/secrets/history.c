#include "broker/secrets/history.h"

/* At the steady rate, half of the room fills in HISTORY_AGE_MIN. A quarter may fill at once. */
#define FILL_TIME (2 * HISTORY_AGE_MIN)
#define BURST_TIME (FILL_TIME / 4)
/* A value whose hosts take more than this to list is scrubbed on every host. */
#define HOSTS_SIZE_MAX MIB

static void announce(const struct secret_history *history, const struct history_item *item)
{
    if (item->scrub_id)
        history->scrub->add(history->scrub->context, item->scrub_id, item->value,
                            span_of(item->hosts));
}

static void unscrub(const struct secret_history *history, struct history_item *item)
{
    if (item->scrub_id)
        history->scrub->remove(history->scrub->context, item->scrub_id);
    item->scrub_id = 0;
}

static void free_item(struct history_item *item)
{
    secret_unref(item->value);
    mem_free(item->hosts);
}

static size_t size_of(const struct secret *value)
{
    return value ? MAX(secret_length(value), HISTORY_VALUE_SIZE_MIN) : 0;
}

/* P1: an upstream may still echo a value that is leased, recent or a valid token. */
static bool may_drop(const struct history_item *item, int64_t now)
{
    return !item->leases && now - item->replaced_at >= HISTORY_AGE_MIN && now >= item->valid_until;
}

static bool make_room(struct secret_history *history, const struct secret *value, int64_t now,
                      struct error *err)
{
    const struct history_item *current = &history->current;
    if (current->scrub_id && history->rate_clock - now > BURST_TIME)
        return FAIL(err, "the secret changes too often for every value to be scrubbed, so the "
                         "current one serves a little longer; give its source a longer `cache` or "
                         "lifetime");

    size_t size = size_of(value) + (current->scrub_id ? size_of(current->value) : 0);
    size_t kept = 0;
    for (size_t i = 0; i < history->earlier_count; i++)
        size += size_of(history->earlier[i].value);
    for (size_t i = 0; i < history->earlier_count; i++) {
        struct history_item *item = &history->earlier[i];
        if (size > HISTORY_SIZE_MAX && may_drop(item, now)) {
            size -= size_of(item->value);
            unscrub(history, item);
            free_item(item);
        } else {
            history->earlier[kept++] = *item;
        }
    }
    history->earlier_count = kept;
    return size <= HISTORY_SIZE_MAX || !kept ||
           FAIL(err, "the secret's new value is not taken, since too many earlier ones must still "
                     "be scrubbed; end the sessions that have used it");
}

void secret_history_retire(struct secret_history *history, int64_t now)
{
    struct history_item *current = &history->current;

    current->replaced_at = now;
    if (current->hosts) {
        /* A leaky bucket: each value moves `rate_clock` ahead in proportion to its size. */
        *APPEND(history->earlier, history->earlier_count) = *current;
        history->rate_clock = MAX(history->rate_clock, now) + FILL_TIME *
                                                                  (int64_t)size_of(current->value) /
                                                                  (int64_t)HISTORY_SIZE_MAX;
    } else {
        free_item(current);
    }
    *current = (struct history_item){.version = current->version + 1};
}

bool secret_history_add(struct secret_history *history, struct secret *value, int64_t valid_until,
                        int64_t now, struct error *err)
{
    struct history_item *current = &history->current;

    if (!secret_equal(value, current->value)) {
        TRY(!value || make_room(history, value, now, err));
        secret_history_retire(history, now);
        current->value = secret_ref(value);
    }
    current->valid_until = valid_until;
    return true;
}

bool secret_history_has_spare_room(const struct secret_history *history, int64_t now)
{
    size_t size = size_of(history->current.value);
    for (size_t i = 0; i < history->earlier_count; i++)
        size += may_drop(&history->earlier[i], now) ? 0 : size_of(history->earlier[i].value);
    return size <= HISTORY_SIZE_MAX / 4;
}

void secret_history_release(struct secret_history *history, uint64_t version)
{
    struct history_item *item = &history->current;
    for (size_t i = history->earlier_count; i && item->version > version;)
        item = &history->earlier[--i];
    if (item->version == version && item->leases)
        item->leases--;
}

void secret_history_scrub(struct secret_history *history, const char *hosts)
{
    struct history_item *current = &history->current;

    for (size_t i = 0; i < history->earlier_count; i++) {
        struct history_item *item = &history->earlier[i];
        if (!item->scrub_id) {
            item->scrub_id = ++history->scrub->last_id;
            announce(history, item);
        }
    }
    /* Each host has a space on both sides, so only whole hosts match. */
    bool is_listed = current->hosts && strstr(current->hosts, hosts);
    if (!current->value || (is_listed && current->scrub_id))
        return;
    if (!is_listed) {
        AUTO_FREE char *both = mem_format("%s%s", hosts, current->hosts ?: "");
        mem_free(current->hosts);
        current->hosts = mem_strdup(strlen(both) > HOSTS_SIZE_MAX ? " * " : both);
    }
    current->scrub_id = current->scrub_id ?: ++history->scrub->last_id;
    announce(history, current);
}

void secret_history_unscrub(struct secret_history *history, int64_t now)
{
    size_t kept = 0;

    unscrub(history, &history->current);
    if (now >= history->current.valid_until)
        mem_free(TAKE(history->current.hosts));
    for (size_t i = 0; i < history->earlier_count; i++) {
        struct history_item *item = &history->earlier[i];
        unscrub(history, item);
        if (now < item->valid_until)
            history->earlier[kept++] = *item;
        else
            free_item(item);
    }
    history->earlier_count = kept;
    history->rate_clock = 0;
}

void secret_history_announce(const struct secret_history *history)
{
    announce(history, &history->current);
    for (size_t i = 0; i < history->earlier_count; i++)
        announce(history, &history->earlier[i]);
}

void secret_history_free(struct secret_history *history)
{
    free_item(&history->current);
    for (size_t i = 0; i < history->earlier_count; i++)
        free_item(&history->earlier[i]);
    mem_free(history->earlier);
}
