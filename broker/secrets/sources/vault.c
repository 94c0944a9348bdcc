/* vault:MOUNT/PATH#FIELD, the newest version of a secret in KV version 2. */
#include "broker/secrets/vault/vault.h"

#include "broker/secrets/sources/source.h"
#include "common/json.h"

/* A path with data/ in it is the API's own, which is how a mount with a slash is named. */
static char *api_path(const char *path)
{
    struct span rest = span_of(path);
    struct span mount = span_take_until(&rest, '/');
    if (strstr(path, "/data/"))
        return mem_strdup(path);
    return mem_format("%.*s/data/%.*s", SPAN_ARGS(mount), SPAN_ARGS(rest));
}

static bool pick_field(const json_t *answer, const char *field, struct errand *errand)
{
    const json_t *fields = json_object_get(json_object_get(answer, "data"), "data");
    const json_t *value = json_object_get(fields, field);

    if (!json_is_object(fields))
        return FAIL(&errand->err, "the answer is not one of KV version 2; name such a mount");
    if (!value || json_is_null(value))
        return FAIL(&errand->err, "the secret has no field \"%s\"; name one that it has", field);
    AUTO_FREE char *dumped =
        json_is_string(value) ? NULL : json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    buf_add_text(&errand->bytes, dumped ?: json_string_value(value));
    return true;
}

void source_vault(struct sources *sources, const struct source *source, struct errand *errand)
{
    AUTO_FREE char *path = api_path(source->where);
    vault_ask(sources->vault, &(struct vault_question){path, NULL, pick_field, source->field},
              errand);
}
