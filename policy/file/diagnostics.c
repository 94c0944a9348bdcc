#include "policy/file/diagnostics.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/text.h"

bool diagnostics_add(struct diagnostics *diagnostics, struct position at, const char *format, ...)
{
    if (diagnostics->kept_count == DIAGNOSTICS_KEPT_MAX) {
        diagnostics->total++;
        return false;
    }
    struct error mistake;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(mistake.text, sizeof mistake.text, format, arguments);
    va_end(arguments);
    if (at.line)
        error_format_prefix(&mistake, "%s:%u:%u", diagnostics->path, at.line, at.column);
    else
        error_format_prefix(&mistake, "%s", diagnostics->path);

    AUTO_BUF struct buf escaped = {0};
    text_add_escaped(&escaped, span_of(mistake.text));
    error_format(&mistake, "%s", buf_text(&escaped));
    /* An alias brings the same mistake back at each use. */
    for (size_t i = 0; i < diagnostics->kept_count; i++) {
        if (strcmp(diagnostics->kept[i].text, mistake.text) == 0)
            return false;
    }
    *APPEND(diagnostics->kept, diagnostics->kept_count) = mistake;
    diagnostics->total++;
    return false;
}

void diagnostics_free(struct diagnostics *diagnostics)
{
    mem_free(TAKE(diagnostics->kept));
    diagnostics->kept_count = diagnostics->total = 0;
}
