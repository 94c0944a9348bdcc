#include "proxy/codec/failure.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/token.h"

/* A message may quote an agent, so it is bounded and its tokens are masked. */
static PRINTF_LIKE(1, 0) char *format_message(const char *format, va_list arguments)
{
    char text[1024];
    vsnprintf(text, sizeof text, format, arguments);
    token_mask(text, strlen(text));
    return mem_strdup(text);
}

void failure_set(struct failure *failure, enum refusal refusal, const char *format, ...)
{
    if (failure->refusal)
        return;
    va_list arguments;
    va_start(arguments, format);
    failure->refusal = refusal;
    failure->message = format_message(format, arguments);
    va_end(arguments);
}

void failure_hint(struct failure *failure, const char *format, ...)
{
    if (failure->hint)
        return;
    va_list arguments;
    va_start(arguments, format);
    failure->hint = format_message(format, arguments);
    va_end(arguments);
}

struct buf *failure_answer(struct failure *failure, unsigned status, const char *type)
{
    failure->answer.status = status;
    failure->answer.type = type;
    return &failure->answer.body;
}

void failure_adopt(struct failure *failure, const struct message_refuse *refuse)
{
    failure_free(failure);
    failure->refusal = refuse->refusal ? refuse->refusal : REFUSAL_UNAVAILABLE;
    failure->message = span_dup(refuse->message);
    failure->hint = span_dup(refuse->hint);
    failure->request_id = span_dup(refuse->request_id);
}

void failure_free(struct failure *failure)
{
    buf_free(&failure->answer.body);
    mem_free(failure->message);
    mem_free(failure->hint);
    mem_free(failure->request_id);
    *failure = (struct failure){0};
}
