#include "cli/run/notice.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "common/timer.h"

#define HELD_MAX (64 * KIB)
#define CHUNK (16 * KIB)

/* OSC 9 is a desktop notification in the terminals that know it, and moves no cursor in any. */
static void add_alert(struct buf *out, const char *text)
{
    /* tmux passes on only what is wrapped, with each ESC doubled, and needs allow-passthrough. */
    if (getenv("TMUX"))
        buf_printf(out, "\033Ptmux;\033\033]9;Postern: %s\a\033\\", text);
    else
        buf_printf(out, "\033]9;Postern: %s\033\\", text);
    buf_add_byte(out, '\a');
}

void notice_show(const struct terminal *terminal, const char *text, bool wants_line)
{
    AUTO_BUF struct buf escaped = {0};
    AUTO_BUF struct buf out = {0};
    struct termios mode;
    struct error ignored;

    /* A reader that has stopped must not stop the run. The summary still comes at the end. */
    if (poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) != 1)
        return;
    if (tcgetattr(STDERR_FILENO, &mode) < 0) {
        log_line("%s", text);
        return;
    }
    /* In the background, even a bell would stop the run. */
    bool is_in_front = !terminal || terminal_is_foreground(terminal);
    if (!is_in_front && mode.c_lflag & TOSTOP)
        return;

    text_add_escaped(&escaped, span_of(text));
    add_alert(&out, buf_text(&escaped));
    /* A program that draws reads single keys: the command, or a pager that it feeds. */
    if (wants_line && is_in_front && terminal_reads_lines(terminal) &&
        (terminal_is_claimed(terminal) || mode.c_lflag & ICANON))
        buf_printf(&out, "postern: %s\r\n", buf_text(&escaped));
    (void)!file_write_fd(STDERR_FILENO, buf_span(&out), &ignored);
}

struct notices {
    struct sandbox *const *sandbox;
    int pipe[2];
    struct event *readable;
    struct buf partial, held;
};

/* The line is escaped already, and has no line break. */
static void take_line(struct notices *notices, struct span line)
{
    const struct terminal *terminal =
        *notices->sandbox ? sandbox_terminal(*notices->sandbox) : NULL;
    AUTO_FREE char *text = span_dup(line);

    if (terminal_reads_lines(terminal)) {
        fprintf(stderr, "%s%s\n", text, terminal_is_claimed(terminal) ? "\r" : "");
    } else if (buf_len(&notices->held) < HELD_MAX) {
        span_take_prefix(&line, SPAN("postern: "));
        notice_show(terminal, text + (strlen(text) - line.len), false);
        buf_printf(&notices->held, "%s\n", text);
    }
}

static bool read_lines(struct notices *notices)
{
    ssize_t count = read(notices->pipe[0], buf_reserve(&notices->partial, CHUNK), CHUNK);
    REQUIRE(count > 0);
    buf_commit(&notices->partial, (size_t)count);

    struct span rest = buf_span(&notices->partial);
    while (span_contains(rest, '\n') || rest.len >= HELD_MAX)
        take_line(notices, span_take_until(&rest, '\n'));
    buf_consume(&notices->partial, buf_len(&notices->partial) - rest.len);
    return true;
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    read_lines(context);
}

struct notices *notices_open(struct event_base *loop, struct sandbox *const *sandbox,
                             struct error *err)
{
    int ends[2] = {-1, -1};
    /* It does not block, so a suspended run loses lines and does not stop its gateway. */
    if (isatty(STDERR_FILENO) && pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0) {
        error_format_errno(err, "cannot make a pipe for the gateway's log");
        return NULL;
    }
    struct notices *notices = NEW(struct notices);
    *notices = (struct notices){sandbox, {ends[0], ends[1]}};
    if (ends[0] >= 0) {
        notices->readable =
            mem_check(event_new(loop, ends[0], EV_READ | EV_PERSIST, on_readable, notices));
        event_add(notices->readable, NULL);
    }
    return notices;
}

int notices_input(const struct notices *notices)
{
    return MAX(notices->pipe[1], 0);
}

void notices_close(struct notices *notices)
{
    if (!notices)
        return;
    fputs(buf_text(&notices->held), stderr);
    while (notices->readable && read_lines(notices))
        continue;
    timer_free(notices->readable);
    file_close(&notices->pipe[0]);
    file_close(&notices->pipe[1]);
    buf_free(&notices->partial);
    buf_free(&notices->held);
    mem_free(notices);
}
