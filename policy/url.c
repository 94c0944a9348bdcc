#include "policy/url.h"

static bool is_url_char(char c)
{
    return c > ' ' && c < 0x7f && c != '#' && c != '\\';
}

static bool is_authority_char(char c)
{
    return c != '/' && c != '?';
}

bool url_parse(struct url *url, struct span text, struct error *err)
{
    if (span_take_prefix_nocase(&text, SPAN("https://")))
        url->scheme = SCHEME_HTTPS;
    else if (span_take_prefix_nocase(&text, SPAN("http://")))
        url->scheme = SCHEME_HTTP;
    else
        return FAIL(err, "this is not a URL; start it with https://");
    if (!span_all(text, is_url_char))
        return FAIL(err, "the URL has a space, a '#' or another character that needs an escape; "
                         "remove it, or write it as %%XX");

    struct span authority = span_take_while(&text, is_authority_char);
    if (span_contains(authority, '@'))
        return FAIL(err, "the URL must not hold a user or a password; remove them");
    TRY(host_parse_authority(&url->host, &url->port, authority, err));
    if (!url->port)
        url->port = scheme_default_port(url->scheme);
    url->rest = text;
    return true;
}

bool host_is_local(const struct host *host)
{
    return host->is_address ? address_is_loopback(&host->address)
                            : strcmp(host->name, "localhost") == 0;
}

bool url_check_confidential(const struct url *url, const struct policy *policy, struct error *err)
{
    const struct pin *pin = policy_pin(policy, &url->host, url->port);
    return url->scheme == SCHEME_HTTPS || host_is_local(pin ? &pin->host : &url->host) ||
           FAIL(err,
                "http:// would send a secret over the network in the clear; use https://, or pin "
                "%s to a loopback address under network.pin",
                url->host.name);
}
