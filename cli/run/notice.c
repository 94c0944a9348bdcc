#include "cli/run/notice.h"

#include <poll.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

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
    if (!file_write_fd(STDERR_FILENO, buf_span(&out), &ignored))
        return;
}
