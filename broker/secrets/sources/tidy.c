/*
 * Turns a secret as editors and shells save it into the value that was meant, and finds what they
 * leave in it by mistake: sent as it is, that only draws a 401. No error repeats any of the secret.
 */
#include "broker/secrets/sources/source.h"
#include "ipc/message.h"

static bool is_blank(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

bool source_is_empty(struct span raw)
{
    return span_all(raw, is_blank);
}

static bool is_text(char c)
{
    return ascii_is_not_control(c) || is_blank(c);
}

static bool check(struct span value, enum source_use use, struct error *err)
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

bool source_tidy(struct buf *out, struct span raw, enum source_use use, struct error *err)
{
    AUTO_BUF struct buf decoded = {0};
    TRY(secret_text_decode(&decoded, raw, err));

    struct span value = buf_span(&decoded);
    span_take_while(&value, is_blank);
    while (value.len && is_blank(value.ptr[value.len - 1]))
        value.len--;
    TRY(check(value, use, err));
    buf_add(out, value);
    return true;
}

/* As a shell, Kubernetes and Windows write one. */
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

bool source_check_syntax(struct span value, struct error *err)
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
