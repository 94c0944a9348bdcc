/*
 * Holds a request to an MCP server until the broker has allowed every tool that it calls. A server
 * may take calls at URLs that the policy does not name, as the HTTP+SSE transport does, and an
 * agent need not wait to be told of them. So this filter looks for calls at the host's other URLs
 * too.
 */
#include "policy/rules/mcp_rules.h"
#include "proxy/filter/hold.h"
#include "proxy/inspect/inspector.h"
#include "proxy/inspect/mcp/jsonrpc.h"
#include "proxy/inspect/mcp/mcp_stream.h"
#include "proxy/inspect/mcp/mcp_tools.h"
#include "proxy/inspect/mcp/sniff.h"
#include "proxy/inspect/mcp/sse.h"

#define BODY_MAX (16 * MIB)

struct mcp_calls {
    struct filter filter;
    struct inspection *inspection;
    bool is_other_url;
    enum {
        SNIFFING, /* at another URL: is this JSON, and does it name a call? */
        WATCHING, /* such JSON that is too large to hold is passed on until it names a call */
        READING,  /* at a URL of the policy: the whole body must be JSON-RPC */
        WAITING,
        PASSING
    } phase;
    struct hold hold;
    struct sniff sniff;
    struct charge inflated;
    struct jsonrpc_batch batch;
    struct inspect_rpc rpc;
};

/* For a body that cannot be checked (P7). */
static struct part refuse_invalid(struct mcp_calls *self, enum refusal refusal,
                                  enum jsonrpc_code code, const char *why)
{
    struct failure *failure = self->inspection->failure;
    /* At another URL the client may have meant no call at all. */
    AUTO_FREE char *explained =
        self->is_other_url
            ? mem_format(
                  "the policy checks requests to this host for MCP tool calls, and this body "
                  "could be read as one, but not checked: %s. Send a call as one JSON value "
                  "in UTF-8; upload a file like this in a zip or tar archive",
                  why)
            : NULL;
    struct inspect_result result = {(uint8_t)refusal, span_of(explained ?: why)};
    bool has_id = self->batch.count && !self->batch.is_array;
    struct part part = inspection_refuse(self->inspection, refusal, result.reason);

    jsonrpc_add_error(failure_answer(failure, refusal_info(refusal)->status, "application/json"),
                      has_id ? self->batch.messages[0].id : SPAN(""), code, &result,
                      failure->request_id);
    return part;
}

/*
 * Clients show an error to the model only if it has the request's id, and comes as a response
 * would: with a 200, or in the HTTP+SSE transport on the event stream.
 */
static struct part refuse_calls(struct mcp_calls *self, const struct inspect_result *first)
{
    struct failure *failure = self->inspection->failure;
    const struct inspect_result *next = self->rpc.results;
    const struct inspect_result collateral = {
        first->refusal, SPAN("another call in the same batch is not allowed")};
    struct mcp_stream *stream = mcp_stream_find(self->inspection);
    AUTO_BUF struct buf errors = {0};
    AUTO_BUF struct buf events = {0};

    for (size_t i = 0; i < self->batch.count; i++) {
        const struct jsonrpc_message *message = &self->batch.messages[i];
        const struct inspect_result *own = message->is_call ? next++ : NULL;
        if (message->id.len == 0)
            continue;
        buf_add_text(&errors, buf_len(&errors) ? "," : "");
        size_t start = buf_len(&errors);
        jsonrpc_add_error(&errors, message->id, JSONRPC_REFUSED,
                          own && own->refusal ? own : &collateral, failure->request_id);
        if (stream)
            sse_add_message(&events, span_skip(buf_span(&errors), start));
    }
    struct part part = inspection_refuse(self->inspection, first->refusal, first->reason);
    if (buf_len(&events) && mcp_stream_send(stream, buf_span(&events))) {
        buf_add_text(failure_answer(failure, 202, "text/plain"), "Accepted");
    } else if (buf_len(&errors)) {
        /* After a 200, a client of that transport would wait on its stream for ever. */
        unsigned status = stream || self->is_other_url ? refusal_info(first->refusal)->status : 200;
        struct buf *body = failure_answer(failure, status, "application/json");
        buf_add_text(body, self->batch.is_array ? "[" : "");
        buf_add(body, buf_span(&errors));
        buf_add_text(body, self->batch.is_array ? "]" : "");
    }
    return part;
}

