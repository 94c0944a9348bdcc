/* postern audit suggest: writes a policy from the requests that agents made. */
#include <ctype.h>
#include <stdio.h>

#include "audit/log_files.h"
#include "cli/audit/generalize.h"
#include "cli/audit/request_counts.h"
#include "cli/cmdline/document.h"
#include "common/state.h"
#include "common/text.h"
#include "common/variable.h"
#include "policy/policy.h"

/* A run's `sandbox` record is among the first of its chain. */
#define OPENING_RECORDS 16

enum section {
    SECTION_ALLOWED,
    SECTION_GRANTED,
    SECTION_UNMATCHED,
    SECTION_WITHHELD,
    SECTION_PRIVATE,
    SECTION_ASKED,
    SECTION_COUNT,
};

static const struct {
    const char *heading, *before, *after;
} sections[SECTION_COUNT] = {
    [SECTION_ALLOWED] = {"", "- ", ""},
    [SECTION_GRANTED] =
        {"      # Allowed only in that session, by `postern allow` or an approval.\n", "- ",
         " # granted"},
    [SECTION_UNMATCHED] = {"      # Tried, and refused. Keep only what the agent should do.\n",
                           "- ", " # refused"},
    [SECTION_WITHHELD] = {"      # Refused by a deny rule, a scope or a guard, and so left out.\n",
                          "# - ", " # refused"},
    [SECTION_PRIVATE] = {"      # These addresses are not public, and a rule would open them.\n"
                         "      # Some of these requests may have been refused or held.\n",
                         "# - ", ""},
    [SECTION_ASKED] = {"    ask:\n", "- ", ""},
};

static enum section section_of(const struct request_group *group)
{
    /* P3: a rule that names an address turns off the check that it is public. */
    if (group->is_private)
        return SECTION_PRIVATE;
    for (size_t i = 0; i < group->failure_kinds; i++) {
        if (strcmp(group->failures[i].code, "address_blocked") == 0 && !group->has_succeeded)
            return SECTION_WITHHELD;
    }
    if (group->was_asked && !request_group_has_error(group, "denied") &&
        !request_group_has_error(group, "not_allowed"))
        return SECTION_ASKED;
    if (!group->error)
        return group->is_granted ? SECTION_GRANTED : SECTION_ALLOWED;
    return request_group_lacks_rule(group) ? SECTION_UNMATCHED : SECTION_WITHHELD;
}

/* A JSON string in ASCII is YAML too, and nothing in one can end its line. */
static void add_list(struct buf *out, const char *key, const struct strlist *texts)
{
    for (size_t i = 0; i < texts->count; i++) {
        buf_printf(out, i ? ", " : "    %s: [", key);
        text_add_json(out, span_of(texts->items[i]));
    }
    buf_add_text(out, texts->count ? "]\n" : "");
}

static void add_name(struct buf *out, const char *name)
{
    buf_add_text(out, "  ");
    if (policy_is_name(span_of(name)))
        buf_add_text(out, name);
    else
        text_add_json(out, span_of(name));
    buf_add_text(out, ":\n");
}

static bool carries_credential(const struct request_group *group, const char *credential)
{
    return !group->error && group->credential && group->target.host.name[0] &&
           (!credential || strcmp(group->credential, credential) == 0);
}

static char *guess_variable(const char *credential)
{
    char *name = mem_format("KEY_%s", credential);
    for (char *c = name; *c; c++)
        *c = ascii_is_alnum(*c) ? (char)toupper(*c) : '_';
    return name;
}

/* Plain HTTP may carry a secret only to a pinned host, and the log does not list the pins. */
static void list_hosts(struct strlist *hosts, const struct request_counts *counts,
                       const char *credential)
{
    for (size_t i = 0; i < counts->count; i++) {
        struct target target = counts->groups[i]->target;
        AUTO_BUF struct buf origin = {0};
        if (!carries_credential(counts->groups[i], credential))
            continue;
        if (!target.host.is_address || !address_is_loopback(&target.host.address))
            target.scheme = SCHEME_HTTPS;
        rule_hint_host(&origin, &target);
        strlist_add_once(hosts, buf_span(&origin));
    }
}

static void add_credential(struct buf *out, const struct request_counts *counts, const char *name)
{
    AUTO_STRLIST struct strlist variables = {0};
    AUTO_STRLIST struct strlist hosts = {0};
    const json_t *recorded = json_object_get(counts->variables, name);
    for (size_t i = 0; i < json_array_size(recorded); i++) {
        struct span variable = span_of(json_string_value(json_array_get(recorded, i)));
        if (variable_is_valid(variable))
            strlist_add_once(&variables, variable);
    }
    list_hosts(&hosts, counts, name);

    AUTO_FREE char *guess = guess_variable(name);
    add_name(out, name);
    buf_printf(out, "    from: env:%s # check this: the log does not say where a secret is kept\n",
               variables.count ? variables.items[0] : guess);
    add_list(out, "hosts", &hosts);
    add_list(out, "env", &variables);
}

static void add_rules(struct buf *out, const struct request_counts *counts, const char *agent,
                      enum section section)
{
    AUTO_FREE const struct target **targets = NULL;
    AUTO_STRLIST struct strlist rules = {0};
    size_t count = 0;

