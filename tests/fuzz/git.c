/*
 * The commands of a push. The list ends at one place however the bytes come, every packet that a
 * server would take for a command is among those reported, and the refusal is well framed.
 *
 * Input: a byte for the cuts, and a request's body.
 */
#include "common/encode.h"
#include "proxy/inspect/git/push.h"
#include "tests/fuzz/fuzz.h"

/* Takes a packet that is known to be whole. False for a flush. */
static bool take_packet(struct span *bytes, struct span *line)
{
    CHECK(bytes->len >= 4 && span_all(span_head(*bytes, 4), hex_is_digit));
    size_t length = 0;
    for (int i = 0; i < 4; i++)
        length = length * 16 + (size_t)hex_value((char)take_byte(bytes));
    if (length == 0)
        return false;
    CHECK(length > 4 && length - 4 <= bytes->len);
    *line = span_take(bytes, length - 4);
    return true;
}

static bool take_ids(struct span *line)
{
    for (int i = 0; i < 2; i++) {
        size_t digits = span_take_while(line, hex_is_digit).len;
        if ((digits != 40 && digits != 64) || !span_take_prefix(line, SPAN(" ")))
            return false;
    }
    return true;
}

static void check_commands(const struct git_push *push, struct span list)
{
    size_t count = 0;
    for (struct span line; take_packet(&list, &line);) {
        line.len -= span_ends_with(line, SPAN("\n"));
        line = span_take_until(&line, '\0');
        if (!take_ids(&line))
            continue;
        CHECK(count < push->count);
        CHECK_SAME(line, push->updates[count++].name);
    }
    CHECK(count == push->count && list.len == 0);
}

static void check_report(const struct git_push *push)
{
    AUTO_FREE struct inspect_result *results = mem_array(push->count, sizeof *results);
    results[0] = (struct inspect_result){REFUSAL_BAD_REQUEST, SPAN("no")};
    AUTO_BUF struct buf out = {0};
    AUTO_BUF struct buf band = {0};
    git_push_add_report(&out, push, results);

    struct span report = buf_span(&out);
    struct span line;
    if (push->wants_side_band) {
        while (take_packet(&report, &line))
            buf_add(&band, span_skip(line, 1));
        CHECK(report.len == 0);
        report = buf_span(&band);
    }
    CHECK(take_packet(&report, &line));
    for (size_t i = 0; i < push->count; i++) {
        CHECK(take_packet(&report, &line) && span_take_prefix(&line, SPAN("ng ")));
        CHECK(span_starts_with(line, push->updates[i].name));
    }
    CHECK(!take_packet(&report, &line) && report.len == 0);
}

/* As much of the body as has come when the list is seen to end. */
static struct span wait_for_commands(struct span body, struct cutter cutter)
{
    size_t offset = 0;
    for (struct span rest = body;;) {
        cutter_take(&cutter, &rest);
        struct span come = exact_copy(span_head(body, body.len - rest.len));
        if (git_push_has_commands(come, &offset) || rest.len == 0)
            return come;
        exact_free(&come);
    }
}

void fuzz(struct span input)
{
    struct cutter cutter = cutter_of(take_byte(&input));
    AUTO_EXACT struct span come = wait_for_commands(input, cutter);
    struct git_push early = {0};
    struct git_push push = {0};
    struct span early_rest = come;
    struct span rest = input;
    struct error err;
    bool is_read = git_push_read(&push, &rest, &err);
    CHECK(git_push_read(&early, &early_rest, &err) == is_read);
    if (is_read) {
        CHECK(come.len - early_rest.len == input.len - rest.len);
        check_commands(&push, span_head(input, input.len - rest.len));
        if (push.count)
            check_report(&push);
    }
    mem_free(early.updates);
    mem_free(push.updates);
}
