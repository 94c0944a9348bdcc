#include "broker/session/scope.h"

/* The memory for a rule's entries in its set's list and index. */
#define RULE_OVERHEAD 256

static bool add_rules(struct rule_set *scope, const json_t *list, enum rule_use use,
                      struct error *err)
{
    if (!json_is_array(list))
        return FAIL(err, "a scope is a list of rules");
    if (json_array_size(list) > SCOPE_RULES_MAX)
        return FAIL(err, "a scope has at most %d rules; join some with *", SCOPE_RULES_MAX);

    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *text = json_string_value(json_array_get(list, i));
        if (!text)
            return FAIL(err, "rule %zu of the scope is not a string", i + 1);
        if (!rule_set_add_grant(scope, span_of(text), use, err))
            return FAIL_WITHIN(err, "rule %zu of the scope", i + 1);
    }
    return true;
}

static bool check_length(const json_t *list, struct error *err)
{
    size_t length = 0;
    for (size_t i = 0; i < json_array_size(list); i++)
        length += json_string_length(json_array_get(list, i));
    return length <= SCOPE_TEXT_MAX ||
           FAIL(err, "the rules of a scope have at most %zu KiB in all; end some sooner with /**",
                SCOPE_TEXT_MAX / KIB);
}

struct rule_set *scope_parse(const json_t *list, enum scope_origin origin, struct error *err)
{
    AUTO_SCOPE struct rule_set *scope = NEW(struct rule_set);
    bool is_valid = (origin != SCOPE_OF_ANYONE || check_length(list, err)) &&
                    add_rules(scope, list, origin == SCOPE_SAVED ? RULE_SAVED : RULE_GRANTS, err);
    return is_valid ? TAKE(scope) : NULL;
}

void scope_free(struct rule_set *scope)
{
    if (scope)
        rule_set_free(scope);
    mem_free(scope);
}

void scope_free_at(struct rule_set **scope)
{
    scope_free(*scope);
}

size_t scope_size(const struct rule_set *scope)
{
    size_t size = scope ? sizeof *scope : 0;
    for (size_t i = 0; scope && i < scope_rules(scope)->count; i++) {
        const struct rule *rule = scope_rules(scope)->rules[i];
        size += sizeof *rule + RULE_OVERHEAD + strlen(rule->text) + span_of(rule->unquoted).len;
    }
    return size;
}

json_t *scope_list_to_json(const struct rule_list *list)
{
    json_t *texts = mem_check(json_array());
    for (size_t i = 0; i < list->count; i++)
        json_array_append_new(texts, json_string(list->rules[i]->text));
    return texts;
}

json_t *scope_to_json(const struct rule_set *scope)
{
    return scope ? scope_list_to_json(scope_rules(scope)) : json_null();
}