    for (size_t i = 0; i < counts->count; i++) {
        const struct request_group *group = counts->groups[i];
        if (section_of(group) == section && strcmp(group->agent, agent) == 0 &&
            group->target.host.name[0] && !request_group_has_error(group, "bad_request"))
            request_group_list_targets(group, &targets, &count);
    }
    size_t left_out = generalize_requests(targets, count, &rules);

    buf_add_text(out, count ? sections[section].heading : "");
    for (size_t i = 0; i < rules.count; i++) {
        buf_printf(out, "      %s", sections[section].before);
        text_add_json(out, span_of(rules.items[i]));
        buf_printf(out, "%s\n", sections[section].after);
    }
    if (left_out)
        buf_printf(out, "      # No rule can spell %zu more; `postern audit` lists them.\n",
                   left_out);
}

static void add_agent(struct buf *out, const struct request_counts *counts, const char *agent)
{
    AUTO_STRLIST struct strlist credentials = {0};
    for (size_t i = 0; i < counts->count; i++) {
        if (carries_credential(counts->groups[i], NULL) &&
            strcmp(counts->groups[i]->agent, agent) == 0)
            strlist_add_once(&credentials, span_of(counts->groups[i]->credential));
    }
    add_name(out, agent);
    add_list(out, "credentials", &credentials);
    buf_add_text(out, "    allow:\n");
    for (enum section section = 0; section < SECTION_COUNT; section++)
        add_rules(out, counts, agent, section);
}

static void print_policy(const struct request_counts *counts)
{
    AUTO_STRLIST struct strlist agents = {0};
    AUTO_STRLIST struct strlist credentials = {0};
    AUTO_BUF struct buf out = {0};

    for (size_t i = 0; i < counts->count; i++) {
        strlist_add_once(&agents, span_of(counts->groups[i]->agent));
        if (carries_credential(counts->groups[i], NULL))
            strlist_add_once(&credentials, span_of(counts->groups[i]->credential));
    }
    buf_add_text(&out,
                 "# From the audit log. The agent chose these requests, so read every rule.\n"
                 "# Only requests are carried over: copy your `deny`, `ask`, `mcp` and `git`\n"
                 "# rules, services and `network` settings.\n");
    if (counts->left_out)
        buf_printf(&out, "# Only the first %d different requests were read.\n", REQUEST_GROUPS_MAX);
    buf_add_text(&out, credentials.count ? "version: 1\ncredentials:\n" : "version: 1\n");
    for (size_t i = 0; i < credentials.count; i++)
        add_credential(&out, counts, credentials.items[i]);
    buf_add_text(&out, agents.count ? "agents:\n" : "agents: {} # no request was made\n");
    for (size_t i = 0; i < agents.count; i++)
        add_agent(&out, counts, agents.items[i]);
    fputs(buf_text(&out), stdout);
}

static bool opens_with(const char *state, const char *instance, const char *event, int records)
{
    struct audit_reader *reader = audit_reader_new(state, instance);
    struct audit_record record;
    struct error ignored;
    bool is_readable = audit_reader_scan(reader, &ignored);
    bool is_found = false;

    for (int i = 0; is_readable && !is_found && i < records; i++) {
        is_readable = audit_reader_next(reader, &record, &ignored) && record.fields;
        is_found = is_readable && strcmp(document_text(record.fields, "event"), event) == 0;
    }
    audit_reader_free(reader);
    return is_found;
}

/* The latest run, or if there has been none the latest instance. */
static char *find_latest(const char *state, struct error *err)
{
    AUTO_FREE char *logs = state_path(state, STATE_AUDIT);
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    if (!audit_list(logs, NULL, NULL, &listing, err))
        return NULL;

    for (size_t i = listing.count; i--;) {
        AUTO_FREE char *instance = span_dup(listing.chains[i].instance);
        if (opens_with(state, instance, "sandbox", OPENING_RECORDS))
            return TAKE(instance);
    }
    for (size_t i = listing.count; i--;) {
        /* The chain of a `postern secret` has its changes right after its `start`. */
        AUTO_FREE char *instance = span_dup(listing.chains[i].instance);
        if (!opens_with(state, instance, "store_change", 2))
            return TAKE(instance);
    }
    error_format(err, "%s has no audit log yet; use `postern run` first", state);
    return NULL;
}

static bool suggest(const struct arguments *arguments, struct error *err)
{
    const char *instance = arguments_value(arguments, "instance");
    const char *session = arguments_value(arguments, "session");
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    TRY(state);
    AUTO_FREE char *latest = instance || session ? NULL : find_latest(state, err);
    TRY(instance || session || latest);

    AUTO_REQUEST_COUNTS struct request_counts counts = {0};
    TRY(request_counts_read(&counts, state, instance ?: latest, session, err));
    if (!counts.has_session && !latest)
        return FAIL(err, "the audit log in %s has no such session; `postern audit` shows all ids",
                    state);
    print_policy(&counts);
    return true;
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    return suggest(arguments, err) ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_audit_suggest = {
    .name = "audit suggest",
    .summary = "Print a policy for what the latest run did or tried",
    .details = "Ids and many siblings become * or **. What was refused is marked.",
    .flags = (const struct flag[]){{"session", "ID", "Only this session's requests"}, {0}},
    .takes_instance = true,
    .run = run,
};
