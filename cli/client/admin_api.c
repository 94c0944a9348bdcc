#include "cli/client/admin_api.h"

#include <errno.h>
#include <poll.h>

#include "common/file.h"
#include "common/log.h"

#define START_TIMEOUT (10 * CLOCK_SECOND)
#define RETRY_MS 10

bool admin_client_open(struct admin_client *admin, const struct arguments *arguments,
                       struct error *err)
{
    const char *only = arguments_value(arguments, "instance");

    admin->state = state_find(arguments_value(arguments, "state"), err);
    TRY(admin->state);
    if (!only)
        return state_list_live(admin->state, &admin->instances, err);
    if (!state_is_live(admin->state, only))
        return FAIL(err, "no instance \"%s\" is running for %s; `postern serve` prints its id",
                    only, admin->state);
    STRLIST_ADD(&admin->instances, only);
    return true;
}

void admin_client_close(struct admin_client *admin)
{
    mem_free(TAKE(admin->state));
    strlist_free(&admin->instances);
}

bool admin_client_open_live(struct admin_client *admin, const struct arguments *arguments,
                            struct error *err)
{
    TRY(admin_client_open(admin, arguments, err));
    return admin->instances.count ||
           FAIL(err, "nothing is running for %s; start `postern serve`, or check --state",
                admin->state);
}

static int connect_to(const char *state, const char *instance, struct error *err)
{
    AUTO_FREE char *path = state_instance_path(state, instance, STATE_ADMIN_SOCKET);
    int64_t deadline = clock_steady() + START_TIMEOUT;
    int fd;

    while ((fd = state_connect(path, err)) < 0 && (errno == ENOENT || errno == ECONNREFUSED) &&
           state_is_live(state, instance) && clock_steady() < deadline)
        poll(NULL, 0, RETRY_MS);
    return fd;
}

enum status admin_call(const char *state, const char *instance,
                       const struct client_request *request, struct client_answer *answer,
                       struct error *err)
{
    AUTO_FD int fd = connect_to(state, instance, err);
    if (fd >= 0 && client_call(fd, request, answer, err))
        return client_answer_status(answer, err);
    error_format_prefix(err, "instance %s", instance);
    return STATUS_FAILED;
}

static bool add_items(json_t *items, const struct admin_client *admin, const char *instance,
                      const char *path)
{
    const struct client_request request = {"GET", path};
    AUTO_ANSWER struct client_answer answer = {0};
    struct error err;
    size_t i;
    json_t *item;

    if (admin_call(admin->state, instance, &request, &answer, &err) != STATUS_GOOD) {
        /* An instance that has stopped meanwhile has nothing to list. */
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

bool admin_list_all(json_t *items, const struct admin_client *admin, const char *path)
{
    bool is_complete = true;
    for (size_t i = 0; i < admin->instances.count; i++)
        is_complete &= add_items(items, admin, admin->instances.items[i], path);
    return is_complete;
}

enum status admin_call_item(const struct arguments *arguments,
                            const struct admin_collection *collection,
                            struct client_request request, struct client_answer *answer,
                            struct error *err)
{
    const char *id = arguments->operands[0];
    AUTO_ADMIN struct admin_client admin = {0};
    AUTO_FREE char *path = mem_format("%s/%s%s", collection->path, id, request.path);
    /* Other characters could name another path. */
    bool is_id = id[0] && span_all(span_of(id), ascii_is_alnum);

    if (!admin_client_open_live(&admin, arguments, err))
        return STATUS_FAILED;
    request.path = path;

    /* An instance that does not answer may have the item, so its error replaces this one. */
    struct error best_error;
    error_format(&best_error, "there is no %s \"%s\"; `postern %s` shows them", collection->noun,
                 id, collection->command);
    for (size_t i = 0; is_id && i < admin.instances.count; i++) {
        struct error cause = {0};
        enum status status =
            admin_call(admin.state, admin.instances.items[i], &request, answer, &cause);
        if (answer->status && answer->status != 404) {
            *err = cause;
            return status;
        }
        if (!answer->status)
            best_error = cause;
        client_answer_free(answer);
    }
    *err = best_error;
    return STATUS_FAILED;
}
