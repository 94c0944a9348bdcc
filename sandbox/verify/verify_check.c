#include "sandbox/verify/verify_check.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

#define FAULTS_SHOWN 8
#define TEXT_SIZE 400

/* File names are the agent's text. */
PRINTF_LIKE(2, 0) static void add_text(struct buf *out, const char *format, va_list values)
{
    char text[TEXT_SIZE];
    vsnprintf(text, sizeof text, format, values);
    text_add_escaped(out, span_of(text));
}

static void add_entry(const struct verify_check *check, json_t *checks, const char *result,
                      const char *evidence)
{
    json_array_append_new(
        checks, mem_check(json_pack("{ssssssss}", "layer", check->layer, "name", check->name,
                                    "result", result, "evidence", evidence)));
}

void check_fault(struct verify_check *check, const char *format, ...)
{
    if (++check->faults > FAULTS_SHOWN)
        return;
    va_list values;
    va_start(values, format);
    buf_add_text(&check->evidence, check->faults > 1 ? "; " : "");
    add_text(&check->evidence, format, values);
    va_end(values);
}

void check_end(struct verify_check *check, json_t *checks, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    if (!check->faults)
        add_text(&check->evidence, format, values);
    va_end(values);
    if (check->faults > FAULTS_SHOWN)
        buf_printf(&check->evidence, "; and %zu more", check->faults - FAULTS_SHOWN);
    add_entry(check, checks, check->faults ? CHECK_FAIL : CHECK_PASS, buf_text(&check->evidence));
    buf_free(&check->evidence);
}

void check_skip(const struct verify_check *check, json_t *checks, const char *why)
{
    add_entry(check, checks, CHECK_NOT_APPLICABLE, why);
}
