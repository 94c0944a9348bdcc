/* Judges what content scanning finds, and tells the proxy what to look for. */
#include "broker/authz/inspection.h"
#include "broker/authz/judge.h"
#include "broker/broker.h"

static const char *const directions[] = {
    [SCAN_REQUESTS] = "request", [SCAN_RESPONSES] = "response"};
static const char *const places[] = {
    [SCAN_URL] = "url", [SCAN_HEADER] = "header", [SCAN_BODY] = "body"};

static void add_term(struct buf *terms, enum scan_term kind, const char *name, const char *value)
{
    buf_add_byte(terms, (char)kind);
    buf_add(terms, span_make(name, strlen(name) + 1));
    buf_add(terms, span_make(value, strlen(value) + 1));
}

static void add_places(struct buf *terms, const struct credential *credential)
{
    add_term(terms, SCAN_TERM_DEFAULT_PLACES, "", "");
    if (credential->add.name)
        add_term(terms, SCAN_TERM_HEADER, credential->add.name, "");
    for (size_t i = 0; i < credential->place_count; i++) {
        const struct place *place = &credential->places[i];
        add_term(terms, place->kind == PLACE_HEADER ? SCAN_TERM_HEADER : SCAN_TERM_QUERY,
                 place->name, "");
    }
}

static void add_foreign_places(struct buf *terms, const struct request *request)
{
    const struct policy *policy = request->session->broker->policy;
    AUTO_CREDENTIAL_LIST struct credential_list found = {0};
    policy_find_foreign_ok(policy, request->session->agent, QUERY_OF(request), &judge_budget,
                           &found);
    for (size_t i = 0; i < found.count; i++)
        add_places(terms, found.items[i]);
}

static bool applies(const struct request *request, struct span *terms)
{
    /* Each lease is sent before the next is made. */
    static struct buf made;
    const struct scan_settings *settings = &request->session->agent->scan;
    if ((!settings->modes[SCAN_REQUESTS] && !settings->modes[SCAN_RESPONSES]) ||
        request->target.scheme == SCHEME_TCP)
        return false;

    buf_truncate(&made, 0);
    for (size_t i = 0; i < SCAN_DIRECTION_COUNT; i++)
        buf_add_byte(&made, (char)settings->modes[i]);
    for (size_t i = 0; i < settings->pattern_count; i++)
        add_term(&made, SCAN_TERM_PATTERN, settings->patterns[i].name, settings->patterns[i].regex);

    add_foreign_places(&made, request);
    *terms = buf_span(&made);
    return true;
}

static enum scan_direction direction_of(const struct inspect_item *subject)
{
    return subject->kind < SCAN_PLACE_COUNT ? SCAN_REQUESTS : SCAN_RESPONSES;
}

static const char *place_of(const struct inspect_item *subject)
{
    return places[subject->kind % SCAN_PLACE_COUNT];
}

/* Only the policy's own words reach a record or a refusal. A reload may have taken the name. */
static struct span pattern_of(const struct request *request, const struct inspect_item *subject)
{
    const struct scan_settings *settings = &request->session->agent->scan;
    for (size_t i = 0; i < settings->pattern_count; i++) {
        if (span_equal(subject->name, span_of(settings->patterns[i].name)))
            return subject->name;
    }
    return scan_is_built_in(subject->name) ? subject->name : SPAN("(removed)");
}

static void judge(const struct request *request, const void *entries,
                  const struct inspect_item *subject, struct decision *decision,
                  struct buf *grounds)
{
    enum scan_direction direction = direction_of(subject);
    (void)entries, (void)grounds;
    if (request->session->agent->scan.modes[direction] != SCAN_BLOCK)
        return;
    if (span_equal(subject->name, SPAN(SCAN_UNREADABLE)))
        decision_refuse(decision, REFUSAL_CONTENT_BLOCKED,
                        "the %s's body is " SCAN_UNREADABLE
                        " to content scanning; it must be whole, "
                        "in UTF-8 or another charset that extends ASCII, and compressed with gzip, "
                        "deflate or nothing, as one plainly spelt header says",
                        directions[direction]);
    else
        decision_refuse(decision, REFUSAL_CONTENT_BLOCKED,
                        "content scanning found the pattern %.*s in the %s's %s",
                        SPAN_ARGS(pattern_of(request, subject)), directions[direction],
                        place_of(subject));
}

static const char *event(const struct inspect_item *subject)
{
    (void)subject;
    return "scan";
}

static void record(struct audit *audit, const struct request *request,
                   const struct inspect_item *subject)
{
    audit_text(audit, "direction", directions[direction_of(subject)]);
    audit_text(audit, "place", place_of(subject));
    audit_span(audit, "pattern", pattern_of(request, subject));
}

const struct inspector_judge check_scan = {applies, judge, event, record};
