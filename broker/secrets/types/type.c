#include "broker/secrets/types/type.h"

bool input_is_acceptable(const struct input_rules *rules, const struct source *source,
                         enum async_status status)
{
    return status == ASYNC_OK ||
           (status == ASYNC_ABSENT && rules->is_stored && source->kind == SOURCE_STORE);
}

bool apply_as_token(const struct secret_spec *spec, const struct secret_value *value,
                    const struct auth_slot *slot, struct auth *auth)
{
    const struct added_header *add = &spec->credential->add;

    /* P2: the secret goes only where the token stood, or in the credential's own header. */
    if (slot && (slot->shape == SLOT_TOKEN || slot->shape == SLOT_BASIC))
        *auth = (struct auth){AUTH_SWAP, secret_ref(value->secret), .place = slot->kind,
                              .name = slot->name, .token = slot->token};
    else if (!slot && add->name)
        *auth = (struct auth){AUTH_HEADER, secret_concat(add->before, value->secret, add->after),
                              .name = span_of(add->name)};
    else
        return false;
    auth->scrub_id = value->scrub_id;
    return true;
}

/* A credential with `from`: its one input is its value. */
static const struct credential_type credential_type_static = {
    .inputs = {{SOURCE_FOR_HEADER}},
    .apply = apply_as_token,
};

static const struct credential_type *const types[CREDENTIAL_KIND_COUNT] = {
    [CREDENTIAL_STATIC] = &credential_type_static,
    [CREDENTIAL_OAUTH2] = &credential_type_oauth2,
    [CREDENTIAL_AWS] = &credential_type_aws,
    [CREDENTIAL_GITHUB_APP] = &credential_type_github_app,
    [CREDENTIAL_GOOGLE] = &credential_type_google,
};

bool secret_spec_next(const struct policy *policy, size_t *cursor, struct secret_spec *spec)
{
    while (*cursor < policy->credential_count) {
        const struct credential *credential = policy->credentials[(*cursor)++];
        if (credential->is_absent || strcmp(credential->name, VIA_CREDENTIAL) == 0)
            continue;
        *spec = (struct secret_spec){credential->name, types[credential->type_config.kind],
                                     .credential = credential};
        for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
            spec->inputs[i] = credential_source(credential, i);
        return true;
    }
    const struct via *via = &policy->network.via;
    *spec =
        (struct secret_spec){VIA_CREDENTIAL, &credential_type_via, {&via->password}, .via = via};
    return (*cursor)++ == policy->credential_count && via->user;
}

bool secret_spec_is_for(const struct secret_spec *spec, const struct agent *agent)
{
    return spec->via || (agent && agent_credential(agent, span_of(spec->name)));
}

bool secret_spec_next_used(const struct policy *policy, size_t *cursor, struct secret_spec *spec)
{
    while (secret_spec_next(policy, cursor, spec)) {
        if (!policy->run_agent || secret_spec_is_for(spec, policy->run_agent))
            return true;
    }
    return false;
}
