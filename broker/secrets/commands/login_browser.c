/*
 * The browser flow for native programs (RFC 8252): the browser brings a code back to a port on
 * loopback, and PKCE (RFC 7636) makes that code useless to anyone else who sees it.
 */
#include <openssl/crypto.h>
#include <unistd.h>

#include "broker/secrets/commands/login.h"
#include "common/digest.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/httpd.h"
#include "common/random.h"
#include "common/spawn.h"
#include "policy/url.h"

#define DEFAULT_REDIRECT "http://127.0.0.1/callback"
#define WAIT_MAX (CLOCK_SECOND * 60 * 10)
#define RANDOM_LENGTH 64
#define CONNECTIONS_MAX 32u

struct redirect_server {
    struct event_base *loop;
    struct httpd *httpd;
    struct buf redirect;
    char state[RANDOM_LENGTH + 1], verifier[RANDOM_LENGTH + 1];

    bool has_responded;
    char *code; /* NULL if the browser came with an error */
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
        server->code = TAKE(code);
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
    random_text(server->verifier, RANDOM_LENGTH);
    server->httpd = httpd_start(server->loop,
                                &(struct httpd_terms){fd, CONNECTIONS_MAX, .on_request = on_request,
                                                      .on_done = on_sent, .context = server});
    return server->httpd || FAIL(err, "libmicrohttpd cannot serve %s", buf_text(&server->redirect));
}

static void stop_server(struct redirect_server *server)
{
    httpd_stop(server->httpd);
    buf_free(&server->redirect);
    mem_free(server->code);
    explicit_bzero(server->verifier, sizeof server->verifier);
}

static char *make_link(struct redirect_server *server, const struct type_config *config)
{
    struct digest digest = digest_of(span_of(server->verifier));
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

/* The link is printed too, so a failure here is not reported. env looks xdg-open up on PATH. */
static void open_browser(char *link)
{
    char *const argv[] = {(char[]){"env"}, (char[]){"xdg-open"}, link, NULL};
    struct error ignored;
    pid_t pid = spawn_process(&(struct spawn_options){"/usr/bin/env", argv, environ}, &ignored);
    (void)pid;
}

bool login_by_browser(struct login *login, struct error *err)
{
    AUTO(stop_server) struct redirect_server server = {login->sources->loop};
    TRY(start_server(&server, login->config, err));

    AUTO_FREE char *link = make_link(&server, login->config);
    /* The log would cut a long line. All of the link is printable. */
    fprintf(stderr, "postern: open this in a browser on this machine:\n%s\n", link);
    if (login->opens_browser)
        open_browser(link);
    login_wait(login, WAIT_MAX);
    if (!server.has_responded)
        return FAIL(err, "the browser did not come back within ten minutes; start again");
    if (!server.code)
        return FAIL(err, "the OAuth server refuses: %s", server.err.text);

    AUTO_BUF struct buf form = {0};
    oauth_add_field(&form, "grant_type", "authorization_code");
    oauth_add_field(&form, "code", server.code);
    oauth_add_field(&form, "redirect_uri", buf_text(&server.redirect));
    oauth_add_field(&form, "code_verifier", server.verifier);
    oauth_add_resource(&form, login->config);
    return login_post(login, login->config->url, &form, err);
}
