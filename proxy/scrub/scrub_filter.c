#include "proxy/filter/filter.h"
#include "proxy/scrub/scrubber.h"

struct scrub {
    struct filter filter;
    struct scrubber scrubber;
    struct scrubbing *scrubbing;
    bool is_switched; /* the data is in frames, which filter_websocket scrubs */
    struct part end;  /* waits while what was held back is given */
    size_t token_count;
    struct url_token tokens[]; /* and then their bytes */
};

/* A head that a codec has read owns all of its bytes. */
static uint64_t star(const struct scrub *self, struct span text)
{
    return scrubber_whole(self->scrubber.sender, (char *)text.ptr, text.len);
}

static bool is_word_char(char c)
{
    return !span_contains(SPAN(" \t\"<>"), c);
}

static bool is_authority_char(char c)
{
    return c != '/' && c != '?' && c != '#' && is_word_char(c);
}

/*
 * Whether a secret stands in a URL, maybe a relative one, that leads to one of its hosts. Any other
 * host would refuse a token, but may well ignore stars.
 */
static bool is_in_own_url(struct span value, struct range found)
{
    size_t start = found.start;
    while (start && is_word_char(value.ptr[start - 1]))
        start--;
    struct span before = span_skip(span_head(value, found.start), start);
    struct span rest = before;
    span_take_while(&rest, is_authority_char);
    if (!span_take_prefix(&rest, SPAN("//")))
        return span_starts_with(before, SPAN("/")) || span_contains(before, '?');

    struct span authority = span_take_while(&rest, is_authority_char);
    if (rest.len == 0) { /* it is the user or the password */
        rest = span_skip(value, found.end);
        authority = span_take_while(&rest, is_authority_char);
        span_take_until(&authority, '@');
    }
    struct host host;
    struct error err;
    uint16_t port;
    return host_parse_authority(&host, &port, authority, &err) &&
           scrub_set_has_host(found.secret, &host);
}

static struct span token_for(const struct scrub *self, struct span value, struct range found)
{
    for (size_t i = 0; i < self->token_count; i++) {
        if (self->tokens[i].secret == found.secret && !found.is_encoded &&
            is_in_own_url(value, found))
            return self->tokens[i].token;
    }
    return SPAN("");
}

/* A URL with stars in it is of no use, but one with a token in it leads on to the next step. */
static void scrub_value(struct scrub *self, struct head *head, struct field *field)
{
    struct ranges found = {0};
    scrub_set_find(self->scrubber.sender, field->value, &found);
    ranges_merge(&found);

    AUTO_BUF struct buf clean = {0};
    size_t done = 0;
    for (size_t i = 0; i < found.count; done = found.items[i++].end) {
        struct range range = found.items[i];
        struct span token = token_for(self, field->value, range);
        buf_add(&clean, span_skip(span_head(field->value, range.start), done));
        buf_add(&clean, token);
        for (size_t at = range.start; !token.len && at < range.end; at++)
            buf_add_byte(&clean, '*');
    }
    if (found.count) {
        buf_add(&clean, span_skip(field->value, done));
        field->value = head_copy_bytes(head, buf_span(&clean));
    }
    self->scrubbing->redactions += found.count;
    mem_free(found.items);
}

static void scrub_head(struct scrub *self, struct head *head)
{
    self->scrubbing->redactions += star(self, head->reason);
    for (size_t i = 0; i < head->field_count; i++) {
        self->scrubbing->redactions += star(self, head->fields[i].name);
        scrub_value(self, head, &head->fields[i]);
    }
}

static struct span scrub_data(struct scrub *self, struct span data, bool is_end)
{
    uint64_t count = 0;
    data = scrubber_feed(&self->scrubber, data, is_end, &count);
    self->scrubbing->redactions += count;
    self->scrubbing->has_changed_body |= count > 0;
    return data;
}

static struct part read_part(struct filter *filter)
{
    struct scrub *self = CONTAINER_OF(filter, struct scrub, filter);
    struct part part = self->end;
    if (part.kind == PART_END) {
        self->end = (struct part){0};
        return part;
    }

    part = filter_read(filter->below);
    if (part.head)
        scrub_head(self, part.head);
    if (part.kind == PART_HEAD && part.head) {
        self->is_switched = part.head->upgrade.len > 0;
    } else if (part.kind == PART_DATA && !self->is_switched) {
        part.data = scrub_data(self, part.data, part.ends_message);
    } else if (part.kind == PART_END && buf_len(&self->scrubber.held)) {
        self->end = part;
        part = (struct part){.kind = PART_DATA};
        part.data = scrub_data(self, SPAN(""), true);
    }
    return part;
}

static void free_filter(struct filter *filter)
{
    struct scrub *self = CONTAINER_OF(filter, struct scrub, filter);
    scrubber_free(&self->scrubber);
    head_free(self->end.head);
    mem_free(self);
}

struct filter *filter_scrub(struct filter *below, struct scrubbing *scrubbing,
                            const struct url_token *tokens, size_t token_count)
{
    size_t size = sizeof(struct scrub) + token_count * sizeof *tokens;
    for (size_t i = 0; i < token_count; i++)
        size += tokens[i].token.len;

    struct scrub *self = mem_alloc(size);
    char *bytes = (char *)&self->tokens[token_count];
    for (size_t i = 0; i < token_count; i++) {
        struct span token = tokens[i].token;
        self->tokens[i] = (struct url_token){tokens[i].secret, span_make(bytes, token.len)};
        bytes = mempcpy(bytes, token.ptr, token.len);
    }
    self->token_count = token_count;
    self->filter = (struct filter){below, read_part, free_filter};
    self->scrubber.sender = scrubbing->sender;
    self->scrubbing = scrubbing;
    return &self->filter;
}
