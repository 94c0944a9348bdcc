#include "broker/authz/inflight.h"

#include "common/timer.h"

struct inflight_table {
    struct inflight_table_options options;
    struct table by_id, by_session;
    TAILQ_HEAD(, inflight) recorded;
    size_t size;
};

/* One session's open requests. It exists while there are any. */
struct session_inflights {
    LIST_HEAD(, inflight) list;
    size_t size;
};

struct inflight_table *inflight_table_new(const struct inflight_table_options *options)
{
    struct inflight_table *table = NEW(struct inflight_table);
    table->options = *options;
    TAILQ_INIT(&table->recorded);
    return table;
}

void inflight_table_free(struct inflight_table *table)
{
    table_free(&table->by_id, NULL);
    table_free(&table->by_session, NULL);
    mem_free(table);
}

size_t inflight_count(const struct inflight_table *table)
{
    return table->by_id.count;
}

struct inflight *inflight_find(const struct inflight_table *table, uint64_t id)
{
    return table_get(&table->by_id, TABLE_KEY(id));
}

struct inflight *inflight_next(const struct inflight_table *table, struct table_cursor *cursor)
{
    return table_next(&table->by_id, cursor);
}

struct inflight *inflight_first_of(const struct inflight_table *table,
                                   const struct session *session)
{
    struct session_inflights *siblings = table_get(&table->by_session, TABLE_KEY(session->number));
    return siblings ? LIST_FIRST(&siblings->list) : NULL;
}

struct inflight *inflight_first_recorded(const struct inflight_table *table)
{
    return TAILQ_FIRST(&table->recorded);
}

static struct span copy_span(char **room, struct span text)
{
    struct span copy = span_make(*room, text.len);
    if (text.len)
        *room = mempcpy(*room, text.ptr, text.len);
    return copy;
}

static size_t slot_text_size(const struct auth_slot *slot)
{
    return slot->name.len + slot->token.len + slot->companion.len;
}

static void copy_slot_text(char **room, struct auth_slot *slot)
{
    slot->name = copy_span(room, slot->name);
    slot->token = copy_span(room, slot->token);
    slot->companion = copy_span(room, slot->companion);
}

static size_t size_for(const struct access_request *request)
{
    size_t size = sizeof(struct inflight) + request->target.method.len + request->target.path.len;
    for (size_t i = 0; i < request->override_count; i++)
        size += sizeof(struct span) + request->overrides[i].len;
    for (size_t i = 0; i < request->use_count; i++)
        size += slot_text_size(&request->uses[i].slot);
    return size;
}

static void copy_request(struct inflight *inflight, const struct access_request *request)
{
    char *room = (char *)(inflight->copies + request->override_count);
    struct access_request *copy = &inflight->request;

    *copy = *request;
    copy->target.method = copy_span(&room, request->target.method);
    copy->target.path = copy_span(&room, request->target.path);
    for (size_t i = 0; i < request->override_count; i++)
        inflight->copies[i] = copy_span(&room, request->overrides[i]);
    copy->overrides = inflight->copies;
    copy->slots = NULL;
    copy->slot_count = 0;
    for (size_t i = 0; i < copy->use_count; i++) {
        copy_slot_text(&room, &copy->uses[i].slot);
        if (copy->uses[i].token)
            token_ref(copy->uses[i].token);
    }
}

static void add_size(struct inflight *inflight, size_t size)
{
    inflight->size += size;
    inflight->siblings->size += size;
    inflight->table->size += size;
}

struct inflight *inflight_open(struct inflight_table *table, uint64_t id,
                               const struct access_request *request, struct decision *decision)
{
    struct span session_key = TABLE_KEY(request->session->number);
    struct session_inflights *siblings = table_get(&table->by_session, session_key);
    size_t size = size_for(request);

    if (siblings && siblings->size + size > table->options.session_size_max)
        decision_refuse(decision, REFUSAL_RATE_LIMITED,
                        "this session has too many requests open; let some finish");
    else if (table->size + size > table->options.size_max)
        decision_refuse(decision, REFUSAL_UNAVAILABLE,
                        "Postern has too many requests open; try again later");
    if (decision->refusal)
        return NULL;
    if (!siblings) {
        siblings = NEW(struct session_inflights);
        table_put(&table->by_session, session_key, siblings);
    }

    struct inflight *inflight = mem_alloc(size);
    inflight->id = id;
    inflight->table = table;
    inflight->siblings = siblings;
    copy_request(inflight, request);
    add_size(inflight, size);
    table_put(&table->by_id, TABLE_KEY(id), inflight);
    LIST_INSERT_HEAD(&siblings->list, inflight, in_session);
    return inflight;
}

void inflight_keep_slots(struct inflight *inflight, const struct auth_slot *slots, size_t count)
{
    size_t size = count * sizeof *slots;
    for (size_t i = 0; i < count; i++)
        size += slot_text_size(&slots[i]);

    struct auth_slot *copies = mem_alloc(size);
    char *room = (char *)(copies + count);
    for (size_t i = 0; i < count; i++) {
        copies[i] = slots[i];
        copy_slot_text(&room, &copies[i]);
    }
    inflight->request.slots = copies;
    inflight->request.slot_count = count;
    add_size(inflight, size);
}

static void on_wake(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    struct inflight *inflight = context;
    inflight->table->options.on_wake(inflight->table->options.context, inflight);
}

struct event *inflight_wake_event(struct inflight *inflight)
{
    if (!inflight->wake)
        inflight->wake = mem_check(evtimer_new(inflight->table->options.loop, on_wake, inflight));
    return inflight->wake;
}

static void leave_session(struct inflight *inflight)
{
    struct access_request *request = &inflight->request;
    struct session_inflights *siblings = TAKE(inflight->siblings);

    while (request->use_count) {
        struct token *token = request->uses[--request->use_count].token;
        if (token)
            token_unref(token);
    }
    LIST_REMOVE(inflight, in_session);
    siblings->size -= inflight->size;
    if (LIST_EMPTY(&siblings->list))
        mem_free(table_remove(&inflight->table->by_session, TABLE_KEY(request->session->number)));
    request->session = NULL;
    request->quota = NULL;
}

void inflight_set_state(struct inflight *inflight, enum inflight_state state)
{
    timer_free(TAKE(inflight->wake));
    if (inflight->state == INFLIGHT_RECORDED)
        TAILQ_REMOVE(&inflight->table->recorded, inflight, in_queue);
    if (state == INFLIGHT_RECORDED)
        TAILQ_INSERT_TAIL(&inflight->table->recorded, inflight, in_queue);
    if (state == INFLIGHT_ABORTED && inflight->siblings)
        leave_session(inflight);
    inflight->state = state;
}

void inflight_close(struct inflight *inflight)
{
    inflight_set_state(inflight, INFLIGHT_ABORTED);
    for (size_t i = 0; i < inflight->leased_count; i++)
        cached_secret_release(inflight->leased[i].secret, inflight->leased[i].version);
    table_remove(&inflight->table->by_id, TABLE_KEY(inflight->id));
    inflight->table->size -= inflight->size;
    mem_free((void *)inflight->request.slots);
    mem_free(inflight);
}
