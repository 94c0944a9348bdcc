#include "cli/client/admin_api.h"

#include <errno.h>
#include <poll.h>

#include "common/file.h"

#define START_TIMEOUT (10 * CLOCK_SECOND)
#define RETRY_MS 10

bool admin_client_open(struct admin_client *admin, const struct arguments *arguments,
                       struct error *err)
{
    const char *only = arguments_value(arguments, "instance");
    struct state_ids *ids = &admin->instances;

    admin->state = state_find(arguments_value(arguments, "state"), err);
    TRY(admin->state);
    if (!only)
        return state_list_live(admin->state, ids, err);
    if (!state_is_live(admin->state, only))
        return FAIL(err, "no instance \"%s\" is running for %s; `postern serve` prints its id",
                    only, admin->state);
    memcpy(APPEND(ids->items, ids->count), only, sizeof ids->items[0]);
    return true;
}

void admin_client_close(struct admin_client *admin)
{
    mem_free(TAKE(admin->state));
    state_ids_free(&admin->instances);
}

bool admin_require_any(const struct admin_client *admin, struct error *err)
{
    return admin->instances.count ||
           FAIL(err, "nothing is running for %s; start `postern serve`, or check --state",
                admin->state);
}

static int connect_to(const char *state, const char *instance, struct error *err)
{
    AUTO_FREE char *path = state_instance_path(state, instance, STATE_ADMIN_SOCKET);
    int64_t deadline = clock_steady() + START_TIMEOUT;
    struct error why;
    int fd;

    while ((fd = state_connect(path, &why)) < 0 && (errno == ENOENT || errno == ECONNREFUSED) &&
           state_is_live(state, instance) && clock_steady() < deadline)
        poll(NULL, 0, RETRY_MS);
    if (fd < 0)
        *err = why;
    return fd;
}

enum status admin_call(const struct admin_client *admin, const char *instance,
                       const struct client_request *request, struct client_answer *answer,
                       struct error *err)
{
    AUTO_FD int fd = connect_to(admin->state, instance, err);
    if (fd >= 0 && client_call(fd, request, answer, err))
        return client_judge(answer, err);
    error_format_prefix(err, "instance %s", instance);
    return STATUS_FAILED;
}
