/* Judges what content scanning finds, and tells the proxy what to look for. */
#include "broker/authz/inspector.h"

static const char *const directions[] = {
    [SCAN_REQUESTS] = "request", [SCAN_RESPONSES] = "response"};
static const char *const places[] = {
    [SCAN_URL] = "url", [SCAN_HEADER] = "header", [SCAN_BODY] = "body"};

static void add_setting(struct buf *config, enum scan_term kind, const char *name,
                        const char *value)
{
    buf_add_byte(config, (char)kind);
    buf_add(config, span_make(name, strlen(name) + 1));
    buf_add(config, span_make(value, strlen(value) + 1));
}

static void add_places(struct buf *config, const struct credential *credential)
{
    add_setting(config, SCAN_TERM_DEFAULT_PLACES, "", "");
    if (credential->add.name)
        add_setting(config, SCAN_TERM_HEADER, credential->add.name, "");
    for (size_t i = 0; i < credential->place_count; i++) {
        const struct place *place = &credential->places[i];
        add_setting(config, place->kind == PLACE_HEADER ? SCAN_TERM_HEADER : SCAN_TERM_QUERY,
                    place->name, "");
    }
}

/* A key that foreign_ok lets through in its place is not a finding. */
static void add_foreign_places(struct buf *config, const struct access_request *request,
                               struct match_budget *budget)
{
    AUTO_CREDENTIAL_LIST struct credential_list credentials = {0};
    struct rule_query query = request_query(request);

    policy_find_foreign_ok(request->policy, request->agent, &query, budget, &credentials);
    for (size_t i = 0; i < credentials.count; i++)
        add_places(config, credentials.items[i]);
}

static bool applies(const struct access_request *request, struct match_budget *budget,
                    struct buf *config)
{
    const struct scan_settings *settings = &request->agent->scan;
    if ((!settings->modes[SCAN_REQUESTS] && !settings->modes[SCAN_RESPONSES]) ||
        request->target.scheme == SCHEME_TCP)
        return false;

    for (size_t i = 0; i < SCAN_DIRECTION_COUNT; i++)
        buf_add_byte(config, (char)settings->modes[i]);
    for (size_t i = 0; i < settings->pattern_count; i++)
        add_setting(config, SCAN_TERM_PATTERN, settings->patterns[i].name,
                    settings->patterns[i].regex);

    add_foreign_places(config, request, budget);
    return true;
}

static enum scan_direction direction_of(const struct inspect_item *finding)
{
    return finding->kind < SCAN_PLACE_COUNT ? SCAN_REQUESTS : SCAN_RESPONSES;
}

static const char *place_of(const struct inspect_item *finding)
{
    return places[finding->kind % SCAN_PLACE_COUNT];
}

/* The proxy is not trusted, so only a name from the policy reaches a record or a refusal. */
static struct span pattern_of(const struct access_request *request,
                              const struct inspect_item *finding)
{
    const struct scan_settings *settings = &request->agent->scan;
    for (size_t i = 0; i < settings->pattern_count; i++) {
        if (span_equal(finding->name, span_of(settings->patterns[i].name)))
            return finding->name;
    }
    return scan_is_built_in(finding->name) ? finding->name : SPAN("(removed)");
}

static void judge(const struct access_request *request, const void *entries,
                  const struct inspect_item *finding, struct decision *decision, struct buf *ask)
{
    enum scan_direction direction = direction_of(finding);
    (void)entries, (void)ask;
    if (request->agent->scan.modes[direction] != SCAN_BLOCK)
        return;
    if (span_equal(finding->name, SPAN(SCAN_UNREADABLE)))
        decision_refuse(decision, REFUSAL_CONTENT_BLOCKED,
                        "the %s's body is " SCAN_UNREADABLE
                        " to content scanning; it must be whole, "
                        "in UTF-8 or another charset that extends ASCII, and compressed with gzip, "
                        "deflate or nothing, as one plainly spelt header says",
                        directions[direction]);
    else
        decision_refuse(decision, REFUSAL_CONTENT_BLOCKED,
                        "content scanning found the pattern %.*s in the %s's %s",
                        SPAN_ARGS(pattern_of(request, finding)), directions[direction],
                        place_of(finding));
}

static const char *event(const struct inspect_item *finding)
{
    (void)finding;
    return "scan";
}

static void record(struct audit *audit, const struct access_request *request,
                   const struct inspect_item *finding)
{
    audit_text(audit, "direction", directions[direction_of(finding)]);
    audit_text(audit, "place", place_of(finding));
    audit_span(audit, "pattern", pattern_of(request, finding));
}

const struct inspector_judge scan_inspector_judge = {applies, NULL, judge, event, record};
