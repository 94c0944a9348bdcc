#include "cli/audit/summary.h"

#include <inttypes.h>
#include <stdio.h>

#include "cli/audit/generalize.h"
#include "cli/audit/request_counts.h"
#include "common/log.h"
#include "common/text.h"
#include "policy/file/run_policy.h"

#define FLAGS_SHOWN_MAX 8
#define CAUSES_SHOWN_MAX 6
#define FLAG_LENGTH_MAX 300

/* What follows "N requests to HOST". */
static const struct {
    const char *code, *words;
} causes[] = {
    {"denied", "refused by a deny rule, which no flag lifts"},
    {"approval_denied", "refused approval"},
    {"approval_timeout", "not approved in time; `postern approvals --watch` prompts for them"},
    {"foreign_credential", "refused for carrying a key that is not one of this run's placeholders"},
    {"token_scope", "refused for carrying a placeholder outside its credential's hosts or places"},
    {"token_invalid", "refused for carrying a token that is unknown, spent or revoked"},
    {"address_blocked", "refused because its address is not public; see network.private"},
    {"host_mismatch", "refused because TLS and the Host header name different hosts"},
    {"bad_request", "refused as malformed"},
    {"secret_in_response", "met a secret in a compressed response, which cannot be scrubbed"},
    {"upstream_tls", "failed in TLS with the server; if its CA is your own, see network.trust"},
    {"upstream_failed", "failed because the server could not be reached, or broke off"},
    {"upstream_timeout", "failed because the server did not answer in time"},
};

static void add_cause(struct buf *out, const struct tally_entry *entry, const char *code)
{
    if (tally_has_error(entry, "not_allowed")) {
        buf_add_text(out, entry->is_narrowed
                              ? "refused by a role, or after the session was narrowed"
                              : "refused; the address is not public, so allow it only with care");
        return;
    }
    if (tally_has_error(entry, "bad_request") && entry->target.host.name[0] &&
        span_equal(entry->target.method, SPAN("CONNECT"))) {
        buf_add_text(out, "failed in the client's TLS handshake; have it trust $SSL_CERT_FILE");
        return;
    }
    if (span_equal(span_of(json_string_value(json_object_get(entry->record, "by"))), SPAN("opa"))) {
        buf_printf(out, "refused because OPA did not allow it (%s)", code);
        return;
    }
    size_t i = 0;
    while (i < COUNT_OF(causes) && strcmp(causes[i].code, code) != 0)
        i++;
    buf_printf(out, "%s (%s)", i < COUNT_OF(causes) ? causes[i].words : "refused", code);
    if (tally_has_error(entry, "denied") && entry->rule)
        buf_printf(out, ": %s", entry->rule);
}

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* `counts` has one for each line, and a last one for the causes that get no line. */
static void count_cause(struct strlist *lines, uint64_t *counts, const struct tally_entry *entry,
                        struct tally_failure cause)
{
    AUTO_BUF struct buf line = {0};
    if (entry->target.host.name[0])
        tally_add_origin(&line, &entry->target);
    buf_add_text(&line, buf_len(&line) ? " " : "an invalid host ");
    add_cause(&line, entry, cause.code);

    if (lines->count < CAUSES_SHOWN_MAX)
        strlist_add_once(lines, buf_span(&line));
    size_t at = 0;
    while (at < lines->count && strcmp(lines->items[at], buf_text(&line)) != 0)
        at++;
    counts[at] += cause.count;
}

static void print_causes(const struct tally *tally)
{
    AUTO_STRLIST struct strlist lines = {0};
    uint64_t counts[CAUSES_SHOWN_MAX + 1] = {0};

    for (size_t i = 0; i < tally->count; i++) {
        const struct tally_entry *entry = tally->entries[i];
        if (entry->error && !tally_lacks_rule(entry))
            count_cause(&lines, counts, entry, (struct tally_failure){entry->error, entry->count});
        for (size_t j = 0; j < entry->failure_count; j++)
            count_cause(&lines, counts, entry, entry->failures[j]);
    }
    for (size_t i = 0; i < lines.count; i++)
        log_line("%" PRIu64 " request%s to %s", counts[i], plural(counts[i]), lines.items[i]);
    if (counts[CAUSES_SHOWN_MAX])
        log_line("%" PRIu64 " more refused or failed; `postern audit` lists them",
                 counts[CAUSES_SHOWN_MAX]);
}

static void print_flag(const char *flag, const char *value)
{
    AUTO_BUF struct buf word = {0};
    AUTO_BUF struct buf line = {0};
    text_add_shell(&word, span_of(value));
    text_add_escaped(&line, buf_span(&word));
    fprintf(stderr, "  %s %s\n", flag, buf_text(&line));
}

static void print_flags(const struct tally *tally)
{
    AUTO_FREE const struct target **targets = mem_array(tally->count, sizeof(void *));
    AUTO_STRLIST struct strlist rules = {0};
    size_t count = 0, shown = 0;
    uint64_t requests = 0;

    for (size_t i = 0; i < tally->count; i++) {
        if (tally_lacks_rule(tally->entries[i])) {
            targets[count++] = &tally->entries[i]->target;
            requests += tally->entries[i]->count;
        }
    }
    if (count == 0)
        return;
    size_t left_out = fold_rules(targets, count, &rules);
    log_line("%" PRIu64 " request%s refused because no rule matched; to allow %s, add:", requests,
             plural(requests), requests == 1 ? "it" : "them");

    /* With --allow alone, the file's only agent would no longer be the one that runs. */
    if (!policy_is_flags_agent(tally->entries[0]->agent))
        print_flag("--agent", tally->entries[0]->agent);
    for (size_t i = 0; i < rules.count && shown < FLAGS_SHOWN_MAX; i++) {
        if (strlen(rules.items[i]) <= FLAG_LENGTH_MAX) {
            print_flag("--allow", rules.items[i]);
            shown++;
        }
    }
    if (shown < rules.count || left_out || tally->left_out)
        fputs("  and more: see `postern audit suggest`\n", stderr);
}

void audit_summary_print(const char *state, const char *instance)
{
    AUTO_TALLY struct tally tally = {0};
    struct error err;
    if (!tally_read(&tally, state, instance, NULL, &err))
        log_line("the summary of refusals is incomplete: %s", err.text);
    print_causes(&tally);
    print_flags(&tally);
}
