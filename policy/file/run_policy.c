/* Each flag is read as a small part of an agent, with the flag's name where a file's would be. */
#include "common/clock.h"
#include "common/variable.h"
#include "policy/file/load.h"
#include "policy/file/sections.h"

#define FLAGS_AGENT "run"

static const struct {
    const char *flag, *key;
} plain_flags[] = {
    {"--service", "services"}, {"--deny", "deny"},         {"--ask", "ask"},
    {"--allow", "allow"},      {"--unlisted", "unlisted"},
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
    /* --unlisted adds no rule, so it does not take the place of the file's only agent. */
    return count > json_array_size(values_of(document, "--unlisted"));
}

/* The first load leaves "chosen_sources" in the document. */
static bool is_reload(const json_t *document)
{
    return json_object_get(document, "chosen_sources") != NULL;
}

/* With no flag that chooses or makes an agent, a run takes the file's agent if it has just one. */
static bool wants_sole_agent(const json_t *document)
{
    return !json_string_value(json_object_get(document, "agent")) && !is_reload(document) &&
           !has_rule_flags(document);
}

const char *run_agent_name(const json_t *run, const struct node *agents)
{
    if (wants_sole_agent(run) && agents->count == 1)
        return agents->entries[0].key->text.ptr;
    return json_string_value(json_object_get(run, "agent"));
}

static void read_flag(struct policy_reader *reader, const char *key, struct span value)
{
    AUTO_NODE_TREE struct node_tree tree = {0};
    struct node *part = node_new(&tree, NODE_MAP, (struct position){0}, SPAN(""));
    node_add_text(&tree, part, key, value);
    agent_read_part(reader, reader->policy->run_agent, part);
}

/* P1: the value may be the secret itself, so no error repeats it until it reads as a name. */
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
static void define_secret(struct policy_reader *reader, const json_t *flags, const char *name)
{
    const struct position none = {0};
    AUTO_NODE_TREE struct node_tree tree = {0};
    AUTO_FREE char *source = mem_format("env:%s", name);
    struct node *map = node_new(&tree, NODE_MAP, none, SPAN(""));
    struct node *hosts = node_new(&tree, NODE_LIST, none, SPAN(""));

    for (size_t i = 0; i < json_array_size(flags); i++) {
        struct span rule = span_of(json_string_value(json_array_get(flags, i)));
        if (span_equal(span_take_until(&rule, '@'), span_of(name)))
            node_add(hosts, NULL, node_new(&tree, NODE_TEXT, none, rule));
    }
    node_add_text(&tree, map, "from", span_of(source));
    node_add_text(&tree, map, "env", span_of(name));
    node_add(map, node_new(&tree, NODE_TEXT, none, SPAN("hosts")), hosts);
    credential_read(reader, name, map);
    read_flag(reader, "credentials", span_of(name));
}

