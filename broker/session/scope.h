/* Scopes: lists of rules that narrow a session or a token. Agents write them, so they are small. */
#pragma once

#include <jansson.h>

#include "policy/rules/rule_set.h"

#define SCOPE_RULES_MAX 256
/* The length of all its rules, as they are written. */
#define SCOPE_TEXT_MAX (64 * KIB)

enum scope_origin {
    SCOPE_SAVED,       /* by scope_to_json, in this release or an earlier one */
    SCOPE_OF_OPERATOR, /* typed, so it is checked for likely mistakes */
    SCOPE_OF_ANYONE,   /* the same, in a call that an agent may make: SCOPE_TEXT_MAX applies */
};

/* Reads a JSON list of rules, or returns NULL. */
MUST_USE struct rule_set *scope_parse(const json_t *list, enum scope_origin origin,
                                      struct error *err);
/* Takes NULL. */
void scope_free(struct rule_set *scope);
void scope_free_at(struct rule_set **scope);
#define AUTO_SCOPE AUTO(scope_free_at)

static inline const struct rule_list *scope_rules(const struct rule_set *scope)
{
    return &scope->items[VERDICT_ALLOW];
}

/* About how much memory it takes. Takes NULL. */
size_t scope_size(const struct rule_set *scope);

/* A new list of the rules' texts; JSON's null for NULL. */
json_t *scope_to_json(const struct rule_set *scope);
json_t *scope_list_to_json(const struct rule_list *list);
