/*
 * An agent's `services` and `registry`. A service's preset is a policy file with one agent, from
 * the policy's service directories or else built in. Its credentials join the policy, and its agent
 * becomes a part of the agent that names the service.
 */
#include <stdlib.h>

#include "common/spelling.h"
#include "common/variable.h"
#include "policy/file/locate.h"
#include "policy/file/read_services.h"
#include "policy/file/sections.h"

#define USER_SERVICES "~/.config/postern/services"

/* The presets of config/services/, which are built into the programs. A zeroed row ends them. */
extern const struct built_in_service {
    const char *name, *text;
} built_in_services[] __attribute__((visibility("hidden")));

/* The Makefile names the files. The assembler repeats the lines between .irp and .endr for each. */
__asm__(".pushsection .data.rel.ro, \"aw\"\n"
        ".balign 8\n"
        ".globl built_in_services\n"
        ".hidden built_in_services\n"
        "built_in_services:\n"
        ".irp name, " POSTERN_SERVICES "\n"
        "    .dc.a 1f, 2f\n"
        "    .pushsection .rodata\n"
        "    1: .asciz \"\\name\"\n"
        "    2: .incbin \"config/services/\\name\\().yaml\"\n"
        "    .byte 0\n"
        "    .popsection\n"
        ".endr\n"
        ".dc.a 0, 0\n"
        ".popsection\n");

struct preset {
    char *path; /* names it in errors */
    const char *directory;
    struct node_tree tree;
};

void services_find_directories(struct policy *policy, const char *directory)
{
    struct error no_home;
    AUTO_FREE char *beside = directory ? locate_path(directory, SPAN("services"), &no_home) : NULL;
    AUTO_FREE char *own = locate_path(NULL, SPAN(USER_SERVICES), &no_home);
    if (beside)
        strlist_add_once(&policy->service_directories, span_of(beside));
    if (own)
        strlist_add_once(&policy->service_directories, span_of(own));
}

static bool find_file(struct preset *preset, const struct policy_reader *reader, struct span name)
{
    static const char *const endings[] = {"yaml", "yml", "json"};
    const struct policy *policy = reader->policy;
    for (size_t i = 0; i < policy->service_directories.count; i++) {
        const char *directory = policy->service_directories.items[i];
        for (size_t j = 0; j < COUNT_OF(endings); j++) {
            AUTO_FREE char *path = mem_format("%s/%.*s.%s", directory, SPAN_ARGS(name), endings[j]);
            if (!reader_is_absent(reader, path)) {
                preset->path = TAKE(path);
                preset->directory = directory;
                return true;
            }
        }
    }
    return false;
}

static const struct built_in_service *find_built_in(struct span name)
{
    for (const struct built_in_service *service = built_in_services; service->name; service++) {
        if (span_equal(span_of(service->name), name))
            return service;
    }
    return NULL;
}

static bool refuse_unknown(struct span name, struct error *err)
{
    struct spelling_guess guess = {.typed = name};
    AUTO_BUF struct buf known = {0};
    for (const struct built_in_service *service = built_in_services; service->name; service++) {
        spelling_offer(&guess, service->name);
        buf_printf(&known, "%s, ", service->name);
    }
    if (guess.best)
        return FAIL(err, "there is no service \"%.*s\"; did you mean \"%s\"?", NAME_ARGS(name),
                    guess.best);
    return FAIL(err, "there is no service \"%.*s\"; use %sor write " USER_SERVICES "/NAME.yaml",
                NAME_ARGS(name), buf_text(&known));
}

static void preset_free(struct preset *preset)
{
    mem_free(preset->path);
    node_tree_free(&preset->tree);
}

/* Fails if there is no such preset or it cannot be read. If it is not YAML, its tree has no root.
 */
static bool preset_open(struct preset *preset, struct policy_reader *reader, struct span name,
                        struct error *err)
{
    AUTO_BUF struct buf bytes = {0};
    const struct built_in_service *built_in = find_built_in(name);

    if (policy_is_name(name) && find_file(preset, reader, name)) {
        TRY(reader_read_file(reader, preset->path, &bytes, err));
    } else if (built_in) {
        preset->path = mem_format("services/%s.yaml (built in)", built_in->name);
        preset->directory = "/";
        buf_add_text(&bytes, built_in->text);
    } else {
        return refuse_unknown(name, err);
    }
    reader_parse(reader, preset->path, buf_span(&bytes), &preset->tree);
    return true;
}

