#include "broker/secrets/sources/normalize.h"

#include "common/secret_text.h"
#include "ipc/message.h"

bool normalize_is_blank(const struct secret *raw)
{
    return span_all(secret_reveal(raw), ascii_is_space);
}

static bool is_text(char c)
{
    return ascii_is_not_control(c) || ascii_is_space(c);
}

static bool check_form(struct span value, enum source_use use, struct error *err)
{
    if (value.len == 0)
        return FAIL(err, "the secret is empty; put its value there");
    if (use != SOURCE_FOR_TEXT && (span_contains(value, '\n') || span_contains(value, '\r')))
        return FAIL(err, "the secret has a line break inside; keep only the value, on one line");
    if (!span_all(value, use == SOURCE_FOR_TEXT ? is_text : ascii_is_not_control))
        return FAIL(err, "the secret has a control character inside; save it as plain UTF-8 text");
    if (use != SOURCE_FOR_HEADER)
        return true;
    if (value.len < SECRET_LENGTH_MIN)
        return FAIL(err, "the secret is too short to hide in responses; it needs %d bytes or more",
                    SECRET_LENGTH_MIN);
    if (value.len > SECRET_LENGTH_MAX)
        return FAIL(err, "the secret is too long; keep only the value, of at most %zu bytes",
                    SECRET_LENGTH_MAX);
    return true;
}

static bool normalize_text(struct buf *out, struct span raw, enum source_use use, struct error *err)
{
    AUTO_BUF struct buf decoded = {0};
    TRY(secret_text_decode(&decoded, raw, err));

    struct span value = span_strip(buf_span(&decoded), ascii_is_space);
    TRY(check_form(value, use, err));
    buf_add(out, value);
    return true;
}

/* A variable's name, as a shell, Kubernetes or Windows would have expanded it. */
static bool is_reference(struct span value)
{
    static const char *const forms[][2] = {{"$", ""}, {"${", "}"}, {"$(", ")"}, {"%", "%"}};
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        struct span rest = value;
        if (span_take_prefix(&rest, span_of(forms[i][0])) && variable_take_upper(&rest).len &&
            span_equal(rest, span_of(forms[i][1])))
            return true;
    }
    return false;
}

static bool is_quoted(struct span value)
{
    return value.len > 1 && strchr("\"'", value.ptr[0]) && value.ptr[value.len - 1] == value.ptr[0];
}

static bool is_export(struct span value)
{
    return span_take_prefix(&value, SPAN("export ")) && variable_take_upper(&value).len &&
           span_starts_with(value, SPAN("="));
}

static bool check_syntax(struct span value, struct error *err)
{
    static const char literal[] = "if it is meant as it stands, keep it in quotes in a .env file";
    if (is_quoted(value))
        return FAIL(err, "the secret has quotes around it, which would be sent; remove them (%s)",
                    literal);
    if (is_reference(value))
        return FAIL(err,
                    "the secret is the name of a variable that was not expanded; give the "
                    "value itself (%s)",
                    literal);
    return !is_export(value) ||
           FAIL(err, "the secret is a whole line of a .env file; keep only the value, or name the "
                     "file as dotenv:PATH#KEY");
}

static bool is_ascii_text(char c)
{
    return (c >= ' ' && c < 0x7f) || ascii_is_space(c);
}

/* A key that is ASCII text is the same key with or without a line end. Any other stays as it is. */
static void normalize_key(struct buf *out, struct span raw)
{
    AUTO_BUF struct buf text = {0};
    struct error not_text;
    bool is_plain = normalize_text(&text, raw, SOURCE_FOR_TEXT, &not_text) &&
                    span_all(buf_span(&text), is_ascii_text);
    buf_add(out, is_plain ? buf_span(&text) : raw);
}

struct secret *normalize_secret(const struct secret *raw, enum source_use use,
                                enum normalize_checks checks, struct error *err)
{
    struct span bytes = secret_reveal(raw);
    AUTO_BUF struct buf value = {0};

    if (use == SOURCE_FOR_UNLOCKING)
        checks = CHECK_FORM;
    if (use == SOURCE_FOR_KEY)
        normalize_key(&value, bytes);
    else if (!normalize_text(&value, bytes, use, err) ||
             (checks >= CHECK_CHARACTERS && !secret_text_check(buf_span(&value), err)) ||
             (checks >= CHECK_SYNTAX && !check_syntax(buf_span(&value), err)))
        return NULL;
    return secret_new_unlocked(buf_span(&value));
}
