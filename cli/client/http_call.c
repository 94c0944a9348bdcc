#include "cli/client/http_call.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "cli/cmdline/document.h"
#include "common/encode.h"
#include "ipc/message.h"

#define READ_SIZE (16 * KIB)

/* HTTP/1.0, so that the answer is never chunked and the connection ends with it. */
static void compose(struct buf *out, const struct client_request *request)
{
    AUTO_FREE char *body = request->body ? json_dumps(request->body, JSON_COMPACT) : NULL;
    const char *login = request->proxy_login;

    buf_printf(out, "%s %s%s HTTP/1.0\r\nHost: " API_HOST "\r\n", request->method,
               login ? "http://" API_HOST : "", request->path);
    if (login && login[0]) {
        buf_add_text(out, "Proxy-Authorization: Basic ");
        base64_encode(out, span_of(login));
        buf_add_text(out, "\r\n");
    }
    buf_printf(out, "Content-Type: application/json\r\nContent-Length: %zu\r\n\r\n",
               span_of(body).len);
    buf_add(out, span_of(body));
}

/* Sends `out`, and then reads into `in` until the server closes the connection. */
static bool transfer(int fd, int64_t timeout, struct span out, struct buf *in, struct error *err)
{
    for (int64_t deadline = clock_steady() + timeout; buf_len(in) <= CLIENT_ANSWER_MAX;) {
        int64_t left = deadline - clock_steady();
        if (left <= 0 || poll(&(struct pollfd){fd, out.len ? POLLOUT : POLLIN}, 1, (int)left) == 0)
            return FAIL(err, "no answer came in %g seconds", (double)timeout / CLOCK_SECOND);

        ssize_t count = out.len ? send(fd, out.ptr, out.len, MSG_DONTWAIT | MSG_NOSIGNAL)
                                : recv(fd, buf_reserve(in, READ_SIZE), READ_SIZE, MSG_DONTWAIT);
        bool is_closed = count == 0 || (count < 0 && (errno == EPIPE || errno == ECONNRESET));
        if (count < 0 && !is_closed && errno != EAGAIN && errno != EINTR)
            return FAIL_ERRNO(err, "cannot %s", out.len ? "send the request" : "read the answer");
        /* A server that stops reading may have sent a refusal first. */
        if (out.len)
            span_take(&out, is_closed ? out.len : (size_t)MAX(count, 0));
        else if (is_closed)
            return true;
        else
            buf_commit(in, (size_t)MAX(count, 0));
    }
    return FAIL(err, "the answer is over the limit of %zu MiB", CLIENT_ANSWER_MAX / MIB);
}

static bool has_stated_length(struct span head, size_t actual)
{
    while (head.len) {
        struct span line = span_take_until(&head, '\n');
        uint64_t stated = 0;
        if (span_take_prefix_nocase(&line, SPAN("content-length:")))
            return span_to_number(span_trim(span_take_until(&line, '\r')), SIZE_MAX, &stated) &&
                   stated == actual;
    }
    return true;
}

static bool parse(struct span text, struct client_answer *answer, struct error *err)
{
    const struct span blank_line = SPAN("\r\n\r\n");
    uint64_t status = 0;

    if (!text.len)
        return FAIL(err, "the connection closed with no answer");
    struct span head = span_take(&text, span_search(text, blank_line));
    if (!span_starts_with(span_take_until(&head, ' '), SPAN("HTTP/1.")) ||
        !span_to_number(span_take_while(&head, ascii_is_digit), 999, &status))
        return FAIL(err, "the answer is not HTTP");
    if (!span_take_prefix(&text, blank_line) || !has_stated_length(head, text.len))
        return FAIL(err, "the answer is cut short");

    answer->status = (unsigned)status;
    answer->body = json_loadb(text.ptr, text.len, JSON_REJECT_DUPLICATES, NULL);
    if (status / 100 == 2 && status != 204 && !answer->body)
        return FAIL(err, "the answer is not JSON");
    return true;
}

bool client_call(int fd, const struct client_request *request, struct client_answer *answer,
                 struct error *err)
{
    AUTO_BUF struct buf out = {0}, in = {0};
    compose(&out, request);
    return transfer(fd, request->timeout ?: CLIENT_TIMEOUT, buf_span(&out), &in, err) &&
           parse(buf_span(&in), answer, err);
}

void client_answer_free(struct client_answer *answer)
{
    json_decref(answer->body);
    *answer = (struct client_answer){0};
}

enum status client_answer_status(const struct client_answer *answer, struct error *err)
{
    if (answer->status / 100 == 2)
        return STATUS_GOOD;

    const char *message = document_text(answer->body, "message");
    const char *hint = document_text(answer->body, "hint");
    if (message[0])
        error_format(err, "%s%s%s", message, hint[0] ? "; " : "", hint);
    else
        error_format(err, "the request is refused with HTTP status %u", answer->status);
    return answer->status == 400 ? STATUS_USAGE : STATUS_FAILED;
}