static bool report_calls(struct mcp_calls *self)
{
    AUTO_FREE struct inspect_item *items = NULL;
    size_t count = 0;
    for (size_t i = 0; i < self->batch.count; i++) {
        const struct jsonrpc_message *message = &self->batch.messages[i];
        /* One byte over each limit tells the broker that there is more. */
        if (message->is_call)
            *APPEND(items, count) = (struct inspect_item){
                MCP_CALLED, span_head(buf_span(&message->tool), MCP_NAME_MAX + 1),
                span_head(message->params, MESSAGE_PREVIEW_MAX + 1)};
    }
    const struct mcp_stream *stream = mcp_stream_find(self->inspection);
    if (count && stream)
        *APPEND(items, count) =
            (struct inspect_item){MCP_STREAM, stream->owner->request->target.path};
    return inspect_rpc_send(&self->rpc, self->inspection, INSPECTOR_MCP, items, count);
}

static struct part refuse_large(struct mcp_calls *self)
{
    return refuse_invalid(self, REFUSAL_BODY_TOO_LARGE, JSONRPC_INVALID_REQUEST,
                          "a message to an MCP server is at most 16 MiB");
}

static struct part check_body(struct mcp_calls *self, struct span body)
{
    struct head *head = self->inspection->request->head;
    struct error err;
    if (body.len && !(jsonrpc_check_type(head, &err) && jsonrpc_read(&self->batch, body, &err)))
        return refuse_invalid(self, REFUSAL_BAD_REQUEST, JSONRPC_INVALID_REQUEST, err.text);
    if (!jsonrpc_check_mirrors(&self->batch, head, &err))
        return refuse_invalid(self, REFUSAL_BAD_REQUEST, JSONRPC_HEADER_MISMATCH, err.text);
    if (!report_calls(self))
        return refuse_invalid(self, REFUSAL_BODY_TOO_LARGE, JSONRPC_INVALID_REQUEST,
                              "the batch is too large");
    if (head->has_body && !self->is_other_url)
        head->length = (int64_t)body.len;
    self->phase = WAITING;
    return PART_AGAIN;
}

static struct part read_body(struct mcp_calls *self)
{
    struct part part;
    if (!hold_fill(&self->hold, self->filter.below, BODY_MAX, &part))
        return part;
    return hold_is_whole(&self->hold) ? check_body(self, buf_span(&self->hold.body))
                                      : refuse_large(self);
}

static void start_passing(struct mcp_calls *self)
{
    jsonrpc_free(&self->batch);
    sniff_free(&self->sniff);
    memory_release(&self->inflated);
    self->phase = PASSING;
}

static struct part refuse_unreadable(struct mcp_calls *self, struct error *err)
{
    error_format_prefix(
        err,
        "the policy checks requests to this host for MCP tool calls, and cannot read this one");
    return inspection_refuse(self->inspection, REFUSAL_BAD_REQUEST, span_of(err->text));
}

/* Does one step of inflating, or else takes one part into the hold. */
static struct part sniff_more(struct mcp_calls *self)
{
    struct sniff *sniff = &self->sniff;
    struct part part = PART_AGAIN;
    if (!sniff_has_work(sniff)) {
        size_t before = buf_len(&self->hold.body);
        hold_fill(&self->hold, self->filter.below, before, &part);
        sniff_add(sniff, span_skip(buf_span(&self->hold.body), before));
        return part;
    }
    struct error err;
    if (!sniff_step(sniff, &err))
        return refuse_unreadable(self, &err);
    struct part error;
    return filter_charge(&self->filter, &self->inflated, sniff->plain.dirty, &error) ? part : error;
}

