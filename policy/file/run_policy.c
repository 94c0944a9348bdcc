/* Each flag is read as a small part of an agent, with the flag's name where a file's would be. */
#include "policy/file/run_policy.h"

#include <stdlib.h>

#include "common/variable.h"
#include "policy/file/agents.h"
#include "policy/file/load.h"

#define FLAGS_AGENT "run"

static const struct {
    const char *flag, *key;
} plain_flags[] = {
    {"--service", "services"},
    {"--deny", "deny"},
    {"--ask", "ask"},
    {"--allow", "allow"},
};

static json_t *values_of(const json_t *document, const char *flag)
{
    return json_object_get(document, flag + strlen("--"));
}

static bool has_rule_flags(const json_t *document)
{
    size_t count = json_array_size(values_of(document, "--secret"));
    for (size_t i = 0; i < COUNT_OF(plain_flags); i++)
        count += json_array_size(values_of(document, plain_flags[i].flag));
    return count > 0;
}

static struct node *new_node(struct document *nodes, enum node_kind kind, struct span text)
{
    return node_new(nodes, kind, POSITION_NONE, text);
}

static void set(struct document *nodes, struct node *map, const char *key, const struct node *value)
{
    node_add(map, new_node(nodes, NODE_TEXT, span_of(key)), value);
}

static void read_flag(struct reader *reader, const char *key, struct span value)
{
    AUTO_DOCUMENT struct document nodes = {0};
    struct node *part = new_node(&nodes, NODE_MAP, SPAN(""));
    set(&nodes, part, key, new_node(&nodes, NODE_TEXT, value));
    agents_read_part(reader, reader->policy->run_agent, part);
}

/* A mistaken value may be the secret itself, so nothing is repeated until it reads as a name. */
static bool split_secret(struct span text, struct span *variable, struct span *rule,
                         struct error *err)
{
    *rule = text;
    *variable = span_take_until(rule, '@');
    return (variable_is_valid(*variable) && !variable_looks_random(*variable) &&
            variable->len <= POLICY_NAME_MAX && rule->len) ||
           FAIL(err, "--secret takes the name of a variable, not its value, then @ and a rule; "
                     "write it like --secret 'API_KEY@api.example.com', with no $");
}

/* Defines the credential that all flags with this variable describe. */
static void define_secret(struct reader *reader, const json_t *flags, const char *name)
{
    AUTO_DOCUMENT struct document nodes = {0};
    AUTO_FREE char *source = mem_format("env:%s", name);
    struct node *map = new_node(&nodes, NODE_MAP, SPAN(""));
    struct node *hosts = new_node(&nodes, NODE_LIST, SPAN(""));

    for (size_t i = 0; i < json_array_size(flags); i++) {
        struct span rule = span_of(json_string_value(json_array_get(flags, i)));
        if (span_equal(span_take_until(&rule, '@'), span_of(name)))
            node_add(hosts, NULL, new_node(&nodes, NODE_TEXT, rule));
    }
    set(&nodes, map, "from", new_node(&nodes, NODE_TEXT, span_of(source)));
    set(&nodes, map, "env", new_node(&nodes, NODE_TEXT, span_of(name)));
    set(&nodes, map, "hosts", hosts);
    credentials_read(reader, name, map);
    read_flag(reader, "credentials", span_of(name));
}

static bool read_secrets(struct reader *reader, const json_t *flags, struct error *err)
{
    AUTO_STRLIST struct strlist defined = {0};
    reader->diagnostics->path = "--secret";

    for (size_t i = 0; i < json_array_size(flags) && !reader->diagnostics->total; i++) {
        struct span variable, rule;
        TRY(split_secret(span_of(json_string_value(json_array_get(flags, i))), &variable, &rule,
                         err));
        if (strlist_add_once(&defined, variable)) {
            const char *name = defined.items[defined.count - 1];
            if (policy_credential(reader->policy, variable))
                return FAIL(err,
                            "--secret: the policy has a credential \"%s\" already; grant it to an "
                            "agent and use --agent, or use another variable",
                            name);
            if (!variable_is_set(name))
                return FAIL(err, "--secret: the variable %s is not set; export it first", name);
            define_secret(reader, flags, name);
        }
        read_flag(reader, "allow", rule);
    }
    return true;
}

static bool read_flags(struct policy *policy, const struct load_terms *terms,
                       const json_t *document, struct error *err)
{
    AUTO_DIAGNOSTICS struct diagnostics diagnostics = {0};
    struct reader reader = {policy, NULL, &diagnostics, terms};

    for (size_t i = 0; i < COUNT_OF(plain_flags); i++) {
        const json_t *values = values_of(document, plain_flags[i].flag);
        diagnostics.path = plain_flags[i].flag;
        for (size_t j = 0; j < json_array_size(values); j++)
            read_flag(&reader, plain_flags[i].key,
                      span_of(json_string_value(json_array_get(values, j))));
    }
    TRY(read_secrets(&reader, values_of(document, "--secret"), err));
    if (diagnostics.total)
        return FAIL(err, "%s", diagnostics.kept[0].text);
    return agents_check_whole(policy, policy->run_agent, err) ||
           FAIL_WITHIN(err, "the flags do not fit together");
}

static void list_agents(struct buf *out, const struct policy *policy)
{
    for (size_t i = 0; i < MIN(policy->agent_count, 10); i++)
        buf_printf(out, "%s%s", i ? ", " : "", policy->agents[i]->name);
    buf_add_text(out, policy->agent_count > 10 ? ", ..." : policy->agent_count ? "" : "none");
}

