/* `from:`. People paste the secret itself here, so no error repeats the text. */
#include <limits.h>
#include <stdlib.h>

#include "common/variable.h"
#include "policy/file/keeping.h"
#include "policy/file/sections.h"

/* Where a command outside the service, such as `postern secret set`, finds its credentials. */
#define UNIT_CREDENTIALS "/run/credentials/postern.service"

static bool parse_variable(struct reader *reader, struct span text, struct source *source,
                           struct error *err)
{
    (void)reader;
    if (!variable_is_valid(text) || variable_looks_random(text))
        return FAIL(err, "env: takes the name of a variable, not its value; write one like "
                         "env:API_KEY, with no $");
    source->where = span_dup(text);
    return true;
}

static bool parse_file(struct reader *reader, struct span text, struct source *source,
                       struct error *err)
{
    if (span_starts_with(text, SPAN("///")))
        span_take(&text, strlen("//")); /* a pasted file:// URL */
    source->where = reader_path(reader, text, err);
    return source->where != NULL;
}

static bool is_credential_name_char(char c)
{
    return ascii_is_alnum(c) || (c && strchr("_-.@", c));
}

static bool parse_systemd(struct reader *reader, struct span text, struct source *source,
                          struct error *err)
{
    (void)reader;
    const char *directory = getenv("CREDENTIALS_DIRECTORY");
    if (!text.len || text.len > NAME_MAX || text.ptr[0] == '.' ||
        !span_all(text, is_credential_name_char))
        return FAIL(err,
                    "systemd: takes the name that LoadCredential= gives a secret, not a path or "
                    "the secret; write one like systemd:billing-key");
    source->where =
        mem_format("%s/%.*s", directory && directory[0] == '/' ? directory : UNIT_CREDENTIALS,
                   (int)text.len, text.ptr);
    return true;
}

/* Moves what follows the last '#' into the source. */
static bool take_field(struct span *text, struct source *source)
{
    const char *mark = memrchr(text->ptr, '#', text->len);
    REQUIRE(mark);
    struct span field = span_trim(span_skip(*text, (size_t)(mark - text->ptr) + 1));
    *text = span_trim(span_head(*text, (size_t)(mark - text->ptr)));
    source->field = span_dup(field);
    return field.len > 0;
}

static bool parse_dotenv(struct reader *reader, struct span text, struct source *source,
                         struct error *err)
{
    if (!take_field(&text, source))
        return FAIL(err, "dotenv: takes a file and a key; write one like dotenv:.env#API_KEY, with "
                         "no space before the #");
    return parse_file(reader, text, source, err);
}

static bool parse_store(struct reader *reader, struct span text, struct source *source,
                        struct error *err)
{
    (void)reader;
    TRY(source_check_store_name(text, err));
    source->where = span_dup(text);
    return true;
}

static bool parse_vault(struct reader *reader, struct span text, struct source *source,
                        struct error *err)
{
    if (!reader->policy->vault.refresh)
        return FAIL(err, "a vault: source needs the policy's \"vault\"; add one like vault: "
                         "{address: URL, token: env:VAULT_TOKEN}");
    if (take_field(&text, source))
        TRY(source->where = section_vault_path(text, err));
    return (source->where && strchr(source->where, '/')) ||
           FAIL(err, "vault: takes a mount, a path and a field; write one like "
                     "vault:secret/billing#key, with no space before the #");
}

static const struct scheme_row {
    enum source_kind kind;
    bool (*parse)(struct reader *, struct span, struct source *, struct error *);
    const char *alias; /* for another way to name a source of that kind */
} schemes[] = {
    {SOURCE_ENV, parse_variable},
    {SOURCE_FILE, parse_file},
    {SOURCE_FILE, parse_systemd, "systemd"},
    {SOURCE_DOTENV, parse_dotenv},
    {SOURCE_COMMAND, section_command_line},
    {SOURCE_STORE, parse_store},
    {SOURCE_VAULT, parse_vault},
};

/* NULL if the text starts with no scheme. */
static const struct scheme_row *take_scheme(struct span *text)
{
    struct span name = span_trim(span_take_until(text, ':'));
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (span_equal_nocase(name, span_of(schemes[i].alias ?: source_scheme(schemes[i].kind))))
            return &schemes[i];
    }
    return NULL;
}

bool section_is_source(struct span text)
{
    return span_contains(text, ':') && take_scheme(&text);
}

static bool parse(struct reader *reader, const struct node *node, struct source *source,
                  struct error *err)
{
    if (node->kind == NODE_MAP)
        return section_command_map(reader, node, source, err);

    struct span text = node->text;
    const struct scheme_row *scheme = take_scheme(&text);
    if (!scheme)
        return FAIL(
            err,
            "this must say where the secret is kept, and never hold the secret itself; "
            "write env:NAME or file:PATH, or use dotenv:, command:, store:, vault: or systemd:");
    source->kind = scheme->kind;
    return scheme->parse(reader, span_trim(text), source, err);
}

bool section_source(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    struct source *source = into;
    *source = (struct source){0};
    if (parse(reader, node, source, err))
        return true;
    source_free(source);
    return false;
}
