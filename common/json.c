#include "common/json.h"

#include "common/clock.h"
#include "common/text.h"

json_t *json_read(struct span text, struct error *err)
{
    json_error_t problem;
    json_t *value =
        json_loadb(text.len ? text.ptr : "", text.len, JSON_REJECT_DUPLICATES, &problem);
    if (!value)
        error_format(err, "%s at line %d, column %d",
                     json_error_code(&problem) == json_error_duplicate_key
                         ? "a key is repeated"
                         : "the JSON is not valid",
                     problem.line, problem.column);
    return value;
}

void json_add_line(struct buf *out, const json_t *value)
{
    AUTO_FREE char *text = mem_check(json_dumps(value, JSON_COMPACT | JSON_ENSURE_ASCII));
    buf_add_text(out, text);
    buf_add_byte(out, '\n');
}

const char *json_text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_t *json_escaped(struct span text)
{
    AUTO_BUF struct buf escaped = {0};
    text_add_escaped(&escaped, text);
    return mem_check(json_string(buf_text(&escaped)));
}

json_t *json_any_text(const char *text)
{
    return json_string(text) ?: json_escaped(span_of(text));
}

json_t *json_time(int64_t wall)
{
    AUTO_BUF struct buf text = {0};
    clock_format(&text, wall);
    return mem_check(json_string(buf_text(&text)));
}
