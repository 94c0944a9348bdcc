#include "proxy/scrub/scrubber.h"

#include <stdlib.h>

static int by_start(const void *a, const void *b)
{
    size_t first = ((const struct scrub_match *)a)->start;
    size_t second = ((const struct scrub_match *)b)->start;
    return (first > second) - (first < second);
}

/* Sorts matches, and joins those that overlap into the one that starts first and is longest. */
static void merge(struct scrub_matches *matches)
{
    if (matches->count < 2)
        return;
    qsort(matches->items, matches->count, sizeof *matches->items, by_start);
    struct scrub_match *last = matches->items;
    for (size_t i = 1; i < matches->count; i++) {
        struct scrub_match next = matches->items[i];
        if (next.start >= last->end)
            *++last = next;
        else if (next.end > last->end && next.start == last->start)
            *last = next;
        else
            last->end = MAX(last->end, next.end);
    }
    matches->count = (size_t)(last - matches->items) + 1;
}

/* Finds and counts the secrets in a complete text. The caller frees the items. */
static struct scrub_matches find_all(struct scrubbing *scrubbing, struct span text)
{
    struct scrub_matches matches = {0};
    scrub_set_find(scrubbing->scope, text, text.len, &matches);
    merge(&matches);
    scrubbing->redactions += matches.count;
    return matches;
}

/* P1: here a secret is overwritten. Base64 that is broken into lines keeps its line breaks. */
static void star(char *text, size_t start, size_t end)
{
    for (size_t i = start; i < end; i++)
        text[i] = text[i] == '\n' || text[i] == '\r' ? text[i] : '*';
}

void scrub_text(struct scrubbing *scrubbing, char *text, size_t len)
{
    struct scrub_matches matches = find_all(scrubbing, span_make(text, len));
    for (size_t i = 0; i < matches.count; i++)
        star(text, matches.items[i].start, matches.items[i].end);
    mem_free(matches.items);
}

/* Texts that come in pieces. */

/* Stars the matches in the first `count` bytes that are held, and returns those bytes. */
static struct span release(struct scrubber *scrubber, size_t count)
{
    struct scrub_matches *matches = &scrubber->matches;
    struct span released = span_head(buf_span(&scrubber->held), count);
    size_t counted = scrubber->counted;
    size_t kept = 0;

    merge(matches);
    if (count == 0)
        return released;
    scrubber->counted = 0;
    for (size_t i = 0; i < matches->count; i++) {
        struct scrub_match match = matches->items[i];
        if (match.start < count) {
            star(buf_bytes(&scrubber->held), match.start, MIN(match.end, count));
            scrubber->scrubbing->has_changed_body = true;
            scrubber->scrubbing->redactions += match.start >= counted;
            scrubber->counted = match.end - MIN(match.end, count);
        }
        /* The rest of a match that reaches past the released bytes is starred next time. */
        if (match.end > count)
            matches->items[kept++] =
                (struct scrub_match){MAX(match.start, count) - count, match.end - count};
    }
    matches->count = kept;
    buf_consume(&scrubber->held, count);
    return released;
}

struct span scrubber_feed(struct scrubber *scrubber, struct span bytes, bool is_end)
{
    const struct scrub_scope scope = scrubber->scrubbing->scope;
    bool is_copied = buf_len(&scrubber->held) > 0;
    if (is_copied)
        buf_add(&scrubber->held, bytes);
    struct span text = is_copied ? buf_span(&scrubber->held) : bytes;

    /*
     * P1: bytes leave only when every secret that could start in them has come whole. They are
     * searched as they leave, so tiny pieces cause no repeated work. The search includes the start
     * just after them, because base64 there may share their last character.
     */
    size_t count = text.len - (is_end ? 0 : scrub_set_holdback(scope.set, text));
    if (count)
        scrub_set_find(scope, text, count, &scrubber->matches);

    /* Nearly every piece is clean, and goes on without a copy. */
    if (!is_copied && scrubber->matches.count == 0) {
        buf_add(&scrubber->held, span_skip(bytes, count));
        return span_head(bytes, count);
    }
    if (!is_copied)
        buf_add(&scrubber->held, bytes);
    return release(scrubber, count);
}

void scrubber_free(struct scrubber *scrubber)
{
    buf_free(&scrubber->held);
    mem_free(scrubber->matches.items);
}

/* The filter. */

struct scrub_filter {
    struct filter filter;
    struct scrubber scrubber;
    bool is_websocket; /* the data is in frames, which filter_websocket has scrubbed */
    struct part end;   /* waits here while the last bytes are released */
    size_t token_count;
    struct url_token tokens[]; /* followed by the bytes of the tokens */
};

static bool is_url_char(char c)
{
    return !span_contains(SPAN(" \t\"<>"), c);
}

static bool is_authority_char(char c)
{
    return c != '/' && c != '?' && c != '#' && is_url_char(c);
}