static const struct node *find_credential(const struct node_tree *preset, const char *name)
{
    const struct node *all = preset->root ? node_get(preset->root, "credentials") : NULL;
    const struct node *map = all ? node_get(all, name) : NULL;
    return map && map->kind == NODE_MAP ? map : NULL;
}

const struct node *service_find_credential(struct policy_reader *reader, const struct node *user,
                                           const char *name, struct node_tree *tree)
{
    AUTO(preset_free) struct preset found = {0};
    AUTO(preset_free) struct preset preset = {0};
    struct error cause;
    if ((find_built_in(span_of(name)) || find_file(&found, reader, span_of(name))) &&
        !preset_open(&preset, reader, span_of(name), &cause))
        reader_report(reader, user, "%s", cause.text);
    *tree = preset.tree;
    preset.tree = (struct node_tree){0};
    return find_credential(tree, name);
}

/* The user's own credential replaces the preset's. Agents with one service share its credential. */
static void define_credential(struct policy_reader *reader, const char *name,
                              const struct node *map)
{
    struct credential *known = table_get(&reader->policy->credentials_by_name, span_of(name));
    if (!known)
        credential_read(reader, name, map);
    else if (known->service && strcmp(known->service, reader->file.service) != 0)
        reader_report(reader, map,
                      "the service \"%s\" has a credential \"%s\" too; give this one another name",
                      known->service, name);
    else if (!known->service && !known->login_command && node_has_value(map, "logins"))
        credential_hide_logins(reader, known, map);
}

static KEY_READER(read_credentials)
{
    reader_named(reader, node, "credential", define_credential);
    return true;
}

/*
 * P2: hosts that the login in use has no secret for would take anybody's key, and so let an agent
 * send data to an attacker's account. The service therefore allows the login's hosts in their
 * place.
 */
static const struct node *follow_logins(const struct policy_reader *reader, const struct node *part,
                                        struct node_tree *scratch)
{
    const struct credential *credential =
        policy_credential(reader->policy, span_of(reader->file.service));
    if (!credential || !credential->has_login_hosts)
        return part;

    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    struct node *map = node_new(scratch, NODE_MAP, part->at, SPAN(""));
    struct node *allow = node_new(scratch, NODE_LIST, part->at, SPAN(""));
    for (size_t i = 0; i < hosts->count; i++)
        node_add(allow, NULL,
                 node_new(scratch, NODE_TEXT, part->at, span_of(hosts->rules[i]->text)));
    node_add(map, node_new(scratch, NODE_TEXT, part->at, SPAN("allow")), allow);
    for (size_t i = 0; i < part->count; i++) {
        if (!span_equal(part->entries[i].key->text, SPAN("allow")))
            node_add(map, part->entries[i].key, part->entries[i].value);
    }
    return map;
}

static KEY_READER(read_agents)
{
    AUTO_NODE_TREE struct node_tree scratch = {0};
    if (node->count != 1 || node->entries[0].value->kind != NODE_MAP)
        return FAIL(err, "a preset has exactly one agent; write agents: {%s: {allow: [HOST]}}",
                    reader->file.service);
    agent_read_part(reader, into, follow_logins(reader, node->entries[0].value, &scratch));
    return true;
}

/* Where the user's credential replaces the preset's, it is exported as the preset's would be. */
static bool export_replacements(struct policy_reader *reader, const struct preset *preset,
                                struct agent *agent, struct error *err)
{
    for (size_t i = 0; i < agent->credential_count; i++) {
        const struct credential *credential = agent->credentials[i];
        const struct node *map = find_credential(&preset->tree, credential->name);
        if (map && !credential->service)
            TRY(credential_export_as(reader, map, agent, credential, err));
    }
    return true;
}

