/* Judges the refs that a push would change. */
#include "broker/authz/inspector.h"

static bool applies(const struct access_request *request, struct match_budget *budget,
                    struct buf *config)
{
    (void)budget, (void)config;
    return git_covers(&request->agent->git, &request->target);
}

static void *find_entries(const struct access_request *request, const struct inspect_item *last,
                          struct match_budget *budget)
{
    (void)last;
    return git_find(&request->agent->git, &request->target, budget);
}

static void judge(const struct access_request *request, const void *entries,
                  const struct inspect_item *ref, struct decision *decision, struct buf *ask)
{
    (void)ask;
    const struct git_rules *rules = &request->agent->git;
    AUTO_BUF struct buf reason = {0};
    if (rules->is_present && !git_allows(entries, ref->name, ref->kind != GIT_UPDATE, &reason))
        decision_refuse(decision, REFUSAL_NOT_ALLOWED, "%s", buf_text(&reason));
}

static const char *event(const struct inspect_item *ref)
{
    (void)ref;
    return "git_push";
}

static void record(struct audit *audit, const struct access_request *request,
                   const struct inspect_item *ref)
{
    struct span ids = ref->detail;
    audit_text(audit, "host", request->target.host.name);
    audit_span(audit, "ref", span_head(ref->name, GIT_REF_MAX));
    audit_span(audit, "old", span_take_until(&ids, ' '));
    audit_span(audit, "new", ids);
}

const struct inspector_judge git_inspector_judge = {applies, find_entries, judge, event, record};
