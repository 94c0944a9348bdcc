/*
 * `postern login`: a user grants an `oauth2:` credential, and the grant is kept in the store. Each
 * of the two flows talks to the user, and leaves the token endpoint's response in `client`.
 */
#include <openssl/crypto.h>
#include <signal.h>
#include <unistd.h>

#include "broker/secrets/commands/oneshot.h"
#include "broker/secrets/store/store.h"
#include "broker/secrets/types/grant.h"
#include "broker/secrets/types/oauth_client.h"
#include "broker/secrets/vault/vault.h"
#include "common/digest.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/httpd.h"
#include "common/random.h"
#include "common/timer.h"
#include "policy/host/program.h"
#include "policy/url.h"

#define DEFAULT_INTERVAL (5 * CLOCK_SECOND)
#define SLOW_DOWN (5 * CLOCK_SECOND)
#define DEVICE_WAIT_MAX (CLOCK_SECOND * 60 * 30)
#define DEFAULT_REDIRECT "http://127.0.0.1/callback"
#define BROWSER_WAIT_MAX (CLOCK_SECOND * 60 * 10)
#define RANDOM_LENGTH 64
#define CONNECTIONS_MAX 32u

struct login {
    struct sources *sources;
    const struct type_config *config;
    bool opens_browser;
    struct oauth_client client;
    struct async_op request;
    int signal_number; /* of a signal that has come to end the command, or 0 */
};

static void on_timer(evutil_socket_t fd, short what, void *loop)
{
    (void)fd, (void)what;
    event_base_loopbreak(loop);
}

static void on_signal(evutil_socket_t number, short what, void *context)
{
    (void)what;
    struct login *login = context;
    login->signal_number = number;
    event_base_loopbreak(login->sources->loop);
}

/* NULL for a signal that is ignored, as under nohup. */
static struct event *watch_signal(struct login *login, int number)
{
    struct sigaction action;
    if (sigaction(number, NULL, &action) < 0 || action.sa_handler == SIG_IGN)
        return NULL;
    struct event *event = mem_check(evsignal_new(login->sources->loop, number, on_signal, login));
    if (event_add(event, NULL) < 0)
        log_fatal("cannot watch for signals");
    return event;
}

/*
 * Runs the loop for this long, or until event_base_loopbreak. ^C is the common way to give a login
 * up, and the store's key may have needed a Vault token, so a signal first has that revoked.
 */
static void login_wait(struct login *login, int64_t delay)
{
    struct event_base *loop = login->sources->loop;
    struct event *events[] = {mem_check(evtimer_new(loop, on_timer, loop)),
                              watch_signal(login, SIGHUP), watch_signal(login, SIGINT),
                              watch_signal(login, SIGTERM)};
    timer_set(events[0], delay);
    if (event_base_dispatch(loop) < 0)
        log_fatal("the event loop has failed");
    for (size_t i = 0; i < COUNT_OF(events); i++)
        timer_free(events[i]);
    if (!login->signal_number)
        return;
    vault_log_out(login->sources->vault, LIFETIME_FOREVER);
    raise(login->signal_number);
}

static void on_response(void *loop)
{
    event_base_loopbreak(loop);
}

/* Waits for the response, and fails unless it is good. */
static bool login_post(struct login *login, const char *url, const struct oauth_form *form,
                       struct error *err)
{
    struct event_base *loop = login->sources->loop;
    oauth_post(&login->client, url, form, async_begin(&login->request, loop, on_response, loop));
    while (login->request.status == ASYNC_RUNNING)
        login_wait(login, HTTP_DEFAULT_TIME_LIMIT);
    return async_wait(&login->request, err);
}

/* The device flow (RFC 8628): the user types a code into a browser anywhere, while we poll. */
static bool show_user_code(const struct oauth_client *client, struct error *err)
{
    /* Google keeps the name from the RFC's drafts. */
    const char *page =
        oauth_text(client, "verification_uri") ?: oauth_text(client, "verification_url");
    const char *code = oauth_text(client, "user_code");
    if (!page || !code || !client->device_code)
        return FAIL(err, "the OAuth server's response has no code for a device; check device_url");
    log_line("open %s and enter the code %s", page, code);
    return true;
}

