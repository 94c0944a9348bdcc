/* postern explain: judges a request with the same code as the broker. It connects nowhere. */
#include <stdio.h>

#include "cli/cmdline/document.h"
#include "common/quantity.h"
#include "common/text.h"
#include "ipc/refusal.h"
#include "policy/file/locate.h"
#include "policy/google_token.h"
#include "policy/host/registry_query.h"

enum set_position {
    SET_AGENT,
    SET_ROLE,
    SET_SCOPE,
    SET_COUNT,
};

struct explain_query {
    const struct policy *policy;
    const struct agent *agent;
    const struct rule_set *chain[SET_COUNT];
    struct target target;
};

/* The fields of the output, in order. A field that stays empty is null, or left out. */
enum explain_field {
    FIELD_VERDICT,
    FIELD_REQUEST,
    FIELD_RULE,
    FIELD_SET,
    FIELD_REASON,
    FIELD_HINT,
    FIELD_OPA,
    FIELD_APPROVAL,
    FIELD_MCP,
    FIELD_GIT,
    FIELD_SCAN,
    FIELD_COUNT,
};

static const char *const field_names[FIELD_COUNT] = {
    "verdict", "request", "rule", "set", "reason", "hint", "opa", "approval", "mcp", "git", "scan"};

struct explanation {
    struct buf items[FIELD_COUNT];
};

static void explanation_free(struct explanation *answer)
{
    for (size_t i = 0; i < FIELD_COUNT; i++)
        buf_free(&answer->items[i]);
}

static bool parse_request(struct target *target, struct span method, struct span url,
                          struct error *err)
{
    bool is_connect = span_equal_nocase(method, SPAN("CONNECT"));
    *target = (struct target){.method = method, .scheme = is_connect ? SCHEME_TCP : SCHEME_HTTPS};
    url = span_head(url, MIN(span_find(url, '?'), span_find(url, '#')));
    if (span_search(url, SPAN("://")) < span_find(url, '/')) {
        if (!scheme_parse(&target->scheme, span_take_until(&url, ':')))
            return FAIL(err, "the URL's scheme is unknown; use https://, http:// or tcp://");
        span_take(&url, strlen("//"));
    }
    if (is_connect && target->scheme != SCHEME_TCP)
        return FAIL(err, "rules judge the request inside a CONNECT; give its method, such as GET");

    struct span authority = span_take(&url, span_find(url, '/'));
    if (!host_parse_authority(&target->host, &target->port, authority, err))
        return FAIL_WITHIN(err, "bad URL");
    if (target->port == 0)
        target->port = scheme_default_port(target->scheme);
    if (target->scheme == SCHEME_TCP)
        target->method = SPAN("CONNECT");
    else
        target->path = url.len ? url : SPAN("/");
    return true;
}

static bool find_sets(struct explain_query *query, const struct arguments *arguments,
                      struct rule_set *scope, struct error *err)
{
    query->agent = policy_agent(query->policy, span_of(arguments->operands[0]));
    if (!query->agent)
        return FAIL(err, "the policy has no agent \"%s\"; name one of those under \"agents\"",
                    arguments->operands[0]);
    query->chain[SET_AGENT] = &query->agent->rules;

    const char *name = arguments_value(arguments, "role");
    const struct role *role = policy_role(query->policy, span_of(name));
    if (name && !role)
        return FAIL(err, "the policy has no role \"%s\"; name one of those under \"roles\"", name);
    query->chain[SET_ROLE] = role ? &role->rules : NULL;

    const char *rule;
    for (size_t i = 0; (rule = arguments_value_at(arguments, "scope", i)); i++) {
        TRY(rule_set_add(scope, VERDICT_ALLOW, span_of(rule), err));
        query->chain[SET_SCOPE] = scope;
    }
    return true;
}

