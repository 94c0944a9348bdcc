#include "proxy/inspect/git/push.h"

#include "common/encode.h"
#include "policy/rules/git_rules.h"

#define LENGTH_SIZE 4
#define PACKET_MAX 65520
#define FLUSH "0000"
#define SHA1_DIGITS 40
#define SHA256_DIGITS 64
/* The data in one packet of `side-band`, which has smaller packets than `side-band-64k`. */
#define BAND_DATA_MAX 995

enum packet {
    PACKET_LINE,
    PACKET_FLUSH,
    PACKET_PARTIAL,
    PACKET_MALFORMED,
};

static enum packet take_packet(struct span *bytes, struct span *line)
{
    struct span digits = span_head(*bytes, LENGTH_SIZE);
    size_t length = 0;
    if (!span_all(digits, hex_is_digit))
        return PACKET_MALFORMED;
    if (digits.len < LENGTH_SIZE)
        return PACKET_PARTIAL;
    if (span_take_prefix(bytes, SPAN(FLUSH)))
        return PACKET_FLUSH;

    for (size_t i = 0; i < LENGTH_SIZE; i++)
        length = length * 16 + (size_t)hex_value(digits.ptr[i]);
    if (length <= LENGTH_SIZE || length > PACKET_MAX)
        return PACKET_MALFORMED;
    if (length > bytes->len)
        return PACKET_PARTIAL;
    *line = span_skip(span_take(bytes, length), LENGTH_SIZE);
    return PACKET_LINE;
}

bool git_push_has_commands(struct span bytes, size_t *offset)
{
    struct span rest = span_skip(bytes, *offset);
    struct span line;
    enum packet packet;
    while ((packet = take_packet(&rest, &line)) == PACKET_LINE)
        *offset = bytes.len - rest.len;
    return packet != PACKET_PARTIAL;
}

/* Takes an object id. The result is empty if none is there. */
static struct span take_id(struct span *line)
{
    struct span id = span_take_while(line, hex_is_digit);
    return id.len == SHA1_DIGITS || id.len == SHA256_DIGITS ? id : SPAN("");
}

static bool is_zero(char c)
{
    return c == '0';
}

static bool read_command(struct git_push *push, struct span line)
{
    struct span ref = line;
    struct span old_id = take_id(&ref);
    REQUIRE(old_id.len && span_take_prefix(&ref, SPAN(" ")));
    struct span new_id = take_id(&ref);
    REQUIRE(new_id.len == old_id.len && span_take_prefix(&ref, SPAN(" ")));
    REQUIRE(ref.len && ref.len <= GIT_REF_MAX);

    *APPEND(push->updates, push->count) = (struct inspect_item){
        span_all(new_id, is_zero) ? GIT_DELETE : GIT_UPDATE,
        ref,
        span_head(line, old_id.len + 1 + new_id.len),
    };
    return true;
}

static void read_capabilities(struct git_push *push, struct span list)
{
    while (list.len) {
        struct span name = span_take_until(&list, ' ');
        push->wants_report |= span_starts_with(name, SPAN("report-status"));
        push->wants_side_band |= span_starts_with(name, SPAN("side-band"));
    }
}

/* git joins a certificate's packets and then splits lines, so each packet must be one line. */
static bool take_signed_line(struct span *bytes, struct span *line)
{
    REQUIRE(take_packet(bytes, line) == PACKET_LINE);
    REQUIRE(span_find(*line, '\n') == line->len - 1 && !span_contains(*line, '\0'));
    line->len--;
    return true;
}

/* Skips lines up to `last`. None may look like a command, as some servers would run it. */
static bool skip_signed_lines(struct span *bytes, struct span last)
{
    for (struct span line; take_signed_line(bytes, &line);) {
        if (span_equal(line, last))
            return true;
        REQUIRE(!span_starts_with(line, SPAN("push-cert-end")));
        REQUIRE(!take_id(&line).len || !span_starts_with(line, SPAN(" ")));
    }
    return false;
}

static bool read_certificate(struct git_push *push, struct span *bytes)
{
    struct span line;
    REQUIRE(take_signed_line(bytes, &line) && span_starts_with(line, SPAN("certificate version ")));
    REQUIRE(skip_signed_lines(bytes, SPAN("")));
    do {
        REQUIRE(take_signed_line(bytes, &line));
    } while (read_command(push, line));
    return span_starts_with(line, SPAN("-----BEGIN ")) &&
           skip_signed_lines(bytes, SPAN("push-cert-end")) &&
           take_packet(bytes, &line) == PACKET_FLUSH;
}

bool git_push_read(struct git_push *push, struct span *bytes, struct error *err)
{
    struct span line;
    enum packet packet;
    while ((packet = take_packet(bytes, &line)) == PACKET_LINE) {
        span_drop_suffix(&line, SPAN("\n"));
        struct span rest = line;
        if (span_take_prefix(&rest, SPAN("shallow ")) && take_id(&rest).len && rest.len == 0)
            continue;

        struct span command = span_take_until(&line, '\0');
        read_capabilities(push, line);
        if (span_equal(command, SPAN("push-cert")) && push->count == 0)
            return read_certificate(push, bytes) ||
                   FAIL(err, "the push's certificate is malformed");
        if (!read_command(push, command))
            return FAIL(err, "a command of the push is malformed, or its ref is over 1024 bytes");
    }
    return packet == PACKET_FLUSH ||
           FAIL(err, "the body does not start with a whole list of commands");
}

static void add_packet(struct buf *out, const char *prefix, struct span data)
{
    buf_printf(out, "%04zx%s", LENGTH_SIZE + strlen(prefix) + data.len, prefix);
    buf_add(out, data);
}

void git_push_add_report(struct buf *out, const struct git_push *push,
                         const struct inspect_result *results)
{
    AUTO_BUF struct buf report = {0};
    add_packet(&report, "unpack ", SPAN("ok\n"));
    for (size_t i = 0; i < push->count; i++) {
        struct span reason = results[i].refusal ? results[i].reason
                                                : SPAN("another ref in this push is not allowed");
        AUTO_FREE char *line =
            mem_format("%.*s postern: %.*s\n", SPAN_ARGS(push->updates[i].name), SPAN_ARGS(reason));
        add_packet(&report, "ng ", span_of(line));
    }
    buf_add_text(&report, FLUSH);

    if (!push->wants_side_band) {
        buf_add(out, buf_span(&report));
        return;
    }
    for (struct span rest = buf_span(&report); rest.len;)
        add_packet(out, "\1", span_take(&rest, BAND_DATA_MAX));
    buf_add_text(out, FLUSH);
}