KEY_READER(section_service)
{
    static const struct key_spec keys[] = {
        {"version", section_version, SHAPE_TEXT, "1"},
        {"credentials", read_credentials, SHAPE_MAP, "{NAME: {from: env:KEY, hosts: [HOST]}}"},
        {"agents", read_agents, SHAPE_MAP, "{NAME: {allow: [HOST]}}", .is_required = true},
        {0},
    };
    struct agent_part *part = into;
    struct agent *agent = part->agent;
    AUTO(preset_free) struct preset preset = {0};

    part->has_unread_services = part->is_idle;
    if (part->is_idle || !strlist_add_once(&agent->services, node->text))
        return true;
    if (agent->services.count > AGENT_SERVICES_MAX)
        return FAIL(err, "an agent has at most %d services; name fewer", AGENT_SERVICES_MAX);
    TRY(preset_open(&preset, reader, node->text, err));
    if (!preset.tree.root)
        return true;

    struct reader_file outer = reader->file;
    reader->file = (struct reader_file){preset.path, preset.directory, node->text.ptr};
    reader_top(reader, preset.tree.root, keys, agent);
    bool is_exported = export_replacements(reader, &preset, agent, err);
    reader->file = outer;
    return is_exported;
}

/* The logins and variables of all built-in presets. Every run needs these, so no more is read. */

static void add_login_files(struct strlist *files, const struct node *login, struct span name)
{
    const struct node *list = node_get(login, "directory");
    for (size_t i = 0; list && i < list->count; i++) {
        AUTO_FREE char *directory = services_expand_path(list->entries[i].value->text);
        AUTO_FREE char *file = directory ? mem_format("%s/%.*s", directory, SPAN_ARGS(name)) : NULL;
        struct error ignored;
        AUTO_FREE char *absolute = file ? locate_path(NULL, span_of(file), &ignored) : NULL;
        if (absolute)
            strlist_add_once(files, span_of(absolute));
    }
}

/* A test holds the presets to this form: `directory` is a list, and `hide` is one name. */
void services_list_login_files(struct strlist *files)
{
    for (const struct built_in_service *service = built_in_services; service->name; service++) {
        AUTO_NODE_TREE struct node_tree tree = {0};
        struct position at;
        struct error ignored;
        if (!strstr(service->text, " logins:") ||
            !node_tree_parse(&tree, span_of(service->text), &at, &ignored))
            continue;
        const struct node *credential = find_credential(&tree, service->name);
        const struct node *logins = credential ? node_get(credential, "logins") : NULL;
        for (size_t i = 0; logins && i < logins->count; i++) {
            const struct node *login = logins->entries[i].value, *hide = node_get(login, "hide");
            struct span source = node_get(login, "from")->text;
            if (span_take_prefix(&source, SPAN("json:")))
                add_login_files(files, login, span_take_until(&source, '#'));
            if (hide)
                add_login_files(files, login, hide->text);
        }
    }
}

bool services_read_variable(struct span name)
{
    AUTO_FREE char *source = mem_format("env:%.*s", SPAN_ARGS(name));
    for (const struct built_in_service *service = built_in_services; service->name; service++) {
        for (const char *at = service->text; (at = strstr(at, source)); at++) {
            if (!ascii_is_identifier_char(at[strlen(source)]))
                return true;
        }
    }
    return false;
}

char *services_expand_path(struct span path)
{
    struct span first = span_take(&path, span_find(path, '/'));
    AUTO_FREE char *name =
        span_take_prefix(&first, SPAN("$")) ? span_dup(first) : mem_strdup("HOME");
    if (!first.len)
        return span_dup(path);
    return variable_is_set(name) ? mem_format("%s%.*s", getenv(name), SPAN_ARGS(path)) : NULL;
}

/* `registry`: read access to the registry that the user's own package client uses. */

struct registry_key {
    struct strlist command, settings, cache;
    const char *script; /* or NULL */
    bool is_whole_host;
};

static KEY_READER(read_word)
{
    strlist_take(into, span_dup(node->text));
    return true;
}

static KEY_READER(read_client_path)
{
    struct span rest = node->text, first = span_take_until(&rest, '/');
    if (!node->text.len || (first.len && !span_equal(first, SPAN("~")) &&
                            !(span_take_prefix(&first, SPAN("$")) && variable_is_valid(first))))
        return FAIL(err, "this path does not start with /, ~/ or a variable; write one like "
                         "$TOOL_HOME/config");
    return read_word(reader, node, into, err);
}

static KEY_READER(read_script)
{
    *(const char **)into = node->text.ptr;
    return true;
}

static KEY_READER(read_reach)
{
    bool *is_whole_host = into;
    *is_whole_host = span_equal(node->text, SPAN("host"));
    return *is_whole_host || span_equal(node->text, SPAN("path")) ||
           FAIL(err, "\"reach\" is path or host; write one of those");
}

