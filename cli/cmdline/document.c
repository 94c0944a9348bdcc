#include "cli/cmdline/document.h"

#include "common/clock.h"
#include "common/quantity.h"
#include "common/text.h"

const char *document_text(const json_t *document, const char *key)
{
    const char *text = json_string_value(json_object_get(document, key));
    return text ? text : "";
}

json_t *document_string(struct span text)
{
    AUTO_BUF struct buf quoted = {0};
    text_add_json(&quoted, text);
    return mem_check(json_loads(buf_text(&quoted), JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL));
}

bool document_set(json_t *document, const char *key, const char *text, struct error *err)
{
    if (text && json_object_set_new(document, key, json_string(text)) < 0)
        return FAIL(err, "the %s \"%s\" is not UTF-8 text", key, text);
    return true;
}

bool document_set_ttl(json_t *document, const struct arguments *arguments, struct error *err)
{
    const char *text = arguments_value(arguments, "ttl");
    int64_t ttl = 0;
    if (!text)
        return true;
    if (!quantity_parse_duration(span_of(text), &ttl, err))
        return FAIL_WITHIN(err, "--ttl");
    if (ttl == 0 || ttl % CLOCK_SECOND)
        return FAIL(err, "--ttl %s: give a whole number of seconds, 1s or more", text);
    json_object_set_new(document, "ttl", json_integer(ttl / CLOCK_SECOND));
    return true;
}

bool document_set_scope(json_t *document, const struct arguments *arguments, struct error *err)
{
    AUTO_JSON json_t *scope = json_array();
    const char *rule;
    for (size_t i = 0; (rule = arguments_value_at(arguments, "scope", i)); i++) {
        if (json_array_append_new(scope, json_string(rule)) < 0)
            return FAIL(err, "the scope \"%s\" is not UTF-8 text", rule);
    }
    if (json_array_size(scope))
        json_object_set(document, "scope", scope);
    return true;
}

void document_print(const json_t *document)
{
    /* main notices if the output is lost. */
    json_dumpf(document, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
}
