#include "policy/credential.h"

const char *credential_kind_name(enum credential_kind kind)
{
    static const char *const names[CREDENTIAL_KIND_COUNT] = {
        [CREDENTIAL_STATIC] = "from",
        [CREDENTIAL_OAUTH2] = "oauth2",
        [CREDENTIAL_AWS] = "aws",
        [CREDENTIAL_GOOGLE] = "google",
        [CREDENTIAL_GITHUB_APP] = "github_app",
    };
    return names[kind];
}

const struct source *type_config_input(const struct type_config *type_config, size_t i)
{
    return type_config->inputs[i].key ? &type_config->inputs[i].source : NULL;
}

bool type_config_equal(const struct type_config *a, const struct type_config *b)
{
    REQUIRE(a->kind == b->kind && a->scopes.count == b->scopes.count &&
            a->pair_count == b->pair_count);
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        const struct source *ours = type_config_input(a, i);
        const struct source *theirs = type_config_input(b, i);
        REQUIRE(ours && theirs ? source_equal(ours, theirs) : ours == theirs);
    }
    for (size_t i = 0; i < a->scopes.count; i++)
        REQUIRE(string_equal(a->scopes.items[i], b->scopes.items[i]));
    for (size_t i = 0; i < a->pair_count; i++)
        REQUIRE(string_equal(a->pairs[i].name, b->pairs[i].name) &&
                string_equal(a->pairs[i].value, b->pairs[i].value));
    return string_equal(a->url, b->url) && string_equal(a->client, b->client) &&
           a->client_auth == b->client_auth && string_equal(a->installation, b->installation) &&
           string_equal(a->subject, b->subject) && string_equal(a->device_url, b->device_url) &&
           string_equal(a->authorize_url, b->authorize_url);
}

static void type_config_free(struct type_config *type_config)
{
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++)
        source_free(&type_config->inputs[i].source);
    for (size_t i = 0; i < type_config->pair_count; i++) {
        mem_free(type_config->pairs[i].name);
        mem_free(type_config->pairs[i].value);
    }
    mem_free(type_config->pairs);
    strlist_free(&type_config->scopes);
    mem_free(type_config->url);
    mem_free(type_config->client);
    mem_free(type_config->device_url);
    mem_free(type_config->authorize_url);
    mem_free(type_config->redirect_url);
    mem_free(type_config->installation);
    mem_free(type_config->subject);
}

const struct source *credential_source(const struct credential *credential, size_t index)
{
    if (credential->type_config.kind == CREDENTIAL_STATIC)
        return index == 0 ? &credential->source : NULL;
    return type_config_input(&credential->type_config, index);
}

bool place_is_default(enum place_kind kind, struct span name)
{
    static const struct span headers[] = {
        SPAN_INIT("Authorization"),  SPAN_INIT("X-Api-Key"),     SPAN_INIT("Api-Key"),
        SPAN_INIT("X-Goog-Api-Key"), SPAN_INIT("Private-Token"),
    };
    return kind == PLACE_HEADER && SPAN_IS_LISTED(name, headers);
}

bool credential_has_place(const struct credential *credential, enum place_kind kind,
                          struct span name)
{
    for (size_t i = 0; i < credential->place_count; i++) {
        const struct place *place = &credential->places[i];
        if (place->kind == kind &&
            (kind == PLACE_HEADER ? span_equal_nocase : span_equal)(name, span_of(place->name)))
            return true;
    }
    return credential->place_count == 0 && place_is_default(kind, name);
}

void credential_free(struct credential *credential)
{
    mem_free(credential->name);
    mem_free(credential->service);
    for (size_t i = 0; i < credential->listed_count; i++)
        source_free(&credential->listed[i]);
    mem_free(credential->listed);
    strlist_free(&credential->login_files);
    mem_free(credential->login_command);
    mem_free(credential->login_problem);
    type_config_free(&credential->type_config);
    rule_set_free(&credential->hosts);
    rule_set_free(&credential->foreign_ok);
    exports_free(&credential->exports);
    for (size_t i = 0; i < credential->place_count; i++)
        mem_free(credential->places[i].name);
    mem_free(credential->places);
    mem_free(credential->add.name);
    mem_free(credential->add.before);
    mem_free(credential->add.after);
    mem_free(credential->prefix);
    mem_free(credential->user);
    mem_free(credential);
}
