#include "policy/file/registry.h"

#include <stdio.h>

#include "common/encode.h"
#include "policy/exports.h"
#include "policy/rules/path.h"
#include "policy/rules/target.h"

/*
 * The URL goes into rules and into clients' files, so it has no wildcard or quote. An '@' here
 * would mean that a password held a slash, and that the text before that slash was not the host.
 */
static bool is_path_char(char c)
{
    return percent_is_unreserved(c) || (c && strchr("/%+=:", c));
}

bool registry_parse(struct registry *registry, struct span text, struct error *err)
{
    enum scheme scheme;
    uint16_t port;
    bool is_url = text.len <= REGISTRY_URL_MAX &&
                  scheme_parse(&scheme, span_take_until(&text, ':')) && scheme != SCHEME_TCP &&
                  span_take_prefix(&text, SPAN("//"));

    struct span authority = span_take(&text, span_find(text, '/'));
    struct span path = span_head(text, MIN(span_find(text, '?'), span_find(text, '#')));
    registry->had_login = span_contains(authority, '@');
    while (span_contains(authority, '@'))
        span_take_until(&authority, '@');

    if (!is_url || span_contains(text, '@') || !span_all(path, is_path_char) ||
        (path.len && path_has_dot_segment(path)) ||
        !host_parse_authority(&registry->host, &port, authority, err))
        return FAIL(err, "its answer is not a plain http:// or https:// URL; check its settings");

    AUTO_BUF struct buf origin = {0};
    buf_printf(&origin, "%s://", scheme_name(scheme));
    host_format_authority(&origin, &registry->host, port == scheme_default_port(scheme) ? 0 : port);
    registry->origin_length = buf_len(&origin);
    snprintf(registry->url, sizeof registry->url, "%s%.*s", buf_text(&origin), SPAN_ARGS(path));
    return true;
}

void registry_add_rule(const struct registry *registry, struct buf *out, bool is_whole_host)
{
    struct span base = span_of(registry->url);
    if (is_whole_host)
        base.len = registry->origin_length;
    while (span_ends_with(base, SPAN("/")))
        base.len--;
    buf_printf(out, "GET,HEAD %.*s/**", SPAN_ARGS(base));
}

void registry_fill(const struct registry *registry, struct buf *out, struct span text)
{
    AUTO_BUF struct buf host = {0};
    AUTO_BUF struct buf half = {0};
    host_format_authority(&host, &registry->host, 0);
    export_fill(&half, text, SPAN(REGISTRY_HOST), buf_span(&host));
    export_fill(out, buf_span(&half), SPAN(REGISTRY_URL), span_of(registry->url));
}