static bool poll_for_token(struct login *login, const struct oauth_form *form, struct error *err)
{
    const struct oauth_client *client = &login->client;
    int64_t interval = oauth_duration(client, "interval", DEFAULT_INTERVAL);
    int64_t deadline = clock_steady() +
                       MIN(oauth_duration(client, "expires_in", DEVICE_WAIT_MAX), DEVICE_WAIT_MAX);

    while (clock_steady() + interval < deadline) {
        login_wait(login, interval);
        if (login_post(login, login->config->url, form, err))
            return true;
        struct span code = span_of(oauth_text(client, "error"));
        if (span_equal(code, SPAN("slow_down"))) {
            interval += SLOW_DOWN;
        } else if (login->request.status == ASYNC_FAILED) {
            log_line("%s; trying again", err->text);
            interval = MAX(2 * interval, client->retry_after);
        } else if (!span_equal(code, SPAN("authorization_pending"))) {
            return false;
        }
    }
    return FAIL(err, "the code has expired; start again");
}

static bool login_by_device(struct login *login, struct error *err)
{
    AUTO_BUF struct buf form = {0};
    oauth_add_scope_and_params(&form, login->config);
    TRY(login_post(login, login->config->device_url, &(struct oauth_form){buf_span(&form)}, err) &&
        show_user_code(&login->client, err));

    /* The two endpoints need not take the client's secret in the same way. */
    login->client.auth = login->config->client_auth;
    buf_clear(&form);
    oauth_add_field(&form, "grant_type", "urn:ietf:params:oauth:grant-type:device_code");
    oauth_add_resource(&form, login->config);
    AUTO_SECRET struct secret *code = TAKE(login->client.device_code);
    return poll_for_token(login, &(struct oauth_form){buf_span(&form), {{"device_code", code}}},
                          err);
}

/*
 * The browser flow for native programs (RFC 8252): the browser brings a code back to a port on
 * loopback, and PKCE (RFC 7636) makes that code useless to anyone else who sees it.
 */
struct redirect_server {
    struct event_base *loop;
    struct httpd *httpd;
    struct buf redirect;
    char state[RANDOM_LENGTH + 1];
    struct secret *verifier;

    bool has_responded;
    struct secret *code; /* NULL if the browser came with an error */
    struct error err;
};

/* A parameter of the query, decoded, for mem_free. It is empty if there is none. */
static char *argument(struct MHD_Connection *connection, const char *name)
{
    AUTO_BUF struct buf value = {0};
    percent_decode(&value,
                   span_of(MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, name)));
    return span_dup(buf_span(&value));
}

static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *text)
{
    struct MHD_Response *page = mem_check(
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_PERSISTENT));
    MHD_add_response_header(page, "Content-Type", "text/plain");
    MHD_add_response_header(page, "Cache-Control", "no-store");
    enum MHD_Result result = MHD_queue_response(connection, status, page);
    MHD_destroy_response(page);
    return result;
}

/* Any page or program on this machine can call the port. Without the state it changes nothing. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *body,
                                  size_t *body_size, /* NOLINT(readability-non-const-parameter) */
                                  void **marker)
{
    (void)path, (void)method, (void)version, (void)body, (void)body_size;
    struct redirect_server *server = context;
    AUTO_FREE char *state = argument(connection, "state");
    AUTO_FREE char *code = argument(connection, "code");
    AUTO_FREE char *error = argument(connection, "error");

    if (server->code || server->err.text[0] || strlen(state) != RANDOM_LENGTH ||
        CRYPTO_memcmp(state, server->state, RANDOM_LENGTH) != 0)
        return respond(connection, 400, "This is not the login that Postern is waiting for.\n");
    *marker = server;
    if (*code) {
        server->code = secret_new_unlocked(span_of(code));
        return respond(connection, 200, "Postern has the answer. Go back to the terminal.\n");
    }
    oauth_explain(error, &server->err);
    return respond(connection, 200, "The login was refused. The terminal says more.\n");
}

static void on_sent(void *context, struct MHD_Connection *connection, void **marker,
                    enum MHD_RequestTerminationCode why)
{
    (void)connection, (void)why;
    struct redirect_server *server = context;
    if (*marker) {
        server->has_responded = true;
        event_base_loopbreak(server->loop);
    }
}