/* The name decides whose persistent home it gets, so it is none of the file's. */
static struct agent *add_flags_agent(struct policy *policy)
{
    AUTO_BUF struct buf name = {0};
    buf_add_text(&name, FLAGS_AGENT);
    while (policy_agent(policy, buf_span(&name)))
        buf_add_byte(&name, '_');
    return agents_add(policy, buf_text(&name));
}

bool policy_is_flags_agent(const char *name)
{
    struct span rest = span_of(name);
    return span_take_prefix(&rest, SPAN(FLAGS_AGENT)) && strspn(rest.ptr, "_") == rest.len;
}

static bool choose_agent(struct policy *policy, const struct load_terms *terms, const char *config,
                         struct error *err)
{
    AUTO_BUF struct buf names = {0};
    list_agents(&names, policy);

    if (terms->agent && !config)
        return FAIL(err, "--agent names an agent of the policy file, and there is none; name it "
                         "with --config, or use --service, --secret and --allow alone");
    if (terms->agent) {
        policy->run_agent = table_get(&policy->agents_by_name, span_of(terms->agent));
        return policy->run_agent ||
               FAIL(err, "--agent: there is no agent \"%.128s\" in %s, which has %s", terms->agent,
                    config, buf_text(&names));
    }
    if (terms->takes_sole_agent && policy->agent_count > 1)
        policy_notice(policy, "no request is allowed: choose an agent with --agent (%s)",
                      buf_text(&names));
    bool is_sole = terms->takes_sole_agent && policy->agent_count == 1;
    policy->run_agent = is_sole ? policy->agents[0] : add_flags_agent(policy);
    return true;
}

static bool check_agent_stays(const struct policy *policy, const char *agent, const char *config,
                              struct error *err)
{
    return !agent || policy_agent(policy, span_of(agent)) ||
           FAIL(err,
                "%s has no agent \"%s\", and this run is that agent; put it back, or stop the run "
                "with `postern session end`",
                config, agent);
}

/* The broker would find this too, but only after the sandbox has begun to be built. */
static bool check_service_keys(const struct agent *agent, struct error *err)
{
    for (size_t i = 0; i < agent->credential_count; i++) {
        const struct credential *credential = agent->credentials[i];
        const struct source *source = &credential->source;
        if (credential->service && source->kind == SOURCE_ENV && !variable_is_set(source->where))
            return FAIL(err,
                        "the service %s needs a key, and the variable %s is not set; export it, or "
                        "say where the key is with a credential \"%s\" in the policy file",
                        credential->service, source->where, credential->name);
    }
    return true;
}

static void list_writable(struct policy *policy, const json_t *given)
{
    const struct strlist *own = &policy->run_agent->sandbox.write;
    for (size_t i = 0; i < json_array_size(given); i++)
        strlist_add_once(&policy->writable, span_of(json_string_value(json_array_get(given, i))));
    for (size_t i = 0; i < own->count; i++)
        strlist_add_once(&policy->writable, span_of(own->items[i]));
}

static struct policy *load_run(const char *config, json_t *document, json_t *files, bool may_ask,
                               struct error *err)
{
    if (!json_is_object(json_object_get(document, "registries")))
        json_object_set_new(document, "registries", mem_check(json_object()));

    bool is_reload = json_object_get(document, "chosen_sources") != NULL;
    if (!is_reload)
        json_object_set_new(document, "chosen_sources", mem_check(json_object()));

    const char *agent = json_string_value(json_object_get(document, "agent"));
    const struct load_terms terms = {
        .registries = json_object_get(document, "registries"),
        .may_ask = may_ask,
        .files = files,
        .writable = json_object_get(document, "writable"),
        .is_for_run = true,
        .agent = agent,
        .takes_sole_agent = !agent && !is_reload && !has_rule_flags(document),
        .chosen_sources = json_object_get(document, "chosen_sources"),
    };
    AUTO_DIAGNOSTICS struct diagnostics diagnostics = {.path = config};
    AUTO_POLICY struct policy *policy =
        config ? load_file(&diagnostics, &terms, err) : load_empty(NULL);

    size_t file_agents = policy ? policy->agent_count : 0;
    if (!policy || (is_reload && !check_agent_stays(policy, agent, config, err)) ||
        !choose_agent(policy, &terms, config, err))
        return NULL;
    /* The run keeps its agent, however many the file comes to have. */
    if (terms.takes_sole_agent && file_agents == 1)
        json_object_set_new(document, "agent", json_string(policy->run_agent->name));
    if (!read_flags(policy, &terms, document, err) ||
        (!is_reload && !check_service_keys(policy->run_agent, err)))
        return NULL;
    list_writable(policy, terms.writable);
    return TAKE(policy);
}

struct policy *policy_load_run(const char *config, json_t *document, bool may_ask,
                               struct error *err)
{
    return load_run(config, document, NULL, may_ask, err);
}

struct policy *load_with(const struct load_options *options, bool may_ask, struct error *err)
{
    if (options->run)
        return load_run(options->path, options->run, options->files, may_ask, err);
    AUTO_DIAGNOSTICS struct diagnostics own = {0};
    json_auto_t *answers = json_incref(options->registries) ?: mem_check(json_object());
    struct diagnostics *diagnostics = options->diagnostics ?: &own;
    const struct load_terms terms = {answers, may_ask, .files = options->files,
                                     .chosen_sources = options->chosen_sources,
                                     .is_for_run = options->skips_services};
    diagnostics->path = options->path;
    return options->path ? load_file(diagnostics, &terms, err) : load_empty(NULL);
}

struct policy *policy_load(const struct load_options *options, struct error *err)
{
    return load_with(options, false, err);
}
