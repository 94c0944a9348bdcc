/*
 * Takes the tools that cannot be called out of an MCP server's answers. It works on one piece at a
 * time: a whole JSON body, or one event of a stream. A piece that loses no tool keeps its bytes.
 * In the HTTP+SSE transport it also notes the URL that a stream announces, and sends our refusals.
 */
#include "policy/rules/mcp_rules.h"
#include "proxy/filter/hold.h"
#include "proxy/inspect/checks.h"
#include "proxy/inspect/mcp/mcp_stream.h"
#include "proxy/inspect/mcp/sniff.h"
#include "proxy/inspect/mcp/sse.h"
#include "proxy/inspect/mcp/tool_list.h"

#define PIECE_MAX (64 * MIB)
#define PART_SIZE (32 * KIB)

struct mcp_tools {
    struct filter filter;
    struct inspection *inspection;
    enum form {
        FORM_UNKNOWN,
        FORM_OTHER,
        FORM_JSON,
        FORM_EVENTS
    } form;
    struct hold hold;
    struct events events;
    struct mcp_stream stream;

    struct span piece; /* the start of the hold's body; empty while none is being judged */
    struct buf data;   /* the piece's, if it is an event */
    struct listing listing;
    struct inquiry inquiry;
    size_t cleared; /* how much of the hold's body may go as it is */
    struct buf out; /* a changed piece, or events of our own */
};

/* Clients look for these words anywhere in the type. */
static enum form form_of(const struct head *head)
{
    const struct field *field = head_find(head, SPAN("content-type"));
    if (!field || !head->has_body || head->status / 100 != 2)
        return FORM_OTHER;
    AUTO_FREE char *type = span_dup(field->value);
    if (strcasestr(type, "text/event-stream"))
        return FORM_EVENTS;
    return strcasestr(type, "application/json") ? FORM_JSON : FORM_OTHER;
}

static struct part read_head(struct mcp_tools *self)
{
    struct part part = filter_read(self->filter.below);
    if (part.kind != PART_HEAD || head_is_interim(part.head))
        return part;
    /* Some servers choose the subprotocol even if the client has not offered it. */
    if (sniff_is_mcp_socket(part.head))
        return filter_reject(part, REFUSAL_NOT_ALLOWED, MCP_SOCKET_REFUSAL);
    self->form = form_of(part.head);
    if (self->form == FORM_EVENTS)
        part.head->length = HEAD_NO_LENGTH;
    if (self->form != FORM_JSON)
        return part;
    self->hold.head = part;
    return (struct part){.kind = PART_DATA};
}

static struct span text_of(const struct mcp_tools *self)
{
    return self->form == FORM_EVENTS ? buf_span(&self->data) : self->piece;
}

static struct part ask_about(struct mcp_tools *self, struct span piece)
{
    struct listing *listing = &self->listing;
    self->piece = piece;
    if (self->form == FORM_EVENTS)
        events_add_data(&self->data, piece);
    /* No entry of the policy need cover that host, and the official clients refuse it too. */
    if (self->form == FORM_EVENTS && span_equal(events_type(piece), SPAN("endpoint")) &&
        !mcp_stream_announce(&self->stream, buf_span(&self->data)))
        return part_error(REFUSAL_UPSTREAM_FAILED,
                          "the MCP server wants its messages at another scheme, host or port");

    const char *why = listing_read(listing, text_of(self));
    if (!why && !inquiry_send(&self->inquiry, self->inspection, INSPECTOR_MCP, listing->tools,
                              listing->count))
        why = "the names of its tools are too long together";
    return why ? part_error(REFUSAL_UPSTREAM_FAILED, why) : (struct part){.kind = PART_DATA};
}

static struct part find_piece(struct mcp_tools *self)
{
    struct span body = buf_span(&self->hold.body);
    size_t length = self->form == FORM_EVENTS ? events_scan(&self->events, body) : 0;
    struct part part = {.kind = PART_DATA};

