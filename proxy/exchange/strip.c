#include "proxy/exchange/strip.h"

void strip_cookies(struct head *request)
{
    size_t kept = 0;
    for (size_t i = 0; i < request->field_count; i++) {
        struct field field = request->fields[i];
        if (field.is_secret || !span_equal_nocase(field.name, SPAN("cookie")))
            request->fields[kept++] = field;
    }
    request->field_count = kept;
}

void strip_response_headers(struct head *response, bool strips_cookies)
{
    /* A client would try the other service directly, where the sandbox has no way out. */
    head_remove(response, SPAN("alt-svc"));
    /* Only Postern may ask for the session's password, or say that it has refused a request. */
    head_remove(response, SPAN("proxy-authenticate"));
    head_remove(response, SPAN("postern-error"));
    /* P1: a session cookie would be a credential in the agent's hands. */
    if (strips_cookies)
        head_remove(response, SPAN("set-cookie"));
}