/* Listens where the URL says, on any free port if it names none, and notes the URL that results. */
static int open_port(struct redirect_server *server, const char *url, struct error *err)
{
    struct url parsed;
    struct sockaddr_storage where;
    struct address address = {AF_INET, {127, 0, 0, 1}};
    if (!url_parse(&parsed, span_of(url), err))
        return -1;

    uint16_t port = parsed.port == scheme_default_port(SCHEME_HTTP) ? 0 : parsed.port;
    if (parsed.host.is_address)
        address = parsed.host.address;
    socklen_t size = address_to_socket(&address, port, &where);
    AUTO_FD int fd = socket(address.family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&where, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&where, &size) < 0 ||
        !address_from_socket(&address, &port, (struct sockaddr *)&where)) {
        error_format_errno(err, "cannot wait for the browser at %s", url);
        return -1;
    }
    buf_add_text(&server->redirect, "http://");
    host_format_authority(&server->redirect, &parsed.host, port);
    buf_add(&server->redirect, parsed.rest);
    return file_take(&fd);
}

static bool start_server(struct redirect_server *server, const struct type_config *config,
                         struct error *err)
{
    int fd = open_port(server, config->redirect_url ?: DEFAULT_REDIRECT, err);
    TRY(fd >= 0);
    random_text(server->state, RANDOM_LENGTH);
    AUTO_FREE char *verifier = mem_alloc(RANDOM_LENGTH + 1);
    random_text(verifier, RANDOM_LENGTH);
    server->verifier = secret_new_unlocked(span_of(verifier));
    server->httpd = httpd_start(server->loop,
                                &(struct httpd_terms){fd, CONNECTIONS_MAX, .on_request = on_request,
                                                      .on_done = on_sent, .context = server});
    return server->httpd || FAIL(err, "libmicrohttpd cannot serve %s", buf_text(&server->redirect));
}

static void stop_server(struct redirect_server *server)
{
    httpd_stop(server->httpd);
    buf_free(&server->redirect);
    secret_unref(server->code);
    secret_unref(server->verifier);
}

static char *make_link(struct redirect_server *server, const struct type_config *config)
{
    struct digest digest = digest_of(secret_reveal(server->verifier));
    AUTO_BUF struct buf challenge = {0};
    AUTO_BUF struct buf query = {0};

    base64url_encode(&challenge, span_make(digest.bytes, sizeof digest.bytes));
    oauth_add_field(&query, "response_type", "code");
    oauth_add_field(&query, "client_id", config->client);
    oauth_add_field(&query, "redirect_uri", buf_text(&server->redirect));
    oauth_add_field(&query, "state", server->state);
    oauth_add_field(&query, "code_challenge", buf_text(&challenge));
    oauth_add_field(&query, "code_challenge_method", "S256");
    oauth_add_scope_and_params(&query, config);
    return mem_format("%s%c%s", config->authorize_url,
                      strchr(config->authorize_url, '?') ? '&' : '?', buf_text(&query));
}

/* The link is printed too, so a failure here is not reported. */
static void open_browser(const char *link)
{
    const struct strlist none = {0};
    struct error ignored;
    AUTO_STRLIST struct strlist words = {0};
    AUTO_FREE char *program = program_find("xdg-open", &none, &ignored);
    if (!program)
        return;
    STRLIST_ADD(&words, program, link);
    pid_t pid = program_start(&words, &none, -1, &ignored);
    (void)pid;
}

static bool login_by_browser(struct login *login, struct error *err)
{
    AUTO(stop_server) struct redirect_server server = {login->sources->loop};
    TRY(start_server(&server, login->config, err));

    AUTO_FREE char *link = make_link(&server, login->config);
    /* The log would cut a long line. All of the link is printable. */
    fprintf(stderr, "postern: open this in a browser on this machine:\n%s\n", link);
    if (login->opens_browser)
        open_browser(link);
    login_wait(login, BROWSER_WAIT_MAX);
    if (!server.has_responded)
        return FAIL(err, "the browser did not come back within ten minutes; start again");
    if (!server.code)
        return FAIL(err, "the OAuth server refuses: %s", server.err.text);

    AUTO_BUF struct buf form = {0};
    oauth_add_field(&form, "grant_type", "authorization_code");
    oauth_add_field(&form, "redirect_uri", buf_text(&server.redirect));
    oauth_add_resource(&form, login->config);
    struct oauth_form request = {buf_span(&form),
                                 {{"code", server.code}, {"code_verifier", server.verifier}}};
    return login_post(login, login->config->url, &request, err);
}

