#include "policy/source.h"

const char *source_scheme(enum source_kind kind)
{
    static const char *const schemes[SOURCE_KIND_COUNT] = {
        [SOURCE_ENV] = "env",         [SOURCE_FILE] = "file",   [SOURCE_DOTENV] = "dotenv",
        [SOURCE_COMMAND] = "command", [SOURCE_STORE] = "store", [SOURCE_VAULT] = "vault",
        [SOURCE_JSON] = "json",
    };
    return schemes[kind];
}

char *source_describe(const struct source *source)
{
    return mem_format("%s:%s%s%s", source_scheme(source->kind), source->where,
                      source->field ? "#" : "", source->field ?: "");
}

bool source_fail_login(const struct source_login *login, const char *state, struct error *err)
{
    return FAIL(err, "%s %s; run `%s` outside the sandbox to renew it", login->name, state,
                login->renew);
}

bool source_equal(const struct source *a, const struct source *b)
{
    REQUIRE(a->kind == b->kind && string_equal(a->where, b->where) &&
            string_equal(a->field, b->field));
    REQUIRE(string_equal(a->login.expires, b->login.expires) &&
            string_equal(a->login.account, b->login.account));
    REQUIRE(a->timeout == b->timeout && a->cache == b->cache);
    REQUIRE(a->arguments.count == b->arguments.count);
    for (size_t i = 0; i < a->arguments.count; i++)
        REQUIRE(string_equal(a->arguments.items[i], b->arguments.items[i]));
    return true;
}

void source_copy(struct source *to, const struct source *from)
{
    const struct source_login *login = &from->login;
    *to = (struct source){
        .kind = from->kind,
        .where = mem_strdup_or_null(from->where),
        .field = mem_strdup_or_null(from->field),
        .timeout = from->timeout,
        .cache = from->cache,
        .login = {mem_strdup_or_null(login->name), mem_strdup_or_null(login->renew),
                  mem_strdup_or_null(login->expires), mem_strdup_or_null(login->account_field),
                  mem_strdup_or_null(login->account)},
    };
    strlist_add_all(&to->arguments, (const char *const *)from->arguments.items);
}

void source_free(struct source *source)
{
    mem_free(source->where);
    mem_free(source->field);
    strlist_free(&source->arguments);
    mem_free(source->login.name);
    mem_free(source->login.renew);
    mem_free(source->login.expires);
    mem_free(source->login.account_field);
    mem_free(source->login.account);
    *source = (struct source){0};
}

static bool is_store_name_char(char c)
{
    return ascii_is_alnum(c) || (c && strchr("_-./@:", c));
}

bool source_check_store_name(struct span name, struct error *err)
{
    return (name.len && name.len <= SOURCE_STORE_NAME_MAX && span_all(name, is_store_name_char)) ||
           FAIL(err, "an entry's name is not valid; use up to %d letters, digits and _ - . / @ :",
                SOURCE_STORE_NAME_MAX);
}

bool vault_settings_equal(const struct vault_settings *a, const struct vault_settings *b)
{
    return string_equal(a->address, b->address) && string_equal(a->namespace, b->namespace) &&
           a->login == b->login && source_equal(&a->proof, &b->proof) &&
           string_equal(a->mount, b->mount) && string_equal(a->role, b->role) &&
           source_equal(&a->role_source, &b->role_source);
}

bool vault_settings_need_store(const struct vault_settings *settings)
{
    return settings->proof.kind == SOURCE_STORE || settings->role_source.kind == SOURCE_STORE;
}

void vault_settings_free(struct vault_settings *settings)
{
    mem_free(settings->address);
    mem_free(settings->namespace);
    source_free(&settings->proof);
    mem_free(settings->mount);
    mem_free(settings->role);
    source_free(&settings->role_source);
}

void store_settings_free(struct store_settings *settings)
{
    source_free(&settings->source);
    mem_free(settings->transit);
}
