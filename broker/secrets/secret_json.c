#include "broker/secrets/secret_json.h"

json_t *secret_json_parse(const struct secret *text, struct error *err)
{
    return json_read(secret_reveal(text), err);
}

struct secret *secret_json_get(const json_t *object, const char *key)
{
    const char *text = json_text(object, key);
    return text ? secret_new_unlocked(span_of(text)) : NULL;
}

struct secret *secret_json_format(const struct secret_member *members, size_t count)
{
    json_auto_t *object = mem_check(json_object());
    for (size_t i = 0; i < count; i++) {
        json_t *value = json_string(secret_reveal(members[i].value).ptr);
        if (json_object_set_new(object, members[i].name, value) < 0)
            return NULL;
    }
    AUTO_FREE char *text = mem_check(json_dumps(object, JSON_COMPACT));
    return secret_new_unlocked(span_of(text));
}