static bool choose_flow(const struct oneshot *oneshot, const struct credential *credential,
                        bool *uses_device, struct error *err)
{
    const char *name = json_text(oneshot->arguments, "credential");
    const char *flow = json_text(oneshot->arguments, "flow");
    if (!credential)
        return FAIL(err, "the policy has no credential called %s; `postern check` lists them",
                    name);

    const struct type_config *config = &credential->type_config;
    if (!config->device_url && !config->authorize_url)
        return FAIL(err,
                    "credential %s has no way to log in; it needs oauth2 with device_url or "
                    "authorize_url",
                    name);
    if (type_config_input(config, OAUTH2_REFRESH_TOKEN)->kind != SOURCE_STORE)
        return FAIL(err,
                    "credential %s reads its refresh_token from outside the store, where a "
                    "login is kept; remove that key",
                    name);
    *uses_device = flow ? strcmp(flow, "device") == 0 : config->device_url != NULL;
    return (*uses_device ? config->device_url : config->authorize_url) ||
           FAIL(err, "credential %s has no %s; add it, or use the other flow", name,
                *uses_device ? "device_url" : "authorize_url");
}

/* The steps that can fail come before the user is asked for anything. */
static bool prepare(struct login *login, struct async_op *client_secret, struct error *err)
{
    struct sources *sources = login->sources;
    const struct source *source = type_config_input(login->config, OAUTH2_CLIENT_SECRET);
    AUTO_ASYNC struct async_op check = {0};

    store_check(sources->store, async_begin(&check, sources->loop, NULL, NULL));
    TRY(async_wait(&check, err));
    if (source && !source_fetch_now(sources, source, SOURCE_FOR_LINE, client_secret, err))
        return FAIL_WITHIN(err, "client_secret");
    login->client = (struct oauth_client){sources->http, login->config->client,
                                          client_secret->value, login->config->client_auth};
    return true;
}

/* The store's entry for the response, or NULL. */
static struct secret *grant_of(const struct login *login, struct error *err)
{
    const struct oauth_client *client = &login->client;
    int64_t lifetime = oauth_duration(client, "expires_in", 0);

    if (client->refresh_token)
        return secret_ref(client->refresh_token);
    if (!oauth_check_token(client, &login->request, err))
        return NULL;
    if (lifetime)
        log_line("the server gave no refresh token, so this login lasts %lld minutes; most give "
                 "one for the scope offline_access",
                 (long long)(lifetime / CLOCK_SECOND / 60));
    return grant_format_access(client->access_token, lifetime ? clock_wall() + lifetime : 0);
}

static bool save_grant(struct login *login, struct error *err)
{
    struct sources *sources = login->sources;
    const char *entry = type_config_input(login->config, OAUTH2_REFRESH_TOKEN)->where;
    int64_t deadline = clock_steady() + GRANT_LOCK_WAIT;
    AUTO_SECRET struct secret *grant = grant_of(login, err);
    AUTO_ASYNC struct async_op put = {0};
    AUTO_FD int lock = -1;

    TRY(grant);
    for (bool is_held = false; clock_steady() < deadline; login_wait(login, GRANT_LOCK_POLL)) {
        TRY(grant_try_lock(sources->state, entry, &lock, &is_held, err));
        if (!is_held)
            continue;
        store_put(sources->store, "login", entry, grant,
                  async_begin(&put, sources->loop, NULL, NULL));
        TRY(async_wait(&put, err));
        log_line("logged in; the grant is in the store as %s", entry);
        return true;
    }
    return FAIL(err, "a running instance holds the earlier grant; see its log, and log in again");
}

bool oneshot_login(struct oneshot *oneshot, struct error *err)
{
    const struct credential *credential = policy_credential(
        oneshot->sources->policy, span_of(json_text(oneshot->arguments, "credential")));
    bool uses_device = false;
    oneshot->is_usage_error = !choose_flow(oneshot, credential, &uses_device, err);
    TRY(!oneshot->is_usage_error);

    AUTO_ASYNC struct async_op client_secret = {0};
    struct login login = {oneshot->sources, &credential->type_config,
                          json_is_true(json_object_get(oneshot->arguments, "opens"))};
    bool is_done = prepare(&login, &client_secret, err) &&
                   (uses_device ? login_by_device : login_by_browser)(&login, err) &&
                   save_grant(&login, err);
    async_clear(&login.request);
    oauth_clear(&login.client);
    return is_done;
}
