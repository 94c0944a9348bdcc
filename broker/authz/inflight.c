#include "broker/authz/inflight.h"

#include "broker/session/session.h"
#include "common/clock.h"
#include "common/encode.h"
#include "common/random.h"

#define COUNTER_DIGITS 12

void ledger_init(struct ledger *ledger)
{
    TAILQ_INIT(&ledger->recorded);
    random_text(ledger->id_prefix, sizeof ledger->id_prefix - 1);
}

void ledger_free(struct ledger *ledger)
{
    table_free(&ledger->by_id, NULL);
}

void ledger_name_request(struct ledger *ledger, char id[REQUEST_ID_SIZE])
{
    uint64_t count = ++ledger->id_count;
    char *next = stpcpy(stpcpy(id, "req_"), ledger->id_prefix);

    for (unsigned digit = COUNTER_DIGITS; digit--;)
        *next++ = hex_digit((unsigned)(count >> 4 * digit));
    *next = '\0';
}

static size_t size_for(const struct request *request, const struct decision *decision)
{
    size_t size = sizeof(struct inflight) + request->target.method.len + request->target.path.len;
    for (size_t i = 0; i < request->override_count; i++)
        size += sizeof(struct span) + request->overrides[i].len;
    for (size_t i = 0; i < decision->use_count; i++)
        size += decision->uses[i].claim.name.len + decision->uses[i].claim.token.len;
    return size;
}

bool ledger_check_room(const struct ledger *ledger, const struct request *request,
                       struct decision *decision)
{
    size_t size = size_for(request, decision);
    if (request->session->passages.size + size > LEDGER_SESSION_SIZE_MAX)
        return decision_refuse(decision, REFUSAL_RATE_LIMITED,
                               "this session has too many requests open; let some finish");
    if (ledger->size + size > LEDGER_SIZE_MAX)
        return decision_refuse(decision, REFUSAL_UNAVAILABLE,
                               "Postern has too many requests open; try again later");
    return true;
}

static struct span copy_span(char **room, struct span text)
{
    struct span copy = span_make(*room, text.len);
    if (text.len)
        *room = mempcpy(*room, text.ptr, text.len);
    return copy;
}

static void copy_request(struct inflight *inflight, const struct request *request,
                         const struct decision *decision)
{
    char *room = (char *)(inflight->copies + request->override_count);
    struct request *copy = &inflight->request;

    *copy = *request;
    copy->target.method = copy_span(&room, request->target.method);
    copy->target.path = copy_span(&room, request->target.path);
    for (size_t i = 0; i < request->override_count; i++)
        inflight->copies[i] = copy_span(&room, request->overrides[i]);
    copy->overrides = inflight->copies;
    copy->slots = NULL;
    copy->slot_count = 0;

    inflight->use_count = decision->use_count;
    for (size_t i = 0; i < decision->use_count; i++) {
        struct use *use = &inflight->uses[i];
        *use = decision->uses[i];
        use->claim.name = copy_span(&room, use->claim.name);
        use->claim.token = copy_span(&room, use->claim.token);
        use->claim.companion = SPAN("");
        if (use->token)
            tokens_hold(use->token);
    }
}

struct inflight *ledger_open(struct ledger *ledger, uint64_t id, const struct request *request,
                             const struct decision *decision)
{
    size_t size = size_for(request, decision);
    struct inflight *inflight = mem_alloc(size);

    inflight->id = id;
    inflight->size = size;
    ledger_name_request(ledger, inflight->request_id);
    copy_request(inflight, request, decision);
    inflight->is_guarded = decision->is_guarded;
    inflight->allows_foreign = decision->allows_foreign;
    if (decision->signing_scope.len)
        inflight->signing_scope = span_dup(decision->signing_scope);

    table_put(&ledger->by_id, TABLE_KEY(id), inflight);
    LIST_INSERT_HEAD(&request->session->passages.list, inflight, in_session);
    request->session->passages.count++;
    request->session->passages.size += size;
    ledger->size += size;
    return inflight;
}

struct inflight *ledger_find(const struct ledger *ledger, uint64_t id)
{
    return table_get(&ledger->by_id, TABLE_KEY(id));
}

void ledger_queue(struct ledger *ledger, struct inflight *inflight)
{
    inflight->state = INFLIGHT_RECORDED;
    TAILQ_INSERT_TAIL(&ledger->recorded, inflight, in_queue);
}

struct inflight *ledger_take_recorded(struct ledger *ledger)
{
    struct inflight *inflight = TAILQ_FIRST(&ledger->recorded);
    if (inflight) {
        TAILQ_REMOVE(&ledger->recorded, inflight, in_queue);
        inflight->state = INFLIGHT_LEASED;
    }
    return inflight;
}

static void leave_session(struct inflight *inflight)
{
    for (size_t i = 0; i < inflight->use_count; i++)
        cached_secret_release(inflight->uses[i].holding, inflight->uses[i].version);
    while (inflight->use_count) {
        struct token *token = inflight->uses[--inflight->use_count].token;
        if (token)
            tokens_release(token);
    }
    LIST_REMOVE(inflight, in_session);
    inflight->request.session->passages.count--;
    TAKE(inflight->request.session)->passages.size -= inflight->size;
}

void ledger_abort(struct inflight *inflight, enum refusal why)
{
    leave_session(inflight);
    inflight->state = INFLIGHT_ABORTED;
    inflight->aborted_for = why;
}

void ledger_close(struct ledger *ledger, struct inflight *inflight)
{
    if (inflight->state == INFLIGHT_RECORDED)
        TAILQ_REMOVE(&ledger->recorded, inflight, in_queue);
    if (inflight->state != INFLIGHT_ABORTED)
        leave_session(inflight);
    table_remove(&ledger->by_id, TABLE_KEY(inflight->id));
    ledger->size -= inflight->size;
    if (inflight->via.holding)
        cached_secret_release(inflight->via.holding, inflight->via.version);
    mem_free(inflight->signing_scope);
    mem_free(inflight->premises);
    mem_free(inflight->grounds);
    mem_free(inflight);
}