static void append_strings(json_t *array, const struct strlist *list)
{
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(array, json_string_nocheck(list->items[i]));
}

/* Leaves the question to the caller, as load_options.h describes. */
static void add_question(const struct load_options *options, const char *name,
                         const struct agent *agent, const struct registry_key *key)
{
    if (json_object_get(options->unanswered, name))
        return;
    json_t *question = mem_check(json_pack("{s[]s[]s[]s[]ss*}", "command", "settings", "cache",
                                           "writable", "script", key->script));
    append_strings(json_object_get(question, "command"), &key->command);
    append_strings(json_object_get(question, "settings"), &key->settings);
    append_strings(json_object_get(question, "cache"), &key->cache);
    json_array_extend(json_object_get(question, "writable"),
                      json_object_get(options->run, "writable"));
    append_strings(json_object_get(question, "writable"), &agent->sandbox.write);
    json_object_set_new_nocheck(options->unanswered, name, question);
}

/* A company's mirror usually has a private address, and the user's own settings name it. */
static bool allow_registry(struct agent *agent, const struct registry *registry, bool is_whole_host,
                           struct error *err)
{
    AUTO_BUF struct buf rule = {0};
    registry_add_rule(registry, &rule, is_whole_host);
    TRY(rule_set_add(&agent->rules, VERDICT_ALLOW, buf_span(&rule), err));
    host_index_add(&agent->registries, &(struct host_pattern){HOST_EXACT, registry->host}, agent);
    return true;
}

static bool apply_answer(const struct load_options *options, struct agent_part *part,
                         const struct registry_key *key, struct error *err)
{
    AUTO_BUF struct buf name = {0};
    for (size_t i = 0; i < key->command.count; i++)
        buf_printf(&name, "%s%s", i ? " " : "", key->command.items[i]);
    if (key->script)
        buf_printf(&name, "\n%s", key->script);

    const json_t *answer = json_object_get(registry_answers(options), buf_text(&name));
    if (json_is_string(answer))
        return FAIL(err, "%s", json_string_value(answer));
    if (!answer && !options->unanswered)
        return FAIL(err, "that is done only when Postern starts; restart it");
    if (!answer)
        add_question(options, buf_text(&name), part->agent, key);

    for (size_t i = 0; json_is_string(json_array_get(answer, i)); i++) {
        struct registry registry;
        TRY(registry_parse(&registry, span_of(json_string_value(json_array_get(answer, i))), err));
        TRY(allow_registry(part->agent, &registry, key->is_whole_host, err));
        if (i == 0)
            part->registry = registry;
    }
    part->registry.marks = json_array_get(answer, json_array_size(answer) - 1);
    return true;
}

KEY_READER(section_registry)
{
    static const struct key_spec keys[] = {
        {"command", read_word, SHAPE_TEXTS, "[npm, config, get, registry]", .is_required = true,
         .offset = offsetof(struct registry_key, command)},
        {"script", read_script, SHAPE_TEXT, "'\"$0\" config | grep ^http'",
         .offset = offsetof(struct registry_key, script)},
        {"settings", read_client_path, SHAPE_TEXTS, "[$TOOL_HOME/config, ~/.toolrc]",
         .offset = offsetof(struct registry_key, settings)},
        {"cache", read_client_path, SHAPE_TEXTS, "[$TOOL_HOME/cache, ~/.cache/tool]",
         .offset = offsetof(struct registry_key, cache)},
        {"reach", read_reach, SHAPE_TEXT, "path",
         .offset = offsetof(struct registry_key, is_whole_host)},
        {0},
    };
    struct agent_part *part = into;
    struct registry_key key = {0};

    part->has_registry = true;
    reader_keys(reader, node, keys, &key);
    /* No client is run for a policy that is known to be bad, or for an agent that does not run. */
    bool is_valid = reader_error_count(reader) || part->is_idle || !key.command.count ||
                    apply_answer(reader->options, part, &key, err) ||
                    FAIL_WITHIN(err, "cannot ask %.128s for its registry", key.command.items[0]);
    strlist_free(&key.command);
    strlist_free(&key.settings);
    strlist_free(&key.cache);
    return is_valid;
}
