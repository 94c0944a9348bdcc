/*
 * The filter works on one *piece* at a time: a whole JSON body, or one event of a stream. A piece
 * that loses no tool keeps its exact bytes.
 */
#include "proxy/inspect/mcp/mcp_tools.h"

#include "policy/rules/mcp_rules.h"
#include "proxy/filter/hold.h"
#include "proxy/inspect/mcp/mcp_stream.h"
#include "proxy/inspect/mcp/sniff.h"
#include "proxy/inspect/mcp/sse.h"
#include "proxy/inspect/mcp/tool_list.h"

#define PIECE_MAX (64 * MIB)
#define PART_SIZE (32 * KIB)

struct mcp_tools {
    struct filter filter;
    struct inspection *inspection;
    enum body_type {
        BODY_UNKNOWN,
        BODY_OTHER,
        BODY_JSON,
        BODY_EVENTS
    } body_type;
    struct hold hold;
    struct sse_scanner events;
    struct mcp_stream stream;

    struct span piece; /* the start of the hold's body; empty while none is being judged */
    struct buf data;   /* of the piece, if it is an event */
    struct tool_list list;
    struct inspect_rpc rpc;
    size_t cleared;     /* how much of the hold's body may go as it is */
    struct buf out;     /* a changed piece, or events of our own */
    struct error error; /* P1: it quotes nothing of the response; a part points to it */
};

/* Clients look for these words anywhere in the type. */
static enum body_type body_type_of(const struct head *head)
{
    const struct field *field = head_find(head, SPAN("content-type"));
    if (!field || !head->has_body || head->status / 100 != 2)
        return BODY_OTHER;
    AUTO_FREE char *type = span_dup(field->value);
    if (strcasestr(type, "text/event-stream"))
        return BODY_EVENTS;
    return strcasestr(type, "application/json") ? BODY_JSON : BODY_OTHER;
}

static struct part read_head(struct mcp_tools *self)
{
    struct part part = filter_read(self->filter.below);
    if (part.kind != PART_HEAD || head_is_interim(part.head))
        return part;
    /* Some servers choose the subprotocol even if the client has not offered it. */
    if (sniff_is_mcp_socket(part.head))
        return filter_reject(part, REFUSAL_NOT_ALLOWED, MCP_SOCKET_REFUSAL);
    self->body_type = body_type_of(part.head);
    if (self->body_type == BODY_EVENTS)
        part.head->length = HEAD_NO_LENGTH;
    if (self->body_type != BODY_JSON)
        return part;
    self->hold.head = part;
    return PART_AGAIN;
}

static struct span text_of(const struct mcp_tools *self)
{
    return self->body_type == BODY_EVENTS ? buf_span(&self->data) : self->piece;
}

static struct part report_tools(struct mcp_tools *self, struct span piece)
{
    struct tool_list *list = &self->list;
    self->piece = piece;
    if (self->body_type == BODY_EVENTS)
        sse_add_data(&self->data, piece);
    /* Calls to another host might go unchecked. The official clients refuse such a URL too. */
    if (self->body_type == BODY_EVENTS && span_equal(sse_event_type(piece), SPAN("endpoint")) &&
        !mcp_stream_announce(&self->stream, buf_span(&self->data)))
        return part_error(REFUSAL_UPSTREAM_FAILED,
                          "the MCP server wants its messages at another scheme, host or port");

    if (!tool_list_read(list, text_of(self), &self->error))
        return part_error(REFUSAL_UPSTREAM_FAILED, self->error.text);
    if (!inspect_rpc_send(&self->rpc, self->inspection, INSPECTOR_MCP, list->tools, list->count))
        return part_error(REFUSAL_UPSTREAM_FAILED, "the names of its tools are too long together");
    return PART_AGAIN;
}

static struct part find_piece(struct mcp_tools *self)
{
    struct span body = buf_span(&self->hold.body);
    size_t length = self->body_type == BODY_EVENTS ? sse_scan(&self->events, body) : 0;
    struct part part = PART_AGAIN;

