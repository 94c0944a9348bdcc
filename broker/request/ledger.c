#include "broker/request/ledger.h"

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

static size_t size_for(const struct request *request, const struct ruling *ruling)
{
    size_t size = sizeof(struct passage) + request->target.method.len + request->target.path.len;
    for (size_t i = 0; i < request->override_count; i++)
        size += sizeof(struct span) + request->overrides[i].len;
    for (size_t i = 0; i < ruling->use_count; i++)
        size += ruling->uses[i].claim.name.len + ruling->uses[i].claim.token.len;
    return size;
}

bool ledger_check_room(const struct ledger *ledger, const struct request *request,
                       struct ruling *ruling)
{
    size_t size = size_for(request, ruling);
    if (request->session->passages.size + size > LEDGER_SESSION_SIZE_MAX)
        return ruling_refuse(ruling, REFUSAL_RATE_LIMITED,
                             "this session has too many requests open; let some finish");
    if (ledger->size + size > LEDGER_SIZE_MAX)
        return ruling_refuse(ruling, REFUSAL_UNAVAILABLE,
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

static void copy_request(struct passage *passage, const struct request *request,
                         const struct ruling *ruling)
{
    char *room = (char *)(passage->copies + request->override_count);
    struct request *copy = &passage->request;

    *copy = *request;
    copy->target.method = copy_span(&room, request->target.method);
    copy->target.path = copy_span(&room, request->target.path);
    for (size_t i = 0; i < request->override_count; i++)
        passage->copies[i] = copy_span(&room, request->overrides[i]);
    copy->overrides = passage->copies;
    copy->claims = NULL;
    copy->claim_count = 0;

    passage->use_count = ruling->use_count;
    for (size_t i = 0; i < ruling->use_count; i++) {
        struct use *use = &passage->uses[i];
        *use = ruling->uses[i];
        use->claim.name = copy_span(&room, use->claim.name);
        use->claim.token = copy_span(&room, use->claim.token);
        use->claim.beside = SPAN("");
        if (use->token)
            tokens_hold(use->token);
    }
}

struct passage *ledger_open(struct ledger *ledger, uint64_t id, const struct request *request,
                            const struct ruling *ruling)
{
    size_t size = size_for(request, ruling);
    struct passage *passage = mem_alloc(size);

    passage->id = id;
    passage->size = size;
    ledger_name_request(ledger, passage->request_id);
    copy_request(passage, request, ruling);
    passage->is_guarded = ruling->is_guarded;
    passage->allows_foreign = ruling->allows_foreign;
    if (ruling->signing_scope.len)
        passage->signing_scope = span_dup(ruling->signing_scope);

    table_put(&ledger->by_id, TABLE_KEY(id), passage);
    LIST_INSERT_HEAD(&request->session->passages.list, passage, in_session);
    request->session->passages.count++;
    request->session->passages.size += size;
    ledger->size += size;
    return passage;
}

struct passage *ledger_find(const struct ledger *ledger, uint64_t id)
{
    return table_get(&ledger->by_id, TABLE_KEY(id));
}

void ledger_queue(struct ledger *ledger, struct passage *passage)
{
    passage->state = PASSAGE_RECORDED;
    TAILQ_INSERT_TAIL(&ledger->recorded, passage, in_queue);
}

struct passage *ledger_take_recorded(struct ledger *ledger)
{
    struct passage *passage = TAILQ_FIRST(&ledger->recorded);
    if (passage) {
        TAILQ_REMOVE(&ledger->recorded, passage, in_queue);
        passage->state = PASSAGE_LEASED;
        passage->leased_at = clock_steady();
    }
    return passage;
}

static void leave_session(struct passage *passage)
{
    while (passage->use_count) {
        struct token *token = passage->uses[--passage->use_count].token;
        if (token)
            tokens_release(token);
    }
    LIST_REMOVE(passage, in_session);
    passage->request.session->passages.count--;
    TAKE(passage->request.session)->passages.size -= passage->size;
}

void ledger_abort(struct passage *passage, enum refusal why)
{
    leave_session(passage);
    passage->state = PASSAGE_ABORTED;
    passage->aborted_for = why;
}

void ledger_close(struct ledger *ledger, struct passage *passage)
{
    if (passage->state == PASSAGE_RECORDED)
        TAILQ_REMOVE(&ledger->recorded, passage, in_queue);
    if (passage->state != PASSAGE_ABORTED)
        leave_session(passage);
    table_remove(&ledger->by_id, TABLE_KEY(passage->id));
    ledger->size -= passage->size;
    mem_free(passage->signing_scope);
    mem_free(passage->premises);
    mem_free(passage->grounds);
    mem_free(passage);
}