static bool read_secrets(struct policy_reader *reader, const json_t *flags, struct error *err)
{
    AUTO_STRLIST struct strlist defined = {0};
    reader->file.name = "--secret";

    for (size_t i = 0; i < json_array_size(flags) && !reader_error_count(reader); i++) {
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

/* `directories` stands in for --allow flags. The agents of the file have lists of their own. */

static KEY_READER(read_directory_rule)
{
    AUTO_RULE struct rule *rule = rule_parse(node->text, err);
    if (rule && *(const bool *)into)
        strlist_add_once(&reader->directory_rules, node->text);
    return rule != NULL;
}

/* Names are compared, and no link is followed: an agent may have made it. */
static bool is_run_directory(const json_t *document, const char *path)
{
    const json_t *names = json_object_get(document, "directory");
    struct span wanted = span_of(path);

    while (wanted.len > 1 && span_ends_with(wanted, SPAN("/")))
        wanted.len--;
    for (size_t i = 0; i < json_array_size(names); i++) {
        if (span_equal(wanted, span_of(json_string_value(json_array_get(names, i)))))
            return true;
    }
    return false;
}

static bool read_directory(struct policy_reader *reader, const struct node_entry *entry,
                           struct error *err)
{
    static const struct key_spec keys[] = {
        {"allow", read_directory_rule, SHAPE_TEXTS, "[docs.example.com]"},
        {0},
    };
    struct span name = entry->key->text;
    if (!span_starts_with(name, SPAN("/")) && !span_starts_with(name, SPAN("~/")))
        return FAIL(err, "a key of \"directories\" is a path; start it with / or ~/");
    AUTO_FREE char *steps = mem_format("%s/", name.ptr);
    if (strstr(name.ptr, "//") || strstr(steps, "/./") || strstr(steps, "/../") ||
        strstr(steps, "/*/") || strstr(steps, "/**/"))
        return FAIL(err, "a directory is matched by its name; write it as `pwd` prints it, with no "
                         "wildcard, . or ..");
    if (entry->value->kind != NODE_MAP && entry->value->kind != NODE_NULL)
        return FAIL(err, "a directory takes a map; write one like {allow: [docs.example.com]}");
    AUTO_FREE char *path = reader_path(reader, name, err);
    TRY(path);
    bool applies = is_run_directory(reader->options->run, path);
    if (entry->value->kind == NODE_MAP)
        reader_keys(reader, entry->value, keys, &applies);
    return true;
}

KEY_READER(section_directories)
{
    struct error cause;
    for (size_t i = 0; i < node->count; i++) {
        if (!read_directory(reader, &node->entries[i], &cause))
            reader_report(reader, node->entries[i].key, "%s", cause.text);
    }
    return true;
}

static void add_directory_rules(struct policy_reader *reader)
{
    const struct strlist *rules = &reader->directory_rules;
    reader->file.name = reader->options->path;
    for (size_t i = 0; i < rules->count; i++)
        read_flag(reader, "allow", span_of(rules->items[i]));
    if (rules->count)
        policy_notice(reader->policy, "this run also has the rules for its directory in %s",
                      reader->options->path);
}

static bool read_rule_flags(struct policy_reader *reader, const json_t *document,
                            bool uses_file_agent, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(plain_flags); i++) {
        const json_t *values = values_of(document, plain_flags[i].flag);
        reader->file.name = plain_flags[i].flag;
        for (size_t j = 0; j < json_array_size(values); j++)
            read_flag(reader, plain_flags[i].key,
                      span_of(json_string_value(json_array_get(values, j))));
    }
    TRY(read_secrets(reader, values_of(document, "--secret"), err));
    if (!uses_file_agent)
        add_directory_rules(reader);
    TRY(diagnostics_check(reader->diagnostics, err));
    return agent_check_whole(reader->policy, reader->policy->run_agent, err) ||
           FAIL_WITHIN(err, "the flags do not fit together");
}

static void list_agents(struct buf *out, const struct policy *policy)
{
    for (size_t i = 0; i < MIN(policy->agent_count, 10); i++)
        buf_printf(out, "%s%s", i ? ", " : "", policy->agents[i]->name);
    buf_add_text(out, policy->agent_count > 10 ? ", ..." : policy->agent_count ? "" : "none");
}

/* An agent's name selects its persistent home, so this one must differ from all in the file. */
static struct agent *add_flags_agent(struct policy *policy)
{
    AUTO_BUF struct buf name = {0};
    buf_add_text(&name, FLAGS_AGENT);
    while (policy_agent(policy, buf_span(&name)))
        buf_add_byte(&name, '_');
    return agent_add(policy, buf_text(&name));
}

bool policy_is_flags_agent(const char *name)
{
    struct span rest = span_of(name);
    return span_take_prefix(&rest, SPAN(FLAGS_AGENT)) && strspn(rest.ptr, "_") == rest.len;
}

static bool choose_agent(const struct policy_reader *reader, const json_t *document,
                         struct error *err)
{
    struct policy *policy = reader->policy;
    const char *path = reader->options->path;
    const char *name = json_string_value(json_object_get(document, "agent"));
    AUTO_BUF struct buf names = {0};
    list_agents(&names, policy);

    if (!name) {
        bool wants_sole = wants_sole_agent(document);
        if (wants_sole && policy->agent_count > 1 && !reader->directory_rules.count)
            policy_notice(policy, "no request is allowed: choose an agent with --agent (%s)",
                          buf_text(&names));
        policy->run_agent =
            wants_sole && policy->agent_count == 1 ? policy->agents[0] : add_flags_agent(policy);
        return true;
    }
    policy->run_agent = table_get(&policy->agents_by_name, span_of(name));
    if (policy->run_agent)
        return true;
    if (!path)
        return FAIL(err, "--agent names an agent of the policy file, and there is none; name it "
                         "with --config, or use --service, --secret and --allow alone");
    if (is_reload(document))
        return FAIL(err,
                    "%s has no agent \"%s\", and this run is that agent; put it back, or stop the "
                    "run with `postern session end`",
                    path, name);
    return FAIL(err, "--agent: there is no agent \"%.128s\" in %s, which has %s", name, path,
                buf_text(&names));
}

/* The broker would find this too, but only after the sandbox has begun to be built. */
static bool check_service_keys(const struct agent *agent, struct error *err)
{
    for (size_t i = 0; i < agent->credential_count; i++) {
        const struct credential *credential = agent->credentials[i];
        const struct source *source = &credential->source;
        bool is_unset =
            source->kind == SOURCE_ENV && credential->service && !variable_is_set(source->where);
        if (credential->expires_at && credential->expires_at <= clock_wall())
            return source_fail_login(&source->login, "has expired", err);
        if (is_unset && credential->login_command)
            return FAIL(
                err,
                "the service %s needs a key or a login, and %s; export %s, log in with `%s`, "
                "or say where the key is with a credential \"%s\" in the policy file",
                credential->service, credential->login_problem ?: "has found neither",
                source->where, credential->login_command, credential->name);
        if (is_unset)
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

bool run_read_flags(struct policy_reader *reader, struct error *err)
{
    struct policy *policy = reader->policy;
    json_t *document = reader->options->run;
    bool takes_sole_agent = wants_sole_agent(document) && policy->agent_count == 1;

    TRY(choose_agent(reader, document, err));
    TRY(read_rule_flags(reader, document,
                        takes_sole_agent || json_is_string(json_object_get(document, "agent")),
                        err));
    list_writable(policy, json_object_get(document, "writable"));

    /* An incomplete policy is loaded again, and that load is still the run's first. */
    if (json_object_size(reader->options->unanswered))
        return true;
    TRY(is_reload(document) || check_service_keys(policy->run_agent, err));
    for (size_t i = 0; i < policy->run_agent->credential_count; i++)
        logins_announce(policy, policy->run_agent->credentials[i]);
    /* The run keeps its agent, however many the file comes to have. */
    if (takes_sole_agent)
        json_object_set_new(document, "agent", json_string(policy->run_agent->name));
    json_object_set(document, "chosen_sources", reader->chosen_sources);
    return true;
}