    if (length == 0 && hold_is_whole(&self->hold))
        length = body.len;
    if ((length ?: body.len) > PIECE_MAX)
        return part_error(REFUSAL_UPSTREAM_FAILED, "an MCP message is over 64 MiB");
    if (length)
        return report_tools(self, span_head(body, length));
    if (hold_is_whole(&self->hold))
        return hold_release(&self->hold, self->filter.below);
    hold_fill(&self->hold, self->filter.below, body.len, &part);
    return part;
}

static void change_piece(struct mcp_tools *self)
{
    AUTO_BUF struct buf data = {0};
    bool is_event = self->body_type == BODY_EVENTS;

    tool_list_add_allowed(is_event ? &data : &self->out, &self->list, text_of(self),
                          self->rpc.results);
    if (is_event)
        sse_add_changed(&self->out, self->piece, buf_span(&data));
    else
        self->hold.head.head->length = (int64_t)buf_len(&self->out);
    buf_consume(&self->hold.body, self->piece.len);
}

/* Applies the broker's answer. The head of a JSON body has waited until its length was known. */
static struct part finish_piece(struct mcp_tools *self)
{
    if (inspect_rpc_refusal(&self->rpc))
        change_piece(self);
    else
        self->cleared = self->piece.len;
    self->piece = SPAN("");
    buf_free(&self->data);
    tool_list_free(&self->list);
    return self->hold.head.kind == PART_HEAD ? hold_release(&self->hold, self->filter.below)
                                             : PART_AGAIN;
}

static struct part read_part(struct filter *filter)
{
    struct mcp_tools *self = CONTAINER_OF(filter, struct mcp_tools, filter);
    if (self->body_type == BODY_UNKNOWN)
        return read_head(self);
    if (self->body_type == BODY_OTHER)
        return filter_read(filter->below);
    if (inspect_rpc_is_waiting(&self->rpc))
        return PART_WAIT;
    if (self->piece.len)
        return finish_piece(self);
    if (self->cleared == 0 && buf_len(&self->out) == 0)
        mcp_stream_take(&self->stream, &self->out);
    if (buf_len(&self->out))
        return part_data(buf_take(&self->out, PART_SIZE));
    if (self->cleared == 0)
        return find_piece(self);

    struct part part = part_data(buf_take(&self->hold.body, MIN(self->cleared, PART_SIZE)));
    self->cleared -= part.data.len;
    return part;
}

static void free_filter(struct filter *filter)
{
    struct mcp_tools *self = CONTAINER_OF(filter, struct mcp_tools, filter);
    hold_free(&self->hold);
    mcp_stream_close(&self->stream);
    buf_free(&self->data);
    tool_list_free(&self->list);
    inspect_rpc_free(&self->rpc);
    buf_free(&self->out);
    mem_free(self);
}

/* Every MCP client accepts events, so the host's other responses are not inflated or held. */
enum response_access mcp_tools_access(const struct head *request, struct span settings)
{
    bool may_be_mcp = !span_equal(settings, MCP_TERMS_OTHER_URL) || request->upgrade.len;
    for (size_t i = 0; !may_be_mcp && i < request->field_count; i++) {
        const struct field *field = &request->fields[i];
        may_be_mcp = span_equal_nocase(field->name, SPAN("accept")) &&
                     span_search(field->value, SPAN("text/event-stream")) < field->value.len;
    }
    return may_be_mcp ? RESPONSE_EDITED : RESPONSE_IGNORED;
}

struct filter *mcp_tools_filter(struct filter *below, struct inspection *inspection,
                                struct span settings)
{
    (void)settings;
    struct mcp_tools *self = NEW(struct mcp_tools);
    self->filter = (struct filter){below, read_part, free_filter};
    self->inspection = inspection;
    self->stream.owner = inspection;
    return &self->filter;
}
