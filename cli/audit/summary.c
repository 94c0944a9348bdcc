#include "cli/audit/summary.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/audit/generalize.h"
#include "cli/audit/request_counts.h"
#include "common/json.h"
#include "common/log.h"
#include "common/text.h"
#include "policy/file/load.h"

#define FLAGS_SHOWN_MAX 8
#define CAUSES_SHOWN_MAX 6
#define FLAG_LENGTH_MAX 300

/* Each text follows "N requests to HOST". */
static const struct {
    const char *code, *text;
} causes[] = {
    {"denied", "refused by a deny rule, which no flag lifts"},
    {"approval_denied", "not approved by the operator"},
    {"approval_timeout", "not approved in time; `postern approvals --watch` prompts for them"},
    {"foreign_credential", "refused for carrying a key that is not one of this run's placeholders"},
    {"token_scope", "refused for carrying a placeholder outside its credential's hosts or places"},
    {"token_invalid", "refused for carrying a token that is unknown, spent or revoked"},
    {"address_blocked", "refused because its address is not public; see network.private"},
    {"host_mismatch", "refused because TLS and the Host header name different hosts"},
    {"bad_request", "refused as malformed"},
    {"secret_in_response", "met a secret in a compressed response, which cannot be scrubbed"},
    {"upstream_tls", "failed in TLS: the certificate may be expired, for another name, or from a "
                     "CA that network.trust lacks"},
    {"upstream_failed", "failed because the server could not be reached, or broke off"},
    {"login_expired", "refused because your login had expired or ended"},
    {"upstream_timeout", "failed because the server did not answer in time"},
};

static const char *why_no_flag(const struct request_group *group)
{
    if (json_text(group->record, "by"))
        return "refused by a role, or after the session was narrowed";
    if (group->is_private)
        return "refused; the address is not public, so allow it only with care";
    if (group->target.scheme == SCHEME_TCP && !group->is_narrowed)
        return "refused; a tunnel there would bypass the checks on that host, so use HTTPS";
    return "refused, and no flag would help, as a deny rule, a role or a scope applies too";
}

static void add_cause(struct buf *out, const struct request_group *group, const char *code)
{
    if (request_group_has_error(group, "not_allowed")) {
        buf_add_text(out, why_no_flag(group));
        return;
    }
    if (request_group_has_error(group, "bad_request") && group->target.host.name[0] &&
        span_equal(group->target.method, SPAN("CONNECT"))) {
        buf_add_text(out, "failed in the client's TLS handshake; have it trust $SSL_CERT_FILE");
        return;
    }
    if (span_equal(span_of(json_string_value(json_object_get(group->record, "by"))), SPAN("opa"))) {
        buf_printf(out, "refused because OPA did not allow it (%s)", code);
        return;
    }
    size_t i = 0;
    while (i < COUNT_OF(causes) && strcmp(causes[i].code, code) != 0)
        i++;
    buf_printf(out, "%s (%s)", i < COUNT_OF(causes) ? causes[i].text : "refused", code);
    if (request_group_has_error(group, "denied") && group->rule)
        buf_printf(out, ": %s", group->rule);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* `totals` has a number for each line, and a last one for the causes that get no line. */
static void count_cause(struct strlist *lines, uint64_t *totals, const struct request_group *group,
                        struct request_failures cause)
{
    AUTO_BUF struct buf line = {0};
    if (group->target.host.name[0])
        rule_hint_host(&line, &group->target);
    buf_add_text(&line, buf_len(&line) ? " " : "an invalid host ");
    add_cause(&line, group, cause.code);

    if (lines->count < CAUSES_SHOWN_MAX)
        strlist_add_once(lines, buf_span(&line));
    size_t at = 0;
    while (at < lines->count && strcmp(lines->items[at], buf_text(&line)) != 0)
        at++;
    totals[at] += cause.count;
}

static void print_causes(const struct request_counts *counts)
{
    AUTO_STRLIST struct strlist lines = {0};
    uint64_t totals[CAUSES_SHOWN_MAX + 1] = {0};

    for (size_t i = 0; i < counts->count; i++) {
        const struct request_group *group = counts->groups[i];
        if (group->error && !request_group_lacks_rule(group))
            count_cause(&lines, totals, group,
                        (struct request_failures){group->error, group->count});
        for (size_t j = 0; j < group->failure_kinds; j++)
            count_cause(&lines, totals, group, group->failures[j]);
    }
    for (size_t i = 0; i < lines.count; i++)
        log_line("%" PRIu64 " request%s to %s", totals[i], plural(totals[i]), lines.items[i]);
    if (totals[CAUSES_SHOWN_MAX])
        log_line("%" PRIu64 " more refused or failed; `postern audit` lists them",
                 totals[CAUSES_SHOWN_MAX]);
}

static void print_flag(const char *flag, const char *value)
{
    AUTO_BUF struct buf word = {0};
    AUTO_BUF struct buf line = {0};
    text_add_shell(&word, span_of(value));
    text_add_escaped(&line, buf_span(&word));
    fprintf(stderr, "  %s %s\n", flag, buf_text(&line));
}

static void print_flags(const struct request_counts *counts)
{
    AUTO_FREE const struct target **targets = NULL;
    AUTO_STRLIST struct strlist rules = {0};
    size_t count = 0, shown = 0;
    uint64_t requests = 0;

    for (size_t i = 0; i < counts->count; i++) {
        const struct request_group *group = counts->groups[i];
        if (!request_group_lacks_rule(group))
            continue;
        requests += group->count;
        /* One of the user's own servers is offered whole, unless rules limit it already. */
        struct span suggestion = span_of(json_text(group->record, "suggestion"));
        if (host_is_localhost(&group->target.host) && suggestion.len &&
            !span_contains(suggestion, ' '))
            strlist_add_once(&rules, suggestion);
        else
            request_group_list_targets(group, &targets, &count);
    }
    if (requests == 0)
        return;
    size_t left_out = generalize_requests(targets, count, &rules);
    log_line("%" PRIu64 " request%s refused because no rule matched; to allow %s, add:", requests,
             plural(requests), requests == 1 ? "it" : "them");

    /* With --allow alone, the file's only agent would no longer be the one that runs. */
    if (!policy_is_flags_agent(counts->groups[0]->agent))
        print_flag("--agent", counts->groups[0]->agent);
    for (size_t i = 0; i < rules.count && shown < FLAGS_SHOWN_MAX; i++) {
        if (strlen(rules.items[i]) <= FLAG_LENGTH_MAX) {
            print_flag("--allow", rules.items[i]);
            shown++;
        }
    }
    if (shown < rules.count || left_out || counts->left_out)
        fputs("  and more: see `postern audit suggest`\n", stderr);
}

void audit_summary_print(const char *state, const char *instance)
{
    AUTO_REQUEST_COUNTS struct request_counts counts = {0};
    struct error err;
    if (!request_counts_read(&counts, state, instance, NULL, &err))
        log_line("the summary of refusals is incomplete: %s", err.text);
    print_causes(&counts);
    print_flags(&counts);
}
