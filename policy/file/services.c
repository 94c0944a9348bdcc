/*
 * `services:`. A preset is a policy file with one agent. Its credentials join the policy, and its
 * agent becomes a part of the one that names the service.
 */
#include "policy/file/agents.h"
#include "policy/file/preset.h"

/* The user's own credential stands in for the preset's. Agents that share a service share one. */
static void define_credential(struct reader *reader, const char *name, const struct node *map)
{
    const struct credential *known = policy_credential(reader->policy, span_of(name));
    if (!known)
        credentials_read(reader, name, map);
    else if (known->service && strcmp(known->service, reader->service) != 0)
        diagnostics_add(
            reader->diagnostics, map->at,
            "the service \"%s\" has a credential \"%s\" too; give this one another name",
            known->service, name);
}

static bool read_credentials(struct reader *reader, const struct node *node, void *into,
                             struct error *err)
{
    (void)into, (void)err;
    reader_named(reader, node, "credential", define_credential);
    return true;
}

static bool read_agents(struct reader *reader, const struct node *node, void *into,
                        struct error *err)
{
    if (node->count != 1 || node->entries[0].value->kind != NODE_MAP)
        return FAIL(err, "a preset has exactly one agent; write agents: {%s: {allow: [HOST]}}",
                    reader->service);
    agents_read_part(reader, into, node->entries[0].value);
    return true;
}

/* The service's tools look for a stand-in where they would for the preset's own credential. */
static bool hand_out_stand_ins(struct reader *reader, const struct preset *preset,
                               struct agent *agent, struct error *err)
{
    for (size_t i = 0; i < agent->credential_count; i++) {
        const struct credential *credential = agent->credentials[i];
        const struct node *map = preset_credential(preset, credential->name);
        if (!map || credential->service)
            continue;
        struct exports exports = credentials_read_handouts(reader, map);
        bool is_added = agents_hand_out(agent, &exports, credential, err);
        exports_free(&exports);
        TRY(is_added);
    }
    return true;
}

bool section_service(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    static const struct key keys[] = {
        {"version", section_version, SHAPE_TEXT, "1"},
        {"credentials", read_credentials, SHAPE_MAP, "{NAME: {from: env:KEY, hosts: [HOST]}}"},
        {"agents", read_agents, SHAPE_MAP, "{NAME: {allow: [HOST]}}", .is_required = true},
        {0},
    };
    struct agent_part *part = into;
    struct agent *agent = part->agent;
    AUTO_PRESET struct preset preset = {0};

    part->has_unread_services = part->is_bystander;
    if (part->is_bystander || !strlist_add_once(&agent->services, node->text))
        return true;
    if (agent->services.count > AGENT_SERVICES_MAX)
        return FAIL(err, "an agent has at most %d services; name fewer", AGENT_SERVICES_MAX);
    TRY(preset_open(&preset, reader, node->text, err));
    if (!preset.document.root)
        return true;

    struct reader inner = *reader;
    const char *outer_path = reader->diagnostics->path;
    inner.directory = preset.directory;
    inner.service = node->text.ptr;
    reader->diagnostics->path = preset.path;
    reader_top(&inner, preset.document.root, keys, agent);
    bool is_good = hand_out_stand_ins(&inner, &preset, agent, err);
    reader->diagnostics->path = outer_path;
    return is_good;
}
