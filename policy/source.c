#include "policy/source.h"

const char *source_scheme(enum source_kind kind)
{
    static const char *const schemes[SOURCE_KIND_COUNT] = {
        [SOURCE_ENV] = "env",         [SOURCE_FILE] = "file",   [SOURCE_DOTENV] = "dotenv",
        [SOURCE_COMMAND] = "command", [SOURCE_STORE] = "store", [SOURCE_VAULT] = "vault",
    };
    return schemes[kind];
}

char *source_describe(const struct source *source)
{
    return mem_format("%s:%s%s%s", source_scheme(source->kind), source->where,
                      source->field ? "#" : "", source->field ?: "");
}

bool source_equal(const struct source *a, const struct source *b)
{
    REQUIRE(a->kind == b->kind && span_equal(span_of(a->where), span_of(b->where)));
    REQUIRE(span_equal(span_of(a->field), span_of(b->field)));
    REQUIRE(a->timeout == b->timeout && a->cache == b->cache);
    REQUIRE(a->arguments.count == b->arguments.count);
    for (size_t i = 0; i < a->arguments.count; i++)
        REQUIRE(strcmp(a->arguments.items[i], b->arguments.items[i]) == 0);
    return true;
}

void source_copy(struct source *to, const struct source *from)
{
    *to = (struct source){
        .kind = from->kind,
        .where = from->where ? mem_strdup(from->where) : NULL,
        .field = from->field ? mem_strdup(from->field) : NULL,
        .timeout = from->timeout,
        .cache = from->cache,
    };
    for (size_t i = 0; i < from->arguments.count; i++)
        strlist_take(&to->arguments, mem_strdup(from->arguments.items[i]));
}

void source_free(struct source *source)
{
    mem_free(source->where);
    mem_free(source->field);
    strlist_free(&source->arguments);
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
