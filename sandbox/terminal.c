#include "sandbox/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include "common/file.h"

#define CHUNK (16 * KIB)
/* More than a terminal holds, so that a command which still writes cannot keep us here. */
#define DRAIN_CHUNKS_MAX 64

struct terminal {
    int keyboard, screen; /* the caller's, shared with others, so they stay blocking */
    int master;
    struct event *keys, *room, *output;
    struct buf typed; /* what the master has not yet taken */
    struct buf held;  /* output that the gate has not let through */
    struct relay_gate gate;
    struct termios saved;
    bool is_claimed;
    bool adds_returns; /* the caller's terminal turns \n into \r\n */
};

static int first_terminal(int a, int b, int c)
{
    if (isatty(a))
        return a;
    if (isatty(b))
        return b;
    return isatty(c) ? c : -1;
}

bool terminal_is_present(void)
{
    return first_terminal(STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO) >= 0;
}

static void record_mode(struct terminal *terminal, const struct termios *mode)
{
    terminal->adds_returns = (mode->c_oflag & OPOST) && (mode->c_oflag & ONLCR);
}

static size_t drop_returns(char *bytes, size_t count)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (bytes[i] != '\r' || i + 1 == count || bytes[i + 1] != '\n')
            bytes[kept++] = bytes[i];
    }
    return kept;
}

static void show(const struct terminal *terminal, struct span bytes)
{
    while (bytes.len) {
        ssize_t count = write(terminal->screen, bytes.ptr, bytes.len);
        if (count >= 0)
            span_take(&bytes, (size_t)count);
        else if (errno == EAGAIN)
            poll(&(struct pollfd){terminal->screen, POLLOUT}, 1, -1);
        else if (errno != EINTR)
            return;
    }
}

/* The gate may release the terminal, and so come back here. */
static bool show_held(struct terminal *terminal)
{
    struct buf *held = &terminal->held;
    if (terminal->gate.is_open && !terminal->gate.is_open(terminal->gate.context)) {
        event_del(terminal->output);
        return false;
    }
    if (terminal->adds_returns)
        buf_truncate(held, drop_returns(buf_bytes(held), buf_len(held)));
    show(terminal, buf_span(held));
    buf_clear(held);
    return true;
}

static bool relay_output(struct terminal *terminal)
{
    ssize_t count = read(terminal->master, buf_reserve(&terminal->held, CHUNK), CHUNK);
    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR))
        event_del(terminal->output);
    REQUIRE(count > 0);
    buf_commit(&terminal->held, (size_t)count);
    return show_held(terminal);
}

static void on_output(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    relay_output(context);
}

/* No more keys are read until the last have been taken. */
static void on_room(evutil_socket_t master, short what, void *context)
{
    (void)what;
    struct terminal *terminal = context;
    struct span typed = buf_span(&terminal->typed);
    ssize_t count = write(master, typed.ptr, typed.len);

    if (count < 0 && errno != EAGAIN && errno != EINTR)
        return;
    buf_consume(&terminal->typed, (size_t)MAX(count, 0));
    if (buf_len(&terminal->typed))
        event_add(terminal->room, NULL);
    else if (terminal->is_claimed)
        event_add(terminal->keys, NULL);
}

static void on_keys(evutil_socket_t keyboard, short what, void *context)
{
    struct terminal *terminal = context;
    ssize_t count = read(keyboard, buf_reserve(&terminal->typed, CHUNK), CHUNK);

    if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) {
        /* The caller's terminal has hung up, so the inner one does. */
        event_del(terminal->output);
        event_del(terminal->room);
        file_close(&terminal->master);
        return;
    }
    buf_commit(&terminal->typed, (size_t)MAX(count, 0));
    on_room(terminal->master, what, terminal);
}

