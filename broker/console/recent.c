#include "broker/console/recent.h"

#include <inttypes.h>

#include "common/json.h"
#include "common/text.h"
#include "policy/rules/rule.h"

/* A quote within a value is escaped, so an agent's text cannot pass for a field. */
#define HAS_FIELD(record, key, value) contains(record, SPAN(",\"" key "\":\"" value "\""))

static bool contains(struct span text, struct span wanted)
{
    return span_search(text, wanted) < text.len;
}

static void count(struct recent *recent, bool is_allowed)
{
    int64_t now = clock_steady() / RECENT_STEP;
    struct recent_step *step = &recent->steps[now % RECENT_STEPS];
    if (step->number != now)
        *step = (struct recent_step){now};
    ++*(is_allowed ? &step->allowed : &step->refused);
}

static void drop_oldest(struct recent *recent)
{
    char **oldest = &recent->records[recent->first++ % RECENT_RECORDS_MAX];
    recent->bytes -= strlen(*oldest);
    mem_free(TAKE(*oldest));
}

void recent_add(struct recent *recent, struct span record)
{
    if (HAS_FIELD(record, "event", "request"))
        count(recent, HAS_FIELD(record, "verdict", "allow"));
    else if (!HAS_FIELD(record, "event", "response") && !HAS_FIELD(record, "verdict", "deny"))
        return;

    if (recent->next - recent->first == RECENT_RECORDS_MAX)
        drop_oldest(recent);
    recent->records[recent->next++ % RECENT_RECORDS_MAX] = span_dup(record);
    recent->bytes += record.len;
    while (recent->bytes > RECENT_BYTES_MAX)
        drop_oldest(recent);
}

void recent_free(struct recent *recent)
{
    while (recent->first < recent->next)
        drop_oldest(recent);
}

static void add_hint(struct buf *out, struct span record)
{
    struct error ignored;
    json_auto_t *fields = json_read(record, &ignored);
    struct target target = {
        .method = span_of(json_text(fields, "method")),
        .port = (uint16_t)json_integer_value(json_object_get(fields, "port")),
        .path = span_of(json_text(fields, "path")),
    };
    if (!scheme_parse(&target.scheme, span_of(json_text(fields, "scheme"))) ||
        !host_parse(&target.host, span_of(json_text(fields, "host")), &ignored) ||
        !target_check(&target, &ignored))
        return;

    AUTO_BUF struct buf rule = {0};
    rule_hint(&rule, &target, NULL, 0);
    if (!buf_len(&rule))
        return;
    buf_add_text(out, ",\"hint\":");
    text_add_json(out, buf_span(&rule));
}

static void add_record(struct buf *out, struct span record)
{
    buf_add(out, span_head(record, record.len - strlen("}")));
    if (HAS_FIELD(record, "event", "request") && HAS_FIELD(record, "error", "not_allowed"))
        add_hint(out, record);
    buf_add_byte(out, '}');
}

static void add_traffic(struct buf *out, const struct recent *recent)
{
    int64_t now = clock_steady() / RECENT_STEP;
    for (int64_t number = now - RECENT_STEPS + 1; number <= now; number++) {
        struct recent_step step = recent->steps[(number + RECENT_STEPS) % RECENT_STEPS];
        if (step.number != number)
            step = (struct recent_step){0};
        buf_printf(out, "[%" PRIu64 ",%" PRIu64 "]%s", step.allowed, step.refused,
                   number < now ? "," : "");
    }
}

void recent_write(const struct recent *recent, uint64_t from, struct buf *out)
{
    from = MAX(from, recent->first);
    buf_printf(out,
               "{\"now\":%" PRId64 ",\"first\":%" PRIu64 ",\"next\":%" PRIu64 ",\"step\":%" PRId64
               ",\"traffic\":[",
               clock_wall(), from, recent->next, RECENT_STEP);
    add_traffic(out, recent);
    buf_add_text(out, "],\"records\":[");
    for (uint64_t number = from; number < recent->next; number++) {
        if (number > from)
            buf_add_byte(out, ',');
        add_record(out, span_of(recent->records[number % RECENT_RECORDS_MAX]));
    }
    buf_add_text(out, "]}\n");
}
