#include "broker/api/admin_socket.h"

#include <unistd.h>

#include "broker/api/router.h"
#include "common/httpd.h"
#include "common/json.h"
#include "common/state.h"
#include "policy/policy_sources.h"

#define CONNECTIONS_MAX 1024U
#define IDLE_SECONDS 60U

struct admin {
    struct broker *broker;
    char *path;
    struct httpd *httpd;
    LIST_HEAD(, request_state) suspended;
};

struct request_state {
    struct admin *admin;
    struct buf body;
    struct store_check *store_check;
    bool is_checked;
    struct error store_failure;
    struct MHD_Connection *suspended; /* while it waits for that */
    LIST_ENTRY(request_state) link;
};

static bool needs_store(const struct policy *policy, struct span body)
{
    struct error ignored;
    json_auto_t *terms = json_read(body, &ignored);
    const struct agent *agent = policy_agent(policy, span_of(json_text(terms, "agent")));
    for (size_t i = 0; agent && i < agent->credential_count; i++) {
        if (credential_needs_store(policy, agent->credentials[i]))
            return true;
    }
    return false;
}

static void on_checked(void *context, const struct error *failure)
{
    struct request_state *request = context;
    request->store_check = NULL;
    if (failure)
        request->store_failure = *failure;
    LIST_REMOVE(request, link);
    MHD_resume_connection(TAKE(request->suspended));
    httpd_wake(request->admin->httpd);
}

/* A key may have been revoked a moment ago, and then no session that needs the store starts. */
static bool waits_for_store(struct request_state *request, struct MHD_Connection *connection)
{
    struct broker *broker = request->admin->broker;
    REQUIRE(!request->is_checked && needs_store(broker->policy, buf_span(&request->body)));
    request->is_checked = true;
    request->store_check = secret_cache_check_store(broker->keyring, on_checked, request);

    request->suspended = connection;
    LIST_INSERT_HEAD(&request->admin->suspended, request, link);
    MHD_suspend_connection(connection);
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
    struct admin *admin = context;
    struct request_state *request = *state;

    if (!request) {
        *state = request = NEW(struct request_state);
        request->admin = admin;
        return MHD_YES;
    }
    struct buf *body = &request->body;
    if (*piece_size) {
        /* One byte too many is enough for the router to refuse it. */
        buf_add(body, span_head(span_make(piece, *piece_size), API_BODY_MAX + 1 - buf_len(body)));
        *piece_size = 0;
        return MHD_YES;
    }
    if (strcmp(method, "POST") == 0 && waits_for_store(request, connection))
        return MHD_YES;

    AUTO_CALL struct api_call call = {admin->broker};
    call.store_failure = request->store_failure.text[0] ? &request->store_failure : NULL;
    api_route(&call, api_admin_routes, span_of(method), span_of(path), buf_span(body));
    /* So that the proxy hears of a change no later than the operator does. */
    proxy_link_flush(&admin->broker->proxy);
    return respond(connection, &call);
}

static void on_done(void *context, struct MHD_Connection *connection, void **state,
                    enum MHD_RequestTerminationCode why)
{
    (void)context, (void)connection, (void)why;
    struct request_state *request = TAKE(*state);
    if (!request)
        return;
    store_check_cancel(request->store_check);
    buf_free(&request->body);
    mem_free(request);
}

static bool start(struct admin *admin, struct error *err)
{
    const struct httpd_terms terms = {
        .fd = state_listen(admin->path, 0600, err),
        .connections = CONNECTIONS_MAX,
        .idle_seconds = IDLE_SECONDS,
        .on_request = on_request,
        .on_done = on_done,
        .context = admin,
    };
    TRY(terms.fd >= 0);
    admin->httpd = httpd_start(admin->broker->loop, &terms);
    return admin->httpd || FAIL(err, "libmicrohttpd cannot serve %s", admin->path);
}

struct admin *admin_open(struct broker *broker, struct error *err)
{
    struct admin *admin = NEW(struct admin);
    admin->broker = broker;
    admin->path =
        state_instance_path(broker->options.state, broker->options.instance, STATE_ADMIN_SOCKET);
    if (start(admin, err))
        return admin;
    admin_close(admin);
    return NULL;
}

void admin_close(struct admin *admin)
{
    if (!admin)
        return;
    if (admin->httpd) {
        /* libmicrohttpd cannot stop while a connection is suspended. */
        for (struct request_state *request; (request = LIST_FIRST(&admin->suspended));) {
            store_check_cancel(request->store_check);
            on_checked(request, &(struct error){"Postern is stopping"});
        }
        httpd_stop(admin->httpd);
        unlink(admin->path);
    }
    mem_free(admin->path);
    mem_free(admin);
}