struct terminal *terminal_new(struct event_base *loop, int master)
{
    struct terminal *terminal = NEW(struct terminal);
    terminal->keyboard = first_terminal(STDIN_FILENO, STDERR_FILENO, STDOUT_FILENO);
    terminal->screen = first_terminal(STDOUT_FILENO, STDERR_FILENO, STDIN_FILENO);
    terminal->master = master;
    terminal->keys = mem_check(event_new(loop, terminal->keyboard, EV_READ, on_keys, terminal));
    terminal->room = mem_check(event_new(loop, master, EV_WRITE, on_room, terminal));
    terminal->output =
        mem_check(event_new(loop, master, EV_READ | EV_PERSIST, on_output, terminal));

    fcntl(master, F_SETFL, O_NONBLOCK);
    if (tcgetattr(terminal->keyboard, &terminal->saved) == 0) {
        record_mode(terminal, &terminal->saved);
        /* In the background, the settings are those of whatever is in front. */
        if (terminal_is_foreground(terminal))
            tcsetattr(master, TCSANOW, &terminal->saved);
    }
    terminal_resize(terminal);
    event_add(terminal->output, NULL);
    return terminal;
}

void terminal_free(struct terminal *terminal)
{
    if (!terminal)
        return;
    terminal_release(terminal);
    event_free(terminal->keys);
    event_free(terminal->room);
    event_free(terminal->output);
    file_close(&terminal->master);
    buf_free(&terminal->typed);
    buf_free(&terminal->held);
    mem_free(terminal);
}

void terminal_set_gate(struct terminal *terminal, struct relay_gate gate)
{
    if (!terminal)
        return;
    terminal->gate = gate;
    if (buf_len(&terminal->held) && show_held(terminal) && terminal->master >= 0)
        event_add(terminal->output, NULL);
}

bool terminal_is_foreground(const struct terminal *terminal)
{
    /* One that is not our controlling terminal has no background. */
    pid_t front = tcgetpgrp(terminal->keyboard);
    return front < 0 || front == getpgrp();
}

bool terminal_is_claimed(const struct terminal *terminal)
{
    return terminal && terminal->is_claimed;
}

bool terminal_reads_lines(const struct terminal *terminal)
{
    struct termios mode;
    return !terminal || (tcgetattr(terminal->master, &mode) == 0 && mode.c_lflag & ICANON);
}

bool terminal_has_unread_line(const struct terminal *terminal)
{
    struct termios mode;
    return terminal_is_foreground(terminal) && tcgetattr(STDIN_FILENO, &mode) == 0 &&
           (mode.c_lflag & ICANON) && (mode.c_lflag & ECHO) &&
           poll(&(struct pollfd){STDIN_FILENO, POLLIN}, 1, 0) == 1;
}

bool terminal_claim(struct terminal *terminal)
{
    if (terminal->is_claimed)
        return true;
    /* tcdrain is what waits for the foreground, so the settings that we save are meant for us. */
    REQUIRE(TEMP_FAILURE_RETRY(tcdrain(terminal->keyboard)) == 0 &&
            tcgetattr(terminal->keyboard, &terminal->saved) == 0);
    struct termios raw = terminal->saved;
    cfmakeraw(&raw);
    /* The rest of a pipeline still prints lines. */
    if (!isatty(STDOUT_FILENO))
        raw.c_oflag = terminal->saved.c_oflag;
    REQUIRE(tcsetattr(terminal->keyboard, TCSADRAIN, &raw) == 0);

    record_mode(terminal, &raw);
    terminal->is_claimed = true;
    terminal_resize(terminal);
    event_add(terminal->keys, NULL);
    return true;
}

void terminal_release(struct terminal *terminal)
{
    for (int chunks = 0; terminal && chunks < DRAIN_CHUNKS_MAX && relay_output(terminal);)
        chunks++;
    if (!terminal_is_claimed(terminal))
        return;
    event_del(terminal->keys);
    tcsetattr(terminal->keyboard, TCSADRAIN, &terminal->saved);
    record_mode(terminal, &terminal->saved);
    terminal->is_claimed = false;
}

void terminal_resize(const struct terminal *terminal)
{
    struct winsize size;
    if (terminal && ioctl(terminal->screen, TIOCGWINSZ, &size) == 0)
        ioctl(terminal->master, TIOCSWINSZ, &size);
}