static void add_request(struct buf *out, const struct target *target)
{
    bool is_default_port = target->port == scheme_default_port(target->scheme);
    buf_printf(out, "%.*s %s://", SPAN_ARGS(target->method), scheme_name(target->scheme));
    host_format_authority(out, &target->host, is_default_port ? 0 : target->port);
    buf_add(out, target->path);
}

/* Sets `why` if the proxy would refuse the URL's address. A name is not resolved here. */
static bool check_address(const struct explain_query *query, const char **why, struct error *err)
{
    const struct target *target = &query->target;
    if (!target->host.is_address ||
        policy_allows_private_address(query->policy, query->agent, &query->agent->rules, target,
                                      UNLIMITED_BUDGET))
        return true;

    AUTO_FREE struct address *own = NULL;
    size_t own_count = 0;
    if (!address_list_own(&own, &own_count))
        return FAIL_ERRNO(err, "cannot list this host's addresses");
    *why = address_restriction(&target->host.address, own, own_count);
    return true;
}

static const char *const set_names[SET_COUNT] = {"agent", "role", "scope"};

static void explain_opa(const struct explain_query *query, struct buf *out)
{
    if (query->policy->opa.url)
        buf_printf(out, "%s would be asked, and must allow it too", query->policy->opa.url);
}

static void explain_approval(const struct explain_query *query, bool is_unlisted, struct buf *out)
{
    buf_add_text(out, is_unlisted ? "asked for by the agent's `unlisted: ask`" : "");
    for (enum set_position position = SET_AGENT; position < SET_COUNT; position++) {
        AUTO_STRLIST struct strlist rules = {0};
        if (query->chain[position])
            rule_set_list_asks(query->chain[position], &(struct rule_query){&query->target},
                               UNLIMITED_BUDGET, &rules);
        for (size_t i = 0; i < rules.count; i++)
            buf_printf(out, "%s the %s's `%s`", buf_len(out) ? " and" : "asked for by",
                       set_names[position], rules.items[i]);
    }
    buf_add_text(out, "; it waits up to ");
    quantity_format_duration(out, (int64_t)query->policy->limits.items[LIMIT_APPROVAL_TIMEOUT]);
}

static void explain_scan(const struct explain_query *query, struct buf *out)
{
    const enum scan_mode *modes = query->agent->scan.modes;
    if (!modes[SCAN_REQUESTS] && !modes[SCAN_RESPONSES])
        return;
    if (query->target.scheme == SCHEME_TCP)
        buf_add_text(out, "nothing in a tunnel is scanned");
    else
        buf_printf(out, "requests: %s, responses: %s", scan_mode_names[modes[SCAN_REQUESTS]],
                   scan_mode_names[modes[SCAN_RESPONSES]]);
}

/* The checks that a request must still pass after the rules. */
static void explain_layers(const struct explain_query *query, struct judgement judgement,
                           struct explanation *answer)
{
    explain_opa(query, &answer->items[FIELD_OPA]);
    if (judgement.verdict == VERDICT_ASK)
        explain_approval(query, judgement.is_unlisted, &answer->items[FIELD_APPROVAL]);
    mcp_explain(&answer->items[FIELD_MCP], &query->agent->mcp, &query->target);
    git_explain(&answer->items[FIELD_GIT], &query->agent->git, &query->target);
    explain_scan(query, &answer->items[FIELD_SCAN]);
}

/* Gives the verdict's name, or the code of the refusal that takes its place, or NULL. */
static const char *judge(const struct explain_query *query, struct explanation *answer,
                         struct error *err)
{
    const struct target *target = &query->target;
    struct buf *reason = &answer->items[FIELD_REASON];
    struct error mistake;
    if (!target_check(target, &mistake)) {
        buf_add_text(reason, mistake.text);
        return refusal_info(REFUSAL_BAD_REQUEST)->code;
    }