/*
 * Whether a match stands in a URL, maybe a relative one, that leads to one of the secret's hosts.
 * A request to any other host would be refused with a token in it, but may well work with stars.
 */
static bool is_in_own_url(const struct scrub_set *set, struct span value, struct scrub_match match)
{
    size_t start = match.start;
    while (start && is_url_char(value.ptr[start - 1]))
        start--;
    struct span before = span_skip(span_head(value, match.start), start);
    struct span rest = before;
    span_take_while(&rest, is_authority_char);
    if (!span_take_prefix(&rest, SPAN("//")))
        return span_starts_with(before, SPAN("/")) || span_contains(before, '?');

    struct span authority = span_take_while(&rest, is_authority_char);
    if (rest.len == 0) { /* the secret is the user or the password, so the host follows it */
        rest = span_skip(value, match.end);
        authority = span_take_while(&rest, is_authority_char);
        span_take_until(&authority, '@');
    }
    struct host host;
    struct error ignored;
    uint16_t port;
    return host_parse_authority(&host, &port, authority, &ignored) &&
           scrub_set_has_host(set, match.secret_id, &host);
}

/* Empty if the match is to become stars. */
static struct span token_for(const struct scrub_filter *self, struct span value,
                             struct scrub_match match)
{
    for (size_t i = 0; i < self->token_count; i++) {
        if (self->tokens[i].secret_id == match.secret_id && !match.is_encoded &&
            is_in_own_url(self->scrubber.scrubbing->scope.set, value, match))
            return self->tokens[i].token;
    }
    return SPAN("");
}

/* A redirect or a link to the next page is useless with stars in it, but works with a token. */
static void scrub_value(const struct scrub_filter *self, struct head *head, struct field *field)
{
    struct scrub_matches matches = find_all(self->scrubber.scrubbing, field->value);
    AUTO_BUF struct buf clean = {0};
    size_t done = 0;

    for (size_t i = 0; i < matches.count; done = matches.items[i++].end) {
        struct scrub_match match = matches.items[i];
        struct span token = token_for(self, field->value, match);
        buf_add(&clean, span_skip(span_head(field->value, match.start), done));
        buf_add(&clean, token);
        for (size_t at = match.start; !token.len && at < match.end; at++)
            buf_add_byte(&clean, '*');
    }
    if (matches.count) {
        buf_add(&clean, span_skip(field->value, done));
        field->value = head_copy_bytes(head, buf_span(&clean));
    }
    mem_free(matches.items);
}

/* A head that a codec has read owns all of its bytes, so they can be changed in place. */
static void scrub_head(const struct scrub_filter *self, struct head *head)
{
    scrub_text(self->scrubber.scrubbing, (char *)head->reason.ptr, head->reason.len);
    for (size_t i = 0; i < head->field_count; i++) {
        struct field *field = &head->fields[i];
        scrub_text(self->scrubber.scrubbing, (char *)field->name.ptr, field->name.len);
        scrub_value(self, head, field);
    }
}

static struct part read_part(struct filter *filter)
{
    struct scrub_filter *self = CONTAINER_OF(filter, struct scrub_filter, filter);
    if (self->end.kind == PART_END)
        return part_take(&self->end);

    struct part part = filter_read(filter->below);
    if (part.head) /* P1: interim heads, the final head and trailers */
        scrub_head(self, part.head);
    if (part.kind == PART_HEAD && part.head) {
        self->is_websocket = part.head->upgrade.len > 0;
    } else if (part.kind == PART_DATA && !self->is_websocket) { /* P1: the body */
        part.data = scrubber_feed(&self->scrubber, part.data, part.ends_message);
    } else if (part.kind == PART_END && buf_len(&self->scrubber.held)) {
        self->end = part;
        return part_data(scrubber_feed(&self->scrubber, SPAN(""), true));
    }
    return part;
}

static void free_filter(struct filter *filter)
{
    struct scrub_filter *self = CONTAINER_OF(filter, struct scrub_filter, filter);
    scrubber_free(&self->scrubber);
    head_free(self->end.head);
    mem_free(self);
}

struct filter *filter_scrub(struct filter *below, struct scrubbing *scrubbing,
                            const struct url_token *tokens, size_t token_count)
{
    size_t size = sizeof(struct scrub_filter) + token_count * sizeof *tokens;
    for (size_t i = 0; i < token_count; i++)
        size += tokens[i].token.len;

    struct scrub_filter *self = mem_alloc(size);
    char *bytes = (char *)&self->tokens[token_count];
    for (size_t i = 0; i < token_count; i++) {
        struct span token = tokens[i].token;
        self->tokens[i] = (struct url_token){tokens[i].secret_id, span_make(bytes, token.len)};
        bytes = mempcpy(bytes, token.ptr, token.len);
    }
    self->token_count = token_count;
    self->filter = (struct filter){below, read_part, free_filter};
    self->scrubber.scrubbing = scrubbing;
    return &self->filter;
}
