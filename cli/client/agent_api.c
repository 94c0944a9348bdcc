#include "cli/client/agent_api.h"

#include <netdb.h>
#include <stdlib.h>

#include "common/encode.h"
#include "common/file.h"
#include "common/host.h"
#include "common/state.h"

#define CONNECT_SECONDS 10

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && value[0] ? value : NULL;
}

static int connect_to_address(const struct addrinfo *address, struct error *err)
{
    const struct timeval timeout = {.tv_sec = CONNECT_SECONDS};
    AUTO_FD int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout) == 0 &&
        connect(fd, address->ai_addr, address->ai_addrlen) == 0)
        return file_take(&fd);
    error_format_errno(err, "cannot connect to HTTP_PROXY");
    return -1;
}

static int connect_to_host(const struct host *host, uint16_t port, struct error *err)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    AUTO_FREE char *service = mem_format("%u", port);
    struct addrinfo *found = NULL;

    int failure = getaddrinfo(host->name, service, &hints, &found);
    if (failure) {
        error_format(err, "cannot resolve the host of HTTP_PROXY: %s", gai_strerror(failure));
        return -1;
    }
    int fd = -1;
    for (const struct addrinfo *address = found; address && fd < 0; address = address->ai_next)
        fd = connect_to_address(address, err);
    freeaddrinfo(found);
    return fd;
}

/* `url` holds a password, so no error quotes it. */
static int connect_to_proxy(struct span url, struct buf *login, struct error *err)
{
    struct host host;
    uint16_t port = 0;

    bool is_http = span_take_prefix_nocase(&url, SPAN("http://"));
    struct span authority = span_take_until(&url, '/');
    if (span_contains(authority, '@'))
        percent_decode(login, span_take_until(&authority, '@'));
    if (is_http && host_parse_authority(&host, &port, authority, err))
        return connect_to_host(&host, port ? port : 80, err);
    error_format(err, "HTTP_PROXY is not of the form http://[USER:PASSWORD@]HOST:PORT");
    return -1;
}

static int connect_to_session(struct client_request *request, struct buf *login, struct error *err)
{
    const char *path = variable("POSTERN_SOCKET");
    const char *proxy = variable("HTTP_PROXY") ? variable("HTTP_PROXY") : variable("http_proxy");
    struct error first = {"POSTERN_SOCKET is not set"};
    struct error second = {"HTTP_PROXY is not set"};

    int fd = path ? state_connect(path, &first) : -1;
    if (fd < 0 && proxy) {
        fd = connect_to_proxy(span_of(proxy), login, &second);
        request->proxy_login = buf_text(login);
    }
    if (fd < 0)
        error_format(err,
                     "cannot reach a session (%s; %s); run this with the variables that "
                     "`postern session new` prints",
                     first.text, second.text);
    return fd;
}

enum status agent_api_post(const char *path, const json_t *body, struct client_answer *answer,
                           struct error *err)
{
    struct client_request request = {"POST", path, body};
    AUTO_BUF struct buf login = {0};
    AUTO_FD int fd = connect_to_session(&request, &login, err);

    if (fd < 0 || !client_call(fd, &request, answer, err))
        return STATUS_FAILED;
    return client_answer_status(answer, err);
}
