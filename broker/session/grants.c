#include "broker/session/grants.h"

#include "broker/session/scope.h"
#include "common/clock.h"
#include "common/json.h"
#include "common/random.h"

static const char *const kind_names[] = {[GRANT_ALLOW] = "allow", [GRANT_APPROVAL] = "approval"};

struct session_grant *grant_new(const char *id, enum grant_kind kind, struct rule_set *rules)
{
    struct session_grant *grant = NEW(struct session_grant);
    *grant = (struct session_grant){
        .kind = kind, .rules = rules, .created_at = clock_wall(), .deadline = INT64_MAX};
    if (id)
        memcpy(grant->id, id, strnlen(id, GRANT_ID_LENGTH));
    else
        random_hex(grant->id, GRANT_ID_LENGTH);
    for (size_t i = 0; i < scope_rules(rules)->count; i++)
        scope_rules(rules)->rules[i]->is_from_agent = kind == GRANT_APPROVAL;
    return grant;
}

void grant_set_expiry(struct session_grant *grant, int64_t wall)
{
    grant->expires_at = wall;
    grant->deadline = clock_steady() + (wall - clock_wall());
}

void grant_free_at(struct session_grant **grant)
{
    if (!*grant)
        return;
    scope_free((*grant)->rules);
    mem_free((*grant)->question);
    mem_free(TAKE(*grant));
}

static json_t *describe(const struct session_grant *grant, const char *question)
{
    json_t *rules = scope_to_json(grant->rules);
    for (struct span lines = span_of(question); lines.len;)
        json_array_append_new(rules, json_escaped(span_take_until(&lines, '\n')));
    return mem_check(json_pack("{s:s, s:s, s:o, s:o, s:o?}", "id", grant->id, "kind",
                               kind_names[grant->kind], "rules", rules, "created_at",
                               json_time(grant->created_at), "expires_at",
                               grant->expires_at ? json_time(grant->expires_at) : NULL));
}

json_t *grant_describe(const struct session_grant *grant)
{
    return describe(grant, grant->question);
}

static size_t size_of(const struct session_grant *grant)
{
    return scope_size(grant->rules) + span_of(grant->question).len;
}

bool grants_have_room_for(const struct grants *grants, const struct session_grant *grant,
                          struct error *err)
{
    size_t size = size_of(grant);
    for (size_t i = 0; i < grants->count; i++)
        size += size_of(grants->items[i]);
    return (grants->count < GRANTS_MAX && size <= GRANTS_SIZE_MAX) ||
           FAIL(err,
                "a session has at most %d grants, of 1 MiB in all; withdraw some with `postern "
                "allow --withdraw`, or put the rules in the policy",
                GRANTS_MAX);
}

static void clear_rules(struct grants *grants)
{
    mem_free(grants->rules.rules);
    rule_index_free(&grants->rules.index);
    grants->rules = (struct rule_list){0};
}

static void index_rules(struct grants *grants)
{
    clear_rules(grants);
    grants->deadline = INT64_MAX;
    grants->changes++;
    for (size_t i = 0; i < grants->count; i++) {
        const struct rule_list *own = scope_rules(grants->items[i]->rules);
        grants->deadline = MIN(grants->deadline, grants->items[i]->deadline);
        for (size_t j = 0; j < own->count; j++) {
            *APPEND(grants->rules.rules, grants->rules.count) = own->rules[j];
            rule_index_add(&grants->rules.index, own->rules[j], grants->items[i]);
        }
    }
}

void grants_add(struct grants *grants, struct session_grant *grant)
{
    *APPEND(grants->items, grants->count) = grant;
    index_rules(grants);
}

void grants_remove(struct grants *grants, struct session_grant *grant)
{
    size_t kept = 0;
    for (size_t i = 0; i < grants->count; i++) {
        if (grants->items[i] != grant)
            grants->items[kept++] = grants->items[i];
    }
    grants->count = kept;
    index_rules(grants);
    grant_free_at(&grant);
}

void grants_free(struct grants *grants)
{
    clear_rules(grants);
    for (size_t i = 0; i < grants->count; i++)
        grant_free_at(&grants->items[i]);
    mem_free(grants->items);
}

struct session_grant *grants_find(const struct grants *grants, struct span id)
{
    for (size_t i = 0; i < grants->count; i++) {
        if (span_equal(span_of(grants->items[i]->id), id))
            return grants->items[i];
    }
    return NULL;
}

const struct session_grant *grants_find_answer(const struct grants *grants, const char *question)
{
    for (size_t i = 0; i < grants->count; i++) {
        if (grants->items[i]->question && strcmp(grants->items[i]->question, question) == 0)
            return grants->items[i];
    }
    return NULL;
}

const struct session_grant *grants_find_owner(const struct grants *grants, const struct rule *rule)
{
    if (!rule || !grants->rules.count)
        return NULL;
    AUTO_RULE_CURSOR struct rule_cursor cursor =
        rule_index_search(&grants->rules.index, host_cursor_over(&rule->host), NULL, NULL);
    for (const struct rule_entry *entry; (entry = rule_cursor_next(&cursor));) {
        if (entry->rule == rule)
            return entry->owner;
    }
    return NULL;
}

json_t *grants_describe(const struct grants *grants)
{
    json_t *list = mem_check(json_array());
    for (size_t i = 0; i < grants->count; i++)
        json_array_append_new(list, grant_describe(grants->items[i]));
    return list;
}

json_t *grants_save(const struct grants *grants)
{
    json_t *list = mem_check(json_array());
    for (size_t i = 0; i < grants->count; i++) {
        if (scope_rules(grants->items[i]->rules)->count)
            json_array_append_new(list, describe(grants->items[i], NULL));
    }
    return list;
}

static bool restore_one(struct grants *grants, const json_t *saved, struct error *err)
{
    const char *id = json_text(saved, "id");
    bool is_allow = span_equal(span_of(json_text(saved, "kind")), span_of(kind_names[GRANT_ALLOW]));
    struct rule_set *rules = scope_parse(json_object_get(saved, "rules"), SCOPE_SAVED, err);
    TRY(rules);
    AUTO_GRANT struct session_grant *grant =
        grant_new(id, is_allow ? GRANT_ALLOW : GRANT_APPROVAL, rules);

    /* P4: an expiry that is lost must not read as "never". */
    bool expires = !json_is_null(json_object_get(saved, "expires_at"));
    if (!id || !clock_parse(span_of(json_text(saved, "created_at")), &grant->created_at) ||
        (expires && !clock_parse(span_of(json_text(saved, "expires_at")), &grant->expires_at)))
        return FAIL(err, "the file is damaged");
    if (expires)
        grant_set_expiry(grant, grant->expires_at);
    TRY(grants_have_room_for(grants, grant, err));
    grants_add(grants, TAKE(grant));
    return true;
}

bool grants_restore(struct grants *grants, const json_t *saved, struct error *err)
{
    for (size_t i = 0; i < json_array_size(saved); i++)
        TRY(restore_one(grants, json_array_get(saved, i), err));
    return true;
}
