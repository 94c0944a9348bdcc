#include "common/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "common/text.h"
#include "common/token.h"

#define TEXT_MAX 2048

/* One write for each line, so that the lines of the three processes do not mix. */
static PRINTF_LIKE(1, 0) void write_line(const char *format, va_list arguments)
{
    int saved = errno;
    char text[TEXT_MAX];
    char line[64 + TEXT_MAX * TEXT_ESCAPE_GROWTH];

    vsnprintf(text, sizeof text, format, arguments);
    token_mask(text, strlen(text));
    size_t used = (size_t)snprintf(line, sizeof line, "%.32s: ", fatal_program());
    used += text_escape(line + used, span_of(text));
    line[used++] = '\n';
    while (write(STDERR_FILENO, line, used) < 0 && errno == EINTR)
        continue;
    errno = saved;
}

void log_line(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
}

void log_fatal(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(format, arguments);
    va_end(arguments);
    fatal_exit(NULL);
}
