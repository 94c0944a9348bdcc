#include "proxy/exchange/tunnel.h"

#include "proxy/codec/client_hello.h"

struct tunnel {
    struct filter filter;
    const struct host *host;
    struct buf first_bytes;
    bool is_checked;
};

/* P3: many hosts can share one address, and the name in the hello chooses among them. */
static struct part check(struct tunnel *self)
{
    struct host named;
    enum hello hello = hello_read(buf_span(&self->first_bytes), &named);
    if (hello == HELLO_INCOMPLETE)
        return (struct part){.kind = PART_DATA};

    bool is_loopback = host_is_loopback_name(self->host);
    self->is_checked = hello == HELLO_NOT_TLS ||
                       (hello == HELLO_NAMELESS && (self->host->is_address || is_loopback)) ||
                       (hello == HELLO_NAMED && (strcmp(named.name, self->host->name) == 0 ||
                                                 (is_loopback && host_is_loopback_name(&named))));
    if (!self->is_checked)
        return part_error(REFUSAL_HOST_MISMATCH, "the TLS hello does not name the tunnel's host");
    return (struct part){.kind = PART_DATA, .data = buf_span(&self->first_bytes)};
}

static struct part read_part(struct filter *filter)
{
    struct tunnel *self = CONTAINER_OF(filter, struct tunnel, filter);
    struct part part = filter_read(filter->below);

    if (self->is_checked) {
        buf_free(&self->first_bytes);
    } else if (part.kind == PART_DATA) {
        buf_add(&self->first_bytes, part.data);
        return check(self);
    } else if (part.kind == PART_END && buf_len(&self->first_bytes)) {
        return part_error(REFUSAL_BAD_REQUEST, "the TLS hello is cut short");
    }
    return part;
}

static void free_filter(struct filter *filter)
{
    struct tunnel *self = CONTAINER_OF(filter, struct tunnel, filter);
    buf_free(&self->first_bytes);
    mem_free(self);
}

struct filter *tunnel_filter(struct filter *below, const struct host *host)
{
    struct tunnel *self = NEW(struct tunnel);
    self->filter = (struct filter){below, read_part, free_filter};
    self->host = host;
    return &self->filter;
}
