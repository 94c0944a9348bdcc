/*
 * The browser flow for native programs (RFC 8252): the browser brings a code back to a port on
 * loopback, and PKCE (RFC 7636) makes that code useless to anyone else who sees it.
 */
#include <fcntl.h>
#include <microhttpd.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <unistd.h>

#include "broker/secrets/commands/login.h"
#include "common/digest.h"
#include "common/encode.h"
#include "common/file.h"
#include "common/log.h"
#include "common/random.h"
#include "policy/url.h"

#define DEFAULT_REDIRECT "http://127.0.0.1/callback"
#define WAIT_MAX (CLOCK_SECOND * 60 * 10)
#define RANDOM_LENGTH 64
#define CONNECTIONS_MAX 32u

struct visit {
    struct event_base *loop;
    struct MHD_Daemon *daemon;
    struct event *ready;
    struct buf redirect;
    char state[RANDOM_LENGTH + 1], verifier[RANDOM_LENGTH + 1];

    bool has_come;
    char *code; /* NULL if the browser came with an error */
    struct error err;
};

static const char *argument(struct MHD_Connection *connection, const char *name)
{
    return MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, name);
}

static enum MHD_Result say(struct MHD_Connection *connection, unsigned status, const char *text)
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
    struct visit *visit = context;
    struct span state = span_of(argument(connection, "state"));
    const char *code = argument(connection, "code");

    if (visit->code || visit->err.text[0] || state.len != RANDOM_LENGTH ||
        CRYPTO_memcmp(state.ptr, visit->state, RANDOM_LENGTH) != 0)
        return say(connection, 400, "This is not the login that Postern is waiting for.\n");
    *marker = visit;
    if (code && *code) {
        visit->code = mem_strdup(code);
        return say(connection, 200, "Postern has the answer. Go back to the terminal.\n");
    }
    oauth_explain(argument(connection, "error"), &visit->err);
    return say(connection, 200, "The login was refused. The terminal says more.\n");
}

static void on_sent(void *context, struct MHD_Connection *connection, void **marker,
                    enum MHD_RequestTerminationCode why)
{
    (void)connection, (void)why;
    struct visit *visit = context;
    if (*marker) {
        visit->has_come = true;
        event_base_loopbreak(visit->loop);
    }
}

static void on_ready(evutil_socket_t fd, short what, void *daemon)
{
    (void)fd, (void)what;
    MHD_UNSIGNED_LONG_LONG wait = 0;
    do
        MHD_run(daemon);
    while (MHD_get_timeout(daemon, &wait) == MHD_YES && wait == 0);
}

/* Listens where the URL says, on any free port if it names none, and notes the URL that results. */
static int open_port(struct visit *visit, const char *url, struct error *err)
{
    struct url endpoint;
    struct sockaddr_storage where;
    struct address address = {AF_INET, {127, 0, 0, 1}};
    if (!url_parse(&endpoint, span_of(url), err))
        return -1;

    uint16_t port = endpoint.port == scheme_default_port(SCHEME_HTTP) ? 0 : endpoint.port;
    if (endpoint.host.is_address)
        address = endpoint.host.address;
    socklen_t size = address_to_socket(&address, port, &where);
    AUTO_FD int fd = socket(address.family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (struct sockaddr *)&where, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, (struct sockaddr *)&where, &size) < 0 ||
        !address_from_socket(&address, &port, (struct sockaddr *)&where)) {
        error_format_errno(err, "cannot wait for the browser at %s", url);
        return -1;
    }
    buf_add_text(&visit->redirect, "http://");
    host_format_authority(&visit->redirect, &endpoint.host, port);
    buf_add(&visit->redirect, endpoint.rest);
    return file_take(&fd);
}

