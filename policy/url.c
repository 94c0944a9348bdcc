#include "policy/url.h"

static bool is_url_char(char c)
{
    return c > ' ' && c < 0x7f && c != '#' && c != '\\';
}

static bool is_authority_char(char c)
{
    return c != '/' && c != '?';
}

bool url_parse(struct url *endpoint, struct span url, struct error *err)
{
    if (span_take_prefix_nocase(&url, SPAN("https://")))
        endpoint->scheme = SCHEME_HTTPS;
    else if (span_take_prefix_nocase(&url, SPAN("http://")))
        endpoint->scheme = SCHEME_HTTP;
    else
        return FAIL(err, "this is not a URL; start it with https://");
    if (!span_all(url, is_url_char))
        return FAIL(err, "the URL has a space, a '#' or another character that needs an escape; "
                         "remove it, or write it as %%XX");

    struct span authority = span_take_while(&url, is_authority_char);
    if (span_contains(authority, '@'))
        return FAIL(err, "the URL must not hold a user or a password; remove them");
    TRY(host_parse_authority(&endpoint->host, &endpoint->port, authority, err));
    if (!endpoint->port)
        endpoint->port = scheme_default_port(endpoint->scheme);
    endpoint->rest = url;
    return true;
}

bool host_is_local(const struct host *host)
{
    return host->is_address ? address_is_loopback(&host->address)
                            : strcmp(host->name, "localhost") == 0;
}

bool url_check_confidential(const struct url *endpoint, const struct policy *policy,
                            struct error *err)
{
    const struct pin *pin = policy_pin(policy, &endpoint->host, endpoint->port);
    return endpoint->scheme == SCHEME_HTTPS || host_is_local(pin ? &pin->host : &endpoint->host) ||
           FAIL(err,
                "http:// would send a secret over the network in the clear; use https://, or pin "
                "%s to a loopback address under network.pin",
                endpoint->host.name);
}
