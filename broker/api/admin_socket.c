#include "broker/api/admin_socket.h"

#include <unistd.h>

#include "broker/api/routes.h"
#include "common/httpd.h"
#include "common/json.h"
#include "common/state.h"

#define CONNECTIONS_MAX 1024U
#define IDLE_SECONDS 60U

struct admin_socket {
    struct api *api;
    char *path;
    struct httpd *httpd;
    LIST_HEAD(, admin_request) suspended;
};

struct admin_request {
    struct admin_socket *admin;
    struct MHD_Connection *connection;
    struct buf body;
    struct store_check *store_check; /* the connection is suspended while there is one */
    bool has_checked_store, has_store_failed;
    struct error store_failure;
    LIST_ENTRY(admin_request) link;
};

static bool needs_store(const struct policy *policy, struct span body)
{
    struct error ignored;
    json_auto_t *settings = json_read(body, &ignored);
    const struct agent *agent = policy_agent(policy, span_of(json_text(settings, "agent")));
    for (size_t i = 0; agent && i < agent->credential_count; i++) {
        if (credential_needs_store(policy, agent->credentials[i]))
            return true;
    }
    return false;
}

static void on_store_checked(void *context, const struct error *failure)
{
    struct admin_request *request = context;
    request->store_check = NULL;
    request->has_store_failed = failure != NULL;
    if (failure)
        request->store_failure = *failure;
    LIST_REMOVE(request, link);
    MHD_resume_connection(request->connection);
    httpd_wake(request->admin->httpd);
}

/* A key may have been revoked a moment ago, and then no session that needs the store starts. */
static bool waits_for_store(struct admin_request *request)
{
    const struct runtime *runtime = request->admin->api->runtime;
    REQUIRE(!request->has_checked_store && needs_store(runtime->policy, buf_span(&request->body)));
    request->has_checked_store = true;
    request->store_check = secret_cache_check_store(runtime->secrets, on_store_checked, request);
    LIST_INSERT_HEAD(&request->admin->suspended, request, link);
    MHD_suspend_connection(request->connection);
    return true;
}

static enum MHD_Result respond(struct MHD_Connection *connection, const struct api_call *call)
{
    /* An answer may hold placeholders, so it is given in memory that is wiped afterwards. */
    struct span body = buf_span(&call->answer);
    struct MHD_Response *response = mem_check(
        MHD_create_response_from_buffer_with_free_callback(body.len, span_dup(body), mem_free));

    if (body.len)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
                                call->content_type ?: "application/json");
    AUTO_FREE char *allow = span_dup(buf_span(&call->allow));
    if (allow[0])
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, allow);
    enum MHD_Result result = MHD_queue_response(connection, call->status, response);
    MHD_destroy_response(response);
    return result;
}

/* Called for the head, for each piece of the body, and once more at the end. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *piece, size_t *piece_size, void **state)
{
    (void)version;
    struct admin_socket *admin = context;
    struct admin_request *request = *state;

    if (!request) {
        *state = request = NEW(struct admin_request);
        request->admin = admin;
        request->connection = connection;
        return MHD_YES;
    }
    struct buf *body = &request->body;
    if (*piece_size) {
        /* One byte too many is enough for the router to refuse it. */
        buf_add(body, span_head(span_make(piece, *piece_size), API_BODY_MAX + 1 - buf_len(body)));
        *piece_size = 0;
        return MHD_YES;
    }
    if (strcmp(method, "POST") == 0 && waits_for_store(request))
        return MHD_YES;

    AUTO_CALL struct api_call call = {admin->api};
    call.store_failure = request->has_store_failed ? &request->store_failure : NULL;
    api_call_admin(&call, span_of(method), span_of(path), buf_span(body));
    /* So that the proxy hears of a change no later than the operator does. */
    proxy_link_flush(admin->api->runtime->proxy);
    return respond(connection, &call);
}

static void on_done(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_RequestTerminationCode why)
{
    (void)context, (void)connection, (void)why;
    struct admin_request *request = TAKE(*state);
    if (!request)
        return;
    buf_free(&request->body);
    mem_free(request);
}

static bool start(struct admin_socket *admin, struct error *err)
{
    const struct httpd_terms settings = {
        .fd = state_listen(admin->path, 0600, err),
        .connections = CONNECTIONS_MAX,
        .idle_seconds = IDLE_SECONDS,
        .on_request = on_request,
        .on_done = on_done,
        .context = admin,
    };
    TRY(settings.fd >= 0);
    admin->httpd = httpd_start(admin->api->runtime->loop, &settings);
    return admin->httpd || FAIL(err, "libmicrohttpd cannot serve %s", admin->path);
}

struct admin_socket *admin_socket_open(struct api *api, const char *path, struct error *err)
{
    struct admin_socket *admin = NEW(struct admin_socket);
    *admin = (struct admin_socket){api, mem_strdup(path)};
    if (start(admin, err))
        return admin;
    admin_socket_close(admin);
    return NULL;
}

void admin_socket_close(struct admin_socket *admin)
{
    if (!admin)
        return;
    /* libmicrohttpd cannot stop while a connection is suspended. */
    for (struct admin_request *request; (request = LIST_FIRST(&admin->suspended));) {
        store_check_cancel(request->store_check);
        on_store_checked(request, &(struct error){API_DRAINING});
    }
    if (admin->httpd) {
        httpd_stop(admin->httpd);
        unlink(admin->path);
    }
    mem_free(admin->path);
    mem_free(admin);
}