static struct part sniff_body(struct mcp_calls *self)
{
    const struct sniff *sniff = &self->sniff;
    struct span body = buf_span(sniff->is_compressed ? &sniff->plain : &self->hold.body);
    bool is_large = MAX(body.len, buf_len(&self->hold.body)) > BODY_MAX;

    if (sniff->finding != SNIFF_NOT_JSON && is_large)
        self->phase = WATCHING;
    else if (sniff->finding != SNIFF_NOT_JSON &&
             (sniff_has_work(sniff) || !hold_is_whole(&self->hold)))
        return sniff_more(self);
    else if (sniff->finding == SNIFF_NAMES_CALL &&
             sniff_may_call(self->inspection->request->head, body))
        return check_body(self, body);
    else
        start_passing(self);
    return PART_AGAIN;
}

/* Each byte is searched before it is passed on, so the server never gets a whole call. */
static struct part watch_body(struct mcp_calls *self)
{
    struct hold *hold = &self->hold;
    if (self->sniff.finding == SNIFF_NAMES_CALL)
        return refuse_large(self);
    buf_free(&self->sniff.plain);
    if (self->sniff.finding == SNIFF_NOT_JSON) {
        start_passing(self);
        return PART_AGAIN;
    }
    bool has_part = hold->head.kind == PART_HEAD || buf_len(&hold->body) || hold_is_whole(hold);
    return has_part && !sniff_has_work(&self->sniff) ? hold_release(hold, self->filter.below)
                                                     : sniff_more(self);
}

static struct part read_part(struct filter *filter)
{
    struct mcp_calls *self = CONTAINER_OF(filter, struct mcp_calls, filter);
    if (self->phase == SNIFFING)
        return sniff_body(self);
    if (self->phase == WATCHING)
        return watch_body(self);
    if (self->phase == READING)
        return read_body(self);
    if (inspect_rpc_is_waiting(&self->rpc))
        return PART_WAIT;
    if (self->phase == WAITING) {
        const struct inspect_result *refusal = inspect_rpc_refusal(&self->rpc);
        if (refusal)
            return refuse_calls(self, refusal);
        start_passing(self);
    }
    return hold_release(&self->hold, filter->below);
}

static void free_filter(struct filter *filter)
{
    struct mcp_calls *self = CONTAINER_OF(filter, struct mcp_calls, filter);
    hold_free(&self->hold);
    sniff_free(&self->sniff);
    memory_release(&self->inflated);
    jsonrpc_free(&self->batch);
    inspect_rpc_free(&self->rpc);
    mem_free(self);
}

static struct filter *inspect_calls(struct filter *below, struct inspection *inspection,
                                    struct span settings)
{
    const struct head *head = inspection->request->head;
    bool is_other_url = span_equal(settings, MCP_TERMS_OTHER_URL);
    if (is_other_url && sniff_is_mcp_socket(head))
        failure_set(inspection->failure, REFUSAL_NOT_ALLOWED, MCP_SOCKET_REFUSAL);
    if (is_other_url && (!head->has_body || head->upgrade.len))
        return below;

    struct mcp_calls *self = NEW(struct mcp_calls);
    self->filter = (struct filter){is_other_url ? below : inspection_plain_body(inspection, below),
                                   read_part, free_filter};
    self->inspection = inspection;
    self->is_other_url = is_other_url;
    self->phase = is_other_url ? SNIFFING : READING;
    struct error err;
    if (is_other_url && !sniff_begin(&self->sniff, head, &err))
        refuse_unreadable(self, &err);
    return &self->filter;
}

const struct inspector mcp_inspector = {inspect_calls, mcp_tools_filter, mcp_tools_access};
