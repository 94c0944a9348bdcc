#include "policy/file/load.h"

#include <libgen.h>

#include "policy/file/locate.h"
#include "policy/file/sections.h"

#define NOTIFY_EXAMPLE "[notify-send, Postern]"
#define FIELD(name) .offset = offsetof(struct policy, name)

/* It is written like the `command` of a source, or as that source. */
static void read_notify(struct policy_reader *reader, const struct node *node)
{
    AUTO_NODE_TREE struct node_tree tree = {0};
    struct node *map = node_new(&tree, NODE_MAP, node->at, SPAN(""));
    struct error cause;

    node_add(map, node_new(&tree, NODE_TEXT, node->at, SPAN("command")), node);
    bool is_source = node->kind == NODE_MAP || span_starts_with(node->text, SPAN("command:"));
    if (node->kind == NODE_MAP && !node_has_value(node, "command"))
        reader_report(reader, node, "\"notify\" needs a command; write one like " NOTIFY_EXAMPLE);
    else if (!section_source(reader, is_source ? node : map, &reader->policy->notify, &cause))
        reader_report(reader, node, "%s", cause.text);
}

/* Sources are checked against `vault`, credentials against pins, and agents against credentials. */
static const struct key_spec top_keys[] = {
    {"version", section_version, SHAPE_TEXT, "1"},
    {"vault", section_vault, SHAPE_MAP, "{address: URL, token: env:VAULT_TOKEN}", FIELD(vault)},
    {"store", section_store, SHAPE_MAP, "{key: file:/etc/postern/store.key}", FIELD(store)},
    {"network", section_network, SHAPE_MAP, "{private: [\"*.corp.example\"]}", FIELD(network)},
    {"credentials", section_credentials, SHAPE_MAP, "{NAME: {from: env:KEY, hosts: [HOST]}}"},
    {"agents", section_agents, SHAPE_MAP, "{NAME: {allow: [HOST]}}"},
    {"roles", section_roles, SHAPE_MAP, "{NAME: {allow: [\"GET *\"]}}"},
    {"directories", section_directories, SHAPE_MAP, "{~/project: {allow: [HOST]}}"},
    {"listen", section_listen, SHAPE_MAP, "{proxy: \"127.0.0.1:8790\"}"},
    {"limits", section_limits, SHAPE_MAP, "{head_size: 128K}"},
    {"audit", section_audit, SHAPE_MAP, "{keep: 4G, max_age: 90d}"},
    {"opa", section_opa, SHAPE_MAP, "{url: \"http://127.0.0.1:8181\"}"},
    /* A list is one command, and not several, so read_notify gets the whole value. */
    {"notify", reader_skip, SHAPE_TEXTS_OR_MAPS, NOTIFY_EXAMPLE},
    {0},
};

static bool read_policy_file(struct policy_reader *reader, const char *path, struct error *err)
{
    AUTO_NODE_TREE struct node_tree tree = {0};
    AUTO_BUF struct buf bytes = {0};
    AUTO_FREE char *absolute = locate_path(NULL, span_of(path), err);
    TRY(absolute && reader_read_file(reader, path, &bytes, err));

    reader->file = (struct reader_file){path, dirname(absolute)};
    services_find_directories(reader->policy, reader->file.directory);
    if (reader_parse(reader, path, buf_span(&bytes), &tree))
        reader_top(reader, tree.root, top_keys, reader->policy);
    if (tree.root && node_has_value(tree.root, "notify"))
        read_notify(reader, node_get(tree.root, "notify"));
    reader->file = (struct reader_file){0};
    return diagnostics_check(reader->diagnostics, err);
}

struct policy *policy_load(const struct load_options *options, struct error *err)
{
    AUTO_POLICY struct policy *policy = NEW(struct policy);
    policy->limits = limit_defaults();
    policy->audit = (struct audit_settings){AUDIT_DEFAULT_ROTATE, AUDIT_DEFAULT_KEEP};

    AUTO_DIAGNOSTICS struct diagnostics own = {0};
    json_auto_t *chosen_sources =
        json_incref(options->run ? json_object_get(options->run, "chosen_sources")
                                 : options->chosen_sources)
            ?: mem_check(json_object());
    struct policy_reader reader = {
        .policy = policy,
        .options = options,
        .diagnostics = options->diagnostics ?: &own,
        .chosen_sources = chosen_sources,
    };

    if (!options->path)
        services_find_directories(policy, NULL);
    bool is_read = (!options->path || read_policy_file(&reader, options->path, err)) &&
                   (!options->run || run_read_flags(&reader, err));
    strlist_free(&reader.directory_rules);
    return is_read ? TAKE(policy) : NULL;
}