    if (length == 0 && hold_is_whole(&self->hold))
        length = body.len;
    if ((length ?: body.len) > PIECE_MAX)
        return part_error(REFUSAL_UPSTREAM_FAILED, "an MCP message is over 64 MiB");
    if (length)
        return ask_about(self, span_head(body, length));
    if (hold_is_whole(&self->hold))
        return hold_release(&self->hold, self->filter.below);
    hold_fill(&self->hold, self->filter.below, body.len, &part);
    return part;
}

static void change_piece(struct mcp_tools *self)
{
    AUTO_BUF struct buf data = {0};
    bool is_event = self->form == FORM_EVENTS;

    listing_add_allowed(is_event ? &data : &self->out, &self->listing, text_of(self),
                        self->inquiry.results);
    if (is_event)
        events_add_changed(&self->out, self->piece, buf_span(&data));
    else
        self->hold.head.head->length = (int64_t)buf_len(&self->out);
    buf_consume(&self->hold.body, self->piece.len);
}

/* A JSON body's head has waited for its length. */
static struct part settle_piece(struct mcp_tools *self)
{
    if (inquiry_refusal(&self->inquiry))
        change_piece(self);
    else
        self->cleared = self->piece.len;
    self->piece = SPAN("");
    buf_free(&self->data);
    listing_free(&self->listing);
    return self->hold.head.kind == PART_HEAD ? hold_release(&self->hold, self->filter.below)
                                             : (struct part){.kind = PART_DATA};
}

static struct part give(struct buf *from, size_t most)
{
    struct span data = span_head(buf_span(from), MIN(most, PART_SIZE));
    buf_consume(from, data.len);
    return (struct part){.kind = PART_DATA, .data = data};
}

static struct part read_part(struct filter *filter)
{
    struct mcp_tools *self = CONTAINER_OF(filter, struct mcp_tools, filter);
    if (self->form == FORM_UNKNOWN)
        return read_head(self);
    if (self->form == FORM_OTHER)
        return filter_read(filter->below);
    if (inquiry_is_waiting(&self->inquiry))
        return (struct part){.kind = PART_NONE};
    if (self->piece.len)
        return settle_piece(self);
    if (self->cleared == 0 && buf_len(&self->out) == 0)
        mcp_stream_take(&self->stream, &self->out);
    if (buf_len(&self->out))
        return give(&self->out, PART_SIZE);
    if (self->cleared == 0)
        return find_piece(self);

    struct part part = give(&self->hold.body, self->cleared);
    self->cleared -= part.data.len;
    return part;
}

static void free_filter(struct filter *filter)
{
    struct mcp_tools *self = CONTAINER_OF(filter, struct mcp_tools, filter);
    hold_free(&self->hold);
    mcp_stream_close(&self->stream);
    buf_free(&self->data);
    listing_free(&self->listing);
    inquiry_free(&self->inquiry);
    buf_free(&self->out);
    mem_free(self);
}

/* Every MCP client accepts events. The host's other responses keep their compression and pace. */
bool filter_mcp_reads_response(const struct head *request, struct span terms)
{
    bool may_be_mcp = !span_equal(terms, MCP_TERMS_OTHER_URL) || request->upgrade.len;
    for (size_t i = 0; !may_be_mcp && i < request->field_count; i++) {
        const struct field *field = &request->fields[i];
        may_be_mcp = span_equal_nocase(field->name, SPAN("accept")) &&
                     span_search(field->value, SPAN("text/event-stream")) < field->value.len;
    }
    return may_be_mcp;
}

struct filter *filter_mcp_tools(struct filter *below, struct inspection *inspection,
                                struct span terms)
{
    (void)terms;
    struct mcp_tools *self = NEW(struct mcp_tools);
    self->filter = (struct filter){below, read_part, free_filter};
    self->inspection = inspection;
    self->stream = (struct mcp_stream){inspection->request->entry->leased_to, inspection->request,
                                       inspection->task};
    return &self->filter;
}
