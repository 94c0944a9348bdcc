#include "broker/secrets/sources/json_source.h"

#include "common/clock.h"
#include "common/encode.h"
#include "common/secret_text.h"

/* A time below this is in seconds. As milliseconds it would lie in 1973. */
#define SECONDS_MAX 1e11
#define TIME_MAX 1e14
/* An id or a plan's name is shorter, and most tokens are longer. */
#define PUBLIC_FIELD_MAX 64

static json_t *parse(const struct secret *file, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    return secret_text_decode(&text, secret_reveal(file), err) ? json_read(buf_span(&text), err)
                                                               : NULL;
}

/* The signature is not checked, since the file is the user's own. NULL if the text is no JWT. */
static json_t *read_claims(struct span jwt)
{
    AUTO_BUF struct buf standard = {0};
    AUTO_BUF struct buf claims = {0};
    struct error ignored;

    span_take_until(&jwt, '.');
    struct span encoded = span_take_until(&jwt, '.');
    for (size_t i = 0; i < encoded.len; i++) {
        char c = encoded.ptr[i];
        buf_add_byte(&standard, (char)(c == '-' ? '+' : c == '_' ? '/' : c));
    }
    return base64_decode(&claims, buf_span(&standard)) ? json_read(buf_span(&claims), &ignored)
                                                       : NULL;
}

/* A new reference, or NULL. */
static json_t *find(json_t *document, const char *field)
{
    json_auto_t *value = json_incref(document);
    for (struct span rest = span_of(field); rest.len && value;) {
        json_auto_t *object = json_is_string(value) ? read_claims(span_of(json_string_value(value)))
                                                    : json_incref(value);
        json_decref(TAKE(value));
        for (const char *start = rest.ptr; rest.len && !value;) {
            struct span last = span_take_until(&rest, '.');
            size_t length = (size_t)(last.ptr - start) + last.len;
            value = json_incref(json_object_getn(object, start, length));
        }
    }
    return field ? TAKE(value) : NULL;
}

/* NULL unless the field is a text that is not empty. */
static struct secret *find_secret(json_t *document, const char *field)
{
    json_auto_t *value = find(document, field);
    return json_string_length(value) ? secret_new_unlocked(span_of(json_string_value(value)))
                                     : NULL;
}

/* In milliseconds since 1970, or 0 if the file does not say. */
static int64_t find_time(json_t *document, const char *field)
{
    json_auto_t *value = find(document, field);
    double time = json_number_value(value);
    return time <= 0 || time > TIME_MAX ? 0 : (int64_t)(time < SECONDS_MAX ? time * 1000 : time);
}

static bool check_login(const struct source_login *login, json_t *document,
                        struct lifetime *lifetime, struct error *err)
{
    json_auto_t *account = find(document, login->account_field);
    int64_t expiry = find_time(document, login->expires), left = expiry - clock_wall();

    /* The agent's files name the account, and its work must not go to another one unnoticed. */
    if (!span_equal(span_of(json_string_value(account)), span_of(login->account)))
        return FAIL(err,
                    "%s is now for another account; restart Postern to use that one, or go back "
                    "with `%s`",
                    login->name, login->renew);
    if (expiry && left <= 0)
        return source_fail_login(login, "has expired", err);
    if (expiry)
        *lifetime = (struct lifetime){MIN(lifetime->fresh, left), MIN(lifetime->valid, left)};
    return true;
}

enum async_status json_source_find(const struct source *source, const struct secret *file,
                                   struct secret **value, struct lifetime *lifetime,
                                   struct error *err)
{
    const struct source_login *login = &source->login;
    json_auto_t *document = parse(file, err);
    AUTO_SECRET struct secret *found = find_secret(document, source->field);

    if (!document)
        error_format_prefix(err, "%s", source->where);
    else if (!found && !login->name)
        error_format(err, "%s has no text at %s; name a field that holds the secret", source->where,
                     source->field);
    else if (login->name && !(found ? check_login(login, document, lifetime, err)
                                    : source_fail_login(login, "has ended", err)))
        return ASYNC_REFUSED;
    *value = TAKE(found);
    return *value ? ASYNC_OK : ASYNC_FAILED;
}

/* P1: these go into the sandbox's files, so none may be the secret or need quoting. */
static bool is_public(struct span text, const struct secret *secret)
{
    return text.len <= PUBLIC_FIELD_MAX && span_all(text, ascii_is_name_char) &&
           span_search(text, secret_reveal(secret)) == text.len;
}

json_t *json_source_describe(const json_t *question, const struct secret *file)
{
    struct error err;
    json_auto_t *document = parse(file, &err);
    AUTO_SECRET struct secret *secret = find_secret(document, json_text(question, "field"));
    json_auto_t *fields = mem_check(json_object());
    const char *name;
    const json_t *field;

    if (!secret)
        return document ? json_false() : json_any_text(err.text);
    json_object_foreach (json_object_get(question, "fields"), name, field) {
        json_auto_t *value = find(document, json_string_value(field));
        if (!is_public(span_of(json_string_value(value)), secret))
            return json_sprintf("its %s is not a plain name of up to %d characters", name,
                                PUBLIC_FIELD_MAX);
        json_object_set_new(fields, name, json_string(json_string_value(value) ?: ""));
    }
    return mem_check(json_pack("{sO sI}", "fields", fields, "expires_at",
                               (json_int_t)find_time(document, json_text(question, "expires"))));
}
