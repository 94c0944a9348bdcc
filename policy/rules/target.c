#include "policy/rules/target.h"

#include "policy/rules/path.h"

static const struct {
    const char *name, *alias;
    uint16_t port;
} schemes[SCHEME_COUNT] = {
    [SCHEME_HTTPS] = {"https", "wss", 443},
    [SCHEME_HTTP] = {"http", "ws", 80},
    [SCHEME_TCP] = {"tcp", "tcp", 0},
};

const char *scheme_name(enum scheme scheme)
{
    /* The proxy sends a number, and the refusal of one that is no scheme is recorded too. */
    return (unsigned)scheme < SCHEME_COUNT ? schemes[scheme].name : "unknown";
}

uint16_t scheme_default_port(enum scheme scheme)
{
    return schemes[scheme].port;
}

bool scheme_parse(enum scheme *scheme, struct span name)
{
    for (*scheme = 0; *scheme < SCHEME_COUNT; ++*scheme) {
        if (span_equal_nocase(name, span_of(schemes[*scheme].name)) ||
            span_equal_nocase(name, span_of(schemes[*scheme].alias)))
            return true;
    }
    return false;
}

bool method_is_refused(struct span method)
{
    return span_equal_nocase(method, SPAN("TRACE")) || span_equal_nocase(method, SPAN("TRACK"));
}

static bool is_path_char(char c)
{
    return !ascii_is_control(c) && c != ' ' && c != '?' && c != '#';
}

static bool check_path(struct span path, struct error *err)
{
    if (!span_starts_with(path, SPAN("/")))
        return FAIL(err, "the path does not start with a slash; send one like /v1/items");
    if (path.len > TARGET_PATH_MAX)
        return FAIL(err, "the path is longer than %zu bytes; send less in it", TARGET_PATH_MAX);
    if (!span_all(path, is_path_char))
        return FAIL(err, "the path holds a space, a control character, '?' or '#'; "
                         "percent-encode it");
    /* P3: /allowed/../other would match a rule for /allowed. */
    if (path_has_dot_segment(path))
        return FAIL(err, "the path has a dot segment (. or .. in some spelling), which servers "
                         "read in different ways; send the path that it stands for");
    return true;
}

bool target_check(const struct target *target, struct error *err)
{
    if (target->method.len == 0 || !span_all(target->method, ascii_is_tchar))
        return FAIL(err, "the method is not a valid HTTP method; send one like GET");
    if ((unsigned)target->scheme >= SCHEME_COUNT)
        return FAIL(err, "the scheme is unknown; use https, http or tcp");
    if (target->port == 0)
        return FAIL(err, "the port is missing; give a number from 1 to 65535");
    if (target->scheme != SCHEME_TCP)
        return check_path(target->path, err);
    return target->path.len == 0 || FAIL(err, "a tcp connection has no path; leave it out");
}
