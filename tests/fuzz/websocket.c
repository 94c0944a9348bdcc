/*
 * A server's WebSocket frames, through the filter that scrubs them. However they are cut, it
 * refuses just what a plain reader refuses, and its own frames hold the same messages, scrubbed.
 *
 * Input: a byte for the cuts, and the frames.
 */
#include "proxy/scrub/framing/framing.h"
#include "tests/fuzz/frames.h"
#include "tests/fuzz/pipe.h"
#include "tests/unit/proxy/scrub/model.h"

#define SECRET "Zq9-made-up"
/* RFC 6455 1.3. */
#define KEY "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="
#define ACCEPT "Sec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo="

static struct scrub_set *set;

/* No form of a secret has a control character, so none lies across two messages. */
static struct span scrubbed(struct buf *messages)
{
    if (buf_len(messages))
        scrub_text(&(struct scrubbing){{set}}, buf_bytes(messages), buf_len(messages));
    return buf_span(messages);
}

static struct span up_to_last_end(struct span messages)
{
    while (messages.len && messages.ptr[messages.len - 1])
        messages.len--;
    return messages;
}

/* docs/threat-model.md: a cut can hide a secret that is broken into lines, or grown by escapes. */
static bool depends_on_cuts(struct span clean)
{
    size_t stars = 0;
    for (size_t i = 0; i < clean.len; i++) {
        if (stars > 8 * strlen(SECRET) || (stars && span_contains(SPAN("\r\n"), clean.ptr[i])))
            return true;
        stars = clean.ptr[i] == '*' ? stars + 1 : 0;
    }
    return false;
}

void fuzz(struct span input)
{
    static struct head *request;
    if (!request) {
        request = pipe_head(0, SPAN(KEY));
        set = scrub_set_new();
        CHECK(add_to_set(set, 1, SPAN(SECRET)));
    }
    struct cutter cutter = cutter_of(take_byte(&input));
    struct head *head = pipe_head(101, SPAN(ACCEPT));
    struct scrubbing scrubbing = {{set}};
    head->upgrade = SPAN("websocket");
    AUTO_PIPE struct pipe pipe;
    pipe_init(&pipe, head, input, cutter);
    pipe_run(&pipe, filter_websocket(&pipe.bottom, request, &scrubbing));

    AUTO_FRAMES struct frames sent = {0};
    AUTO_FRAMES struct frames got = {0};
    frames_read(&sent, input);
    frames_read(&got, buf_span(&pipe.body));
    CHECK(!got.is_malformed);
    CHECK(pipe.why ? sent.is_malformed : !sent.is_malformed || sent.ends_in_header);
    CHECK_SAME(scrubbed(&sent.control), buf_span(&got.control));
    /* Of a message that has not ended, the scrubber may still hold some. */
    AUTO_EXACT struct span original = exact_copy(buf_span(&sent.data));
    struct span wanted = scrubbed(&sent.data);
    bool may_miss = depends_on_cuts(wanted);
    CHECK(buf_len(&got.data) <= wanted.len);
    for (size_t i = 0; i < buf_len(&got.data); i++) {
        char c = buf_span(&got.data).ptr[i];
        CHECK(c == wanted.ptr[i] || (may_miss && c == original.ptr[i]));
    }
    CHECK(buf_len(&got.data) >= up_to_last_end(wanted).len);
    CHECK(!has_text(buf_span(&got.data), SPAN(SECRET)));
}
