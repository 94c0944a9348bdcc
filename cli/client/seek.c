#include "cli/client/seek.h"

#include "common/log.h"

static bool gather(json_t *items, const struct admin_client *admin, const char *instance,
                   const char *path)
{
    const struct client_request request = {"GET", path};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;
    size_t i;
    json_t *item;

    if (admin_call(admin, instance, &request, &answer, &err) != STATUS_GOOD) {
        /* One that has stopped meanwhile has nothing to list. */
        if (!state_is_live(admin->state, instance))
            return true;
        log_line("%s", err.text);
        return false;
    }
    json_array_foreach (answer.body, i, item) {
        json_object_set_new(item, "instance", json_string(instance));
        json_array_append(items, item);
    }
    return true;
}

bool seek_all(json_t *items, const struct admin_client *admin, const char *path)
{
    bool is_whole = true;
    for (size_t i = 0; i < admin->instances.count; i++)
        is_whole &= gather(items, admin, admin->instances.items[i], path);
    return is_whole;
}

enum status seek_change(const struct arguments *arguments, const struct seek_kind *kind,
                        struct client_request change, struct client_answer *answer,
                        struct error *err)
{
    const char *id = arguments->operands[0];
    AUTO_ADMIN struct admin_client admin = {0};
    AUTO_FREE char *path = mem_format("%s/%s%s", kind->path, id, change.path);
    /* Other characters could name another path. */
    bool is_id = id[0] && span_all(span_of(id), ascii_is_alnum);

    if (!admin_client_open(&admin, arguments, err) || !admin_require_any(&admin, err))
        return STATUS_FAILED;
    change.path = path;

    /* An instance that does not answer may have it, so its error outranks this one. */
    struct error last;
    error_format(&last, "there is no %s \"%s\"; `postern %s` shows them", kind->name, id,
                 kind->command);
    for (size_t i = 0; is_id && i < admin.instances.count; i++) {
        struct error why = {0};
        enum status status = admin_call(&admin, admin.instances.items[i], &change, answer, &why);
        if (answer->status && answer->status != 404) {
            *err = why;
            return status;
        }
        if (!answer->status)
            last = why;
        client_answer_free(answer);
    }
    *err = last;
    return STATUS_FAILED;
}