static bool visit_open(struct visit *visit, const struct type_config *type_config,
                       struct error *err)
{
    int fd = open_port(visit, type_config->redirect_url ?: DEFAULT_REDIRECT, err);
    TRY(fd >= 0);
    random_text(visit->state, RANDOM_LENGTH);
    random_text(visit->verifier, RANDOM_LENGTH);
    visit->daemon =
        MHD_start_daemon(MHD_USE_EPOLL, 0, NULL, NULL, on_request, visit, MHD_OPTION_LISTEN_SOCKET,
                         fd, MHD_OPTION_NOTIFY_COMPLETED, on_sent, visit,
                         MHD_OPTION_CONNECTION_LIMIT, CONNECTIONS_MAX, MHD_OPTION_END);
    if (!visit->daemon)
        return FAIL(err, "libmicrohttpd cannot serve %s", buf_text(&visit->redirect));
    int epoll = MHD_get_daemon_info(visit->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    visit->ready =
        mem_check(event_new(visit->loop, epoll, EV_READ | EV_PERSIST, on_ready, visit->daemon));
    return event_add(visit->ready, NULL) == 0 || FAIL(err, "cannot watch for the browser");
}

static void visit_close(struct visit *visit)
{
    if (visit->daemon) {
        event_free(visit->ready);
        MHD_stop_daemon(visit->daemon);
    }
    buf_free(&visit->redirect);
    mem_free(visit->code);
    explicit_bzero(visit->verifier, sizeof visit->verifier);
}

static char *make_link(struct visit *visit, const struct type_config *type_config)
{
    struct digest digest = digest_of(span_of(visit->verifier));
    AUTO_BUF struct buf challenge = {0};
    AUTO_BUF struct buf query = {0};

    base64url_encode(&challenge, span_make(digest.bytes, sizeof digest.bytes));
    oauth_add_field(&query, "response_type", "code");
    oauth_add_field(&query, "client_id", type_config->client);
    oauth_add_field(&query, "redirect_uri", buf_text(&visit->redirect));
    oauth_add_field(&query, "state", visit->state);
    oauth_add_field(&query, "code_challenge", buf_text(&challenge));
    oauth_add_field(&query, "code_challenge_method", "S256");
    oauth_add_wishes(&query, type_config);
    return mem_format("%s%c%s", type_config->authorize_url,
                      strchr(type_config->authorize_url, '?') ? '&' : '?', buf_text(&query));
}

/* The link is printed too, so a failure here needs no word. The browser outlives a ^C. */
static void open_browser(char *link)
{
    char program[] = "xdg-open";
    posix_spawn_file_actions_t files;
    posix_spawnattr_t settings;
    sigset_t all;

    sigfillset(&all);
    posix_spawnattr_init(&settings);
    posix_spawnattr_setsigdefault(&settings, &all);
    posix_spawnattr_setflags(&settings, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&files);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
    posix_spawnp(&(pid_t){0}, program, &files, &settings, (char *[]){program, link, NULL}, environ);
    posix_spawn_file_actions_destroy(&files);
    posix_spawnattr_destroy(&settings);
}

bool login_by_browser(struct login *login, struct error *err)
{
    AUTO(visit_close) struct visit visit = {login->once->sources->loop};
    TRY(visit_open(&visit, login->type_config, err));

    AUTO_FREE char *link = make_link(&visit, login->type_config);
    /* The log would cut a long line. All of the link is printable. */
    fprintf(stderr, "postern: open this in a browser on this machine:\n%s\n", link);
    if (login->opens_browser)
        open_browser(link);
    login_wait(login, WAIT_MAX);
    if (!visit.has_come)
        return FAIL(err, "the browser did not come back within ten minutes; start again");
    if (!visit.code)
        return FAIL(err, "the OAuth server refuses: %s", visit.err.text);

    AUTO_BUF struct buf form = {0};
    oauth_add_field(&form, "grant_type", "authorization_code");
    oauth_add_field(&form, "code", visit.code);
    oauth_add_field(&form, "redirect_uri", buf_text(&visit.redirect));
    oauth_add_field(&form, "code_verifier", visit.verifier);
    oauth_add_resource(&form, login->type_config);
    return login_post(login, login->type_config->url, &form, err);
}
