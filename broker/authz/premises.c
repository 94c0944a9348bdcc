#include "broker/authz/premises.h"

#include "broker/session/session.h"

static void add_premise(struct buf *out, const char *text)
{
    if (text)
        buf_printf(out, "%zu:%s", strlen(text), text);
    buf_add_byte(out, ',');
}

static void add_credential_premises(struct buf *out, const struct credential *credential)
{
    const struct type_config *type_config = &credential->type_config;

    add_premise(out, credential_kind_name(type_config->kind));
    add_premise(out, credential->user);
    add_premise(out, credential->add.name);
    add_premise(out, credential->add.before);
    add_premise(out, credential->add.after);
    for (size_t i = 0; i < credential->place_count; i++) {
        buf_printf(out, "place %d ", (int)credential->places[i].kind);
        add_premise(out, credential->places[i].name);
    }
    for (size_t i = 0; type_config->kind == CREDENTIAL_AWS && i < type_config->scopes.count; i++)
        add_premise(out, type_config->scopes.items[i]);
}

char *premises_describe(const struct policy *policy, const struct inflight *inflight)
{
    AUTO_BUF struct buf out = {0};

    add_premise(&out, policy->opa.url);
    for (size_t i = 0; i < inflight->use_count; i++) {
        const struct credential *credential = session_credential(
            inflight->request.session, cached_secret_name(inflight->uses[i].holding));
        buf_add_byte(&out, '\n');
        if (credential)
            add_credential_premises(&out, credential);
    }
    return span_dup(buf_span(&out));
}

bool premises_hold(const struct policy *policy, const struct inflight *inflight)
{
    AUTO_FREE char *now = premises_describe(policy, inflight);
    return inflight->premises && strcmp(inflight->premises, now) == 0;
}
