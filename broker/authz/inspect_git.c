/* Judges the refs that a push would change. */
#include "broker/authz/inspection.h"
#include "broker/authz/judge.h"
#include "broker/session/session.h"

static bool applies(const struct request *request, struct span *terms)
{
    (void)terms;
    return git_covers(&request->session->agent->git, &request->target);
}

static void *find_entries(const struct request *request, const struct inspect_item *last)
{
    (void)last;
    return git_find(&request->session->agent->git, &request->target, &judge_budget);
}

static void judge(const struct request *request, const void *entries,
                  const struct inspect_item *ref, struct decision *decision, struct buf *grounds)
{
    (void)grounds;
    const struct git_rules *rules = &request->session->agent->git;
    AUTO_BUF struct buf why = {0};
    if (rules->is_present && !git_allows(entries, ref->name, ref->kind != GIT_UPDATE, &why))
        decision_refuse(decision, REFUSAL_NOT_ALLOWED, "%s", buf_text(&why));
}

static const char *event(const struct inspect_item *ref)
{
    (void)ref;
    return "git_push";
}

static void record(struct audit *audit, const struct request *request,
                   const struct inspect_item *ref)
{
    struct span ids = ref->detail;
    audit_text(audit, "host", request->target.host.name);
    audit_span(audit, "ref", span_head(ref->name, GIT_REF_MAX));
    audit_span(audit, "old", span_take_until(&ids, ' '));
    audit_span(audit, "new", ids);
}

const struct inspector_judge check_git = {applies, judge, event, record, find_entries};
