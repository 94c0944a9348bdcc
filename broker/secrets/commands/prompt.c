#include "broker/secrets/commands/prompt.h"

#include <poll.h>
#include <stdio.h>
#include <termios.h>
#include <unistd.h>

#include "common/file.h"

/* In milliseconds. A paste has no pause this long, and its later lines must not reach a shell. */
#define PASTE_PAUSE 100

static void erase_character(struct buf *out)
{
    struct span text = buf_span(out);
    while (text.len && (text.ptr[--text.len] & 0xc0) == 0x80)
        continue;
    buf_truncate(out, text.len);
}

/* The terminal's own editing would cut a line at 4096 bytes, and say nothing. */
static bool read_keys(const struct termios *original, size_t limit, struct buf *out,
                      struct error *err)
{
    struct pollfd input = {STDIN_FILENO, POLLIN};
    bool ends_line = false;
    cc_t key;

    while (!ends_line || poll(&input, 1, PASTE_PAUSE) > 0) {
        if (read(STDIN_FILENO, &key, 1) != 1 || key == original->c_cc[VINTR])
            return FAIL(err, "it was interrupted");
        if (key == original->c_cc[VEOF])
            break;
        if (key == original->c_cc[VERASE])
            erase_character(out);
        else if (key == original->c_cc[VKILL])
            buf_clear(out);
        else if (buf_len(out) <= limit)
            buf_add_byte(out, (char)key);
        ends_line |= key == '\n';
    }
    return buf_len(out) <= limit || FAIL(err, "it is larger than the limit of %zu bytes", limit);
}

bool prompt_read(const char *name, size_t limit, struct buf *out, struct error *err)
{
    struct termios original;
    if (tcgetattr(STDIN_FILENO, &original) < 0)
        return file_read_fd(STDIN_FILENO, limit, out, err);

    struct termios quiet = original;
    quiet.c_lflag &= ~(tcflag_t)(ECHO | ECHONL | ICANON | ISIG);
    quiet.c_cc[VMIN] = 1;
    quiet.c_cc[VTIME] = 0;
    if (tcsetattr(STDIN_FILENO, TCSADRAIN, &quiet) < 0)
        return FAIL_ERRNO(err, "the terminal's echo cannot be turned off");

    fprintf(stderr, "Value for %s (not shown): ", name);
    bool is_read = read_keys(&original, limit, out, err);
    tcsetattr(STDIN_FILENO, TCSAFLUSH, &original);
    fputc('\n', stderr);
    return is_read;
}
