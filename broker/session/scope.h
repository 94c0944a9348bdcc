/* Scopes: lists of rules that narrow a session or a token. Agents write them, so they are small. */
#pragma once

#include <jansson.h>

#include "policy/rules/rule_set.h"

#define SCOPE_RULES_MAX 256
/* Of all the rules of a scope that is asked for, as they are written. */
#define SCOPE_TEXT_MAX (64 * KIB)

/* Reads what scope_to_json gave, in this release or an earlier one, or returns NULL. */
MUST_USE struct rule_set *scope_parse(const json_t *list, struct error *err);
/* Reads a JSON list of rules that someone has written, and so may hold mistakes. */
MUST_USE struct rule_set *scope_parse_typed(const json_t *list, struct error *err);
/* The same for a call that an agent may make. */
MUST_USE struct rule_set *scope_parse_asked(const json_t *list, struct error *err);
/* Takes NULL. */
void scope_free(struct rule_set *scope);
void scope_free_at(struct rule_set **scope);
#define AUTO_SCOPE AUTO(scope_free_at)

static inline const struct rule_list *scope_rules(const struct rule_set *scope)
{
    return &scope->items[VERDICT_ALLOW];
}

/* About how much memory its rules take, and they with their index of paths. Both take NULL. */
size_t scope_size(const struct rule_set *scope);
size_t scope_whole_size(const struct rule_set *scope);

/* A new list of the rules' texts; JSON's null for NULL. */
json_t *scope_to_json(const struct rule_set *scope);
json_t *scope_list_to_json(const struct rule_list *list);
/* Adds the text of what scope_to_json gives. */
void scope_add_json(struct buf *out, const struct rule_set *scope);
