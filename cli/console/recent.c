#include "cli/console/recent.h"

#include "audit/log_files.h"
#include "audit/reader.h"
#include "common/clock.h"
#include "common/state.h"
#include "policy/rules/rule.h"

#define RECORDS_MAX 4096
#define BYTES_MAX (2 * MIB)
/* The traffic chart has this many bars, each for this long. */
#define STEPS 60
#define STEP (5 * CLOCK_SECOND)

/*
 * Under load most records are dropped before a page asks for them, so they are sorted without
 * parsing. A quote within a value is escaped, so an agent's text cannot pass for a field.
 */
#define HAS_FIELD(record, key, value) \
    (span_search(record, SPAN(",\"" key "\":\"" value "\"")) < (record).len)

struct traffic_step {
    int64_t number; /* the wall time, divided by STEP */
    json_int_t allowed, refused;
};

struct recent_records {
    char *logs;
    const char *instance;
    struct audit_lines lines; /* the file that is being read */

    char *records[RECORDS_MAX]; /* a ring */
    uint64_t first, next;       /* records are numbered from 0, and these are the ones kept */
    size_t bytes;
    struct traffic_step steps[STEPS]; /* a ring */
};

struct recent_records *recent_new(const char *state, const char *instance)
{
    struct recent_records *recent = NEW(struct recent_records);
    recent->logs = state_path(state, STATE_AUDIT);
    recent->instance = instance;
    return recent;
}

static void count_request(struct recent_records *recent, int64_t time, bool is_allowed)
{
    struct traffic_step *step = &recent->steps[(uint64_t)(time / STEP) % STEPS];
    if (step->number != time / STEP)
        *step = (struct traffic_step){time / STEP};
    ++*(is_allowed ? &step->allowed : &step->refused);
}

static void drop_oldest(struct recent_records *recent)
{
    char **oldest = &recent->records[recent->first++ % RECORDS_MAX];
    recent->bytes -= strlen(*oldest);
    mem_free(TAKE(*oldest));
}

/* Keeps a request, a response, or an inspector's refusal. */
static void add_record(struct recent_records *recent, struct span record)
{
    struct chain_line line;
    int64_t time;
    if (!chain_parse_line(record, &line) || !clock_parse(line.time, &time))
        return;
    if (span_equal(line.event, SPAN("request")))
        count_request(recent, time, HAS_FIELD(record, "verdict", "allow"));
    else if (!span_equal(line.event, SPAN("response")) && !HAS_FIELD(record, "verdict", "deny"))
        return;

    if (recent->next - recent->first == RECORDS_MAX)
        drop_oldest(recent);
    char *copy = recent->records[recent->next++ % RECORDS_MAX] = span_dup(record);
    recent->bytes += strlen(copy);
    while (recent->bytes > BYTES_MAX)
        drop_oldest(recent);
}

/*
 * The paths of an instance's files sort in the order of writing. A file that cannot be read, as
 * after retention has removed it, is skipped: the page is no evidence, and the log is.
 */
void recent_follow(struct recent_records *recent)
{
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    struct error ignored;
    if (!audit_list(recent->logs, NULL, recent->instance, &listing, &ignored) || !listing.count)
        return;

    const struct audit_chain *chain = &listing.chains[listing.count - 1];
    for (size_t i = 0; i < chain->file_count; i++) {
        AUTO_FREE char *path = chain_file_path(recent->logs, chain->name, chain->files[i]);
        int order = strverscmp(path, recent->lines.path ?: "");
        if (order < 0)
            continue;
        if (order > 0) {
            audit_lines_free(&recent->lines);
            recent->lines.path = TAKE(path);
        }
        for (struct span line; audit_lines_next(&recent->lines, &line, &ignored) == AUDIT_LINE;)
            add_record(recent, line);
    }
}

static void add_hint(json_t *record)
{
    struct error ignored;
    struct target target;
    if (!audit_record_target(record, &target) || !target_check(&target, &ignored))
        return;

    AUTO_BUF struct buf rule = {0};
    rule_hint(&rule, &target, NULL, 0);
    if (buf_len(&rule))
        json_object_set_new(record, "hint", json_string(buf_text(&rule)));
}

json_t *recent_report(struct recent_records *recent, uint64_t from)
{
    json_t *records = mem_check(json_array()), *traffic = mem_check(json_array());
    recent_follow(recent);
    int64_t now = clock_wall();

    from = MAX(from, recent->first);
    for (uint64_t number = from; number < recent->next; number++) {
        struct span text = span_of(recent->records[number % RECORDS_MAX]);
        json_t *record = json_loadb(text.ptr, text.len, JSON_ALLOW_NUL, NULL);
        if (HAS_FIELD(text, "event", "request") && HAS_FIELD(text, "error", "not_allowed"))
            add_hint(record);
        json_array_append_new(records, record);
    }
    for (int64_t number = now / STEP - STEPS + 1; number <= now / STEP; number++) {
        struct traffic_step step = recent->steps[(uint64_t)number % STEPS];
        if (step.number != number)
            step = (struct traffic_step){0};
        json_array_append_new(traffic, json_pack("[II]", step.allowed, step.refused));
    }
    return mem_check(json_pack("{sIsIsIsIsoso}", "now", (json_int_t)now, "first", (json_int_t)from,
                               "next", (json_int_t)recent->next, "step", (json_int_t)STEP,
                               "traffic", traffic, "records", records));
}
