/* `roles:`. A role only narrows what an agent may do, so its tunnels can get round nothing. */
#include "policy/file/conflicts.h"
#include "policy/file/sections.h"

static bool read_limit(struct reader *reader, const struct node *node, struct rule_set *rules,
                       enum verdict verdict, struct error *err)
{
    const struct rule *rule = rule_set_add(rules, verdict, node->text, err);
    TRY(rule);
    return conflicts_widen_regex(reader->policy, rules, verdict, rule, err) &&
           conflicts_check_host(reader->policy, NULL, rule, err);
}

static bool read_deny(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    return read_limit(reader, node, into, VERDICT_DENY, err);
}

static bool read_ask(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    return read_limit(reader, node, into, VERDICT_ASK, err);
}

static bool read_allow(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    (void)reader;
    return rule_set_add(into, VERDICT_ALLOW, node->text, err) != NULL;
}

static void read_role(struct reader *reader, const char *name, const struct node *map)
{
    static const struct key keys[] = {
        {"deny", read_deny, SHAPE_TEXTS, RULES_EXAMPLE},
        {"ask", read_ask, SHAPE_TEXTS, RULES_EXAMPLE},
        {"allow", read_allow, SHAPE_TEXTS, RULES_EXAMPLE},
        {0},
    };
    struct policy *policy = reader->policy;
    struct role *role = NEW(struct role);
    role->name = mem_strdup(name);
    role->rules = (struct rule_set){RULE_SET_ROLE, role->name};
    *APPEND(policy->roles, policy->role_count) = role;
    table_put(&policy->roles_by_name, span_of(name), role);
    /* An `allow:` whose last entry was commented out must not come to allow everything. */
    role->rules.allows_rest = !node_get(map, "allow");
    reader_keys(reader, map, keys, &role->rules);
}

bool section_roles(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)into, (void)err;
    reader_named(reader, node, "role", read_role);
    return true;
}