    const struct credential *google = google_token_credential(query->agent, target);
    struct judgement judgement =
        google ? google_token_judge(query->chain, SET_COUNT, target, google, UNLIMITED_BUDGET)
               : verdict_judge(query->chain, SET_COUNT, &(struct rule_query){target},
                               UNLIMITED_BUDGET);
    const char *set = set_names[judgement.set];
    const char *blocked_as = NULL;
    buf_add_text(&answer->items[FIELD_SET], set);
    if (judgement.rule)
        buf_add_text(&answer->items[FIELD_RULE], judgement.rule->text);

    if (judgement.is_overrun) {
        buf_printf(reason, "the path takes too long to match against the rules of the %s", set);
    } else if (judgement.verdict == VERDICT_NOT_ALLOWED) {
        buf_printf(reason, "no rule of the %s matches", set);
        rule_hint(&answer->items[FIELD_HINT], target, NULL, 0);
    } else if (google && !judgement.rule) {
        buf_printf(reason, "Postern answers it with a token of credential %s", google->name);
    } else if (!judgement.rule && !judgement.is_unlisted) {
        buf_printf(reason, "%.*s is always refused", SPAN_ARGS(judgement.method));
    } else if (judgement.verdict != VERDICT_DENY && !check_address(query, &blocked_as, err)) {
        return NULL;
    } else if (blocked_as) {
        buf_printf(reason, "%s is %s, and no rule names it", target->host.name, blocked_as);
        rule_hint(&answer->items[FIELD_HINT], target, NULL, 0);
        return refusal_info(REFUSAL_ADDRESS_BLOCKED)->code;
    } else if (judgement.verdict != VERDICT_DENY) {
        if (judgement.is_unlisted) {
            buf_add_text(reason, "no rule of the agent matches");
            rule_hint(&answer->items[FIELD_HINT], target, NULL, 0);
        }
        explain_layers(query, judgement, answer);
    }
    return verdict_name(judgement.verdict);
}

static void print_answer(const struct explanation *answer, bool as_json)
{
    json_auto_t *document = mem_check(json_object());
    AUTO_BUF struct buf lines = {0};
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        struct span value = buf_span(&answer->items[i]);
        json_object_set_new(document, field_names[i],
                            value.len ? document_string(value) : json_null());
        if (value.len) {
            buf_printf(&lines, "%-9s", field_names[i]);
            text_add_escaped(&lines, value);
            buf_add_byte(&lines, '\n');
        }
    }
    if (as_json)
        document_print(document, JSON_COMPACT);
    else
        fputs(buf_text(&lines), stdout);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *path = policy_locate(arguments_value(arguments, "config"), err);
    AUTO_POLICY struct policy *policy =
        path ? policy_load_asking(&(struct load_options){path}, err) : NULL;
    AUTO_RULE_SET struct rule_set scope = {0};
    struct explain_query query = {.policy = policy};
    if (!policy || !find_sets(&query, arguments, &scope, err) ||
        !parse_request(&query.target, span_trim(span_of(arguments->operands[1])),
                       span_trim(span_of(arguments->operands[2])), err))
        return STATUS_USAGE;

    AUTO(explanation_free) struct explanation answer = {0};
    const char *verdict = judge(&query, &answer, err);
    if (!verdict)
        return STATUS_FAILED;
    buf_add_text(&answer.items[FIELD_VERDICT], verdict);
    add_request(&answer.items[FIELD_REQUEST], &query.target);
    print_answer(&answer, arguments_has(arguments, "json"));
    return strcmp(verdict, verdict_name(VERDICT_ALLOW)) == 0 ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_explain = {
    .name = "explain",
    .operands = "AGENT METHOD URL",
    .summary = "Show the verdict on a request, and the rule that decides it",
    .details = "It reads the policy file and connects nowhere. Exits with 0 only for allow.",
    .flags =
        (const struct flag[]){
            {"role", "ROLE", "Judge as a session with this role"},
            {"scope", "RULE", "Judge as a session with this scope", .repeats = true},
            {0},
        },
    .takes_json = true,
    .run = run,
};
