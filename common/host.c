#include "common/host.h"

#include <unistd.h>

#include "common/encode.h"

#define LABEL_LENGTH_MAX 63

/* No error here repeats the text, which may be a URL's password. */

static bool is_label_char(char c)
{
    return ascii_is_alnum(c) || c == '-' || c == '_';
}

/* Whether resolvers and browsers would read the label as a part of an IPv4 address. */
static bool is_number(struct span label)
{
    bool is_hex = span_take_prefix_nocase(&label, SPAN("0x"));
    return span_all(label, is_hex ? hex_is_digit : ascii_is_digit);
}

static bool check_label(struct span label, struct error *err)
{
    if (label.len == 0)
        return FAIL(err, "the host name has an empty part; remove the extra dot");
    if (label.len > LABEL_LENGTH_MAX)
        return FAIL(err, "a part of the host name is longer than %d characters; check its dots",
                    LABEL_LENGTH_MAX);

    span_take_while(&label, is_label_char);
    if (label.len == 0)
        return true;
    unsigned char odd = (unsigned char)label.ptr[0];
    if (odd >= 0x80)
        return FAIL(err, "the host name is not ASCII; write it in its xn-- (Punycode) form");
    if (odd <= ' ' || odd == 0x7f)
        return FAIL(err, "the host name holds a space or a control character; remove it");
    return FAIL(err, "the host name holds '%c'; use only letters, digits, '-', '_' and '.'", odd);
}

static bool set_address(struct host *host, struct span text)
{
    REQUIRE(address_parse(&host->address, text));
    host->is_address = true;
    struct address dialled = host->address;
    (void)!address_embedded(&dialled, &host->address);
    host->is_this_machine = address_is_loopback(&host->address) ||
                            address_equal(&dialled, &(struct address){dialled.family});
    /* An IPv4 address is taken in only one spelling. */
    if (host->address.family == AF_INET)
        memcpy(host->name, text.ptr, text.len);
    else
        address_format(&host->address, host->name);
    return true;
}

/* The name is the one that the machine had when this process first asked. */
static bool is_own_name(struct span name)
{
    static _Thread_local char own[HOST_LENGTH_MAX + 1];
    return (own[0] || gethostname(own, sizeof own - 1) == 0) &&
           span_equal_nocase(span_of(own), name);
}

static bool parse_ipv6(struct host *host, struct span text, struct error *err)
{
    if (span_starts_with(text, SPAN("[")) && span_ends_with(text, SPAN("]")))
        text = span_make(text.ptr + 1, text.len - 2);
    if (span_contains(text, ':') && set_address(host, text))
        return true;
    return FAIL(err, "the host has brackets or colons but is not an IPv6 address; write a plain "
                     "name, or an address like [2001:db8::1]");
}

bool host_parse(struct host *host, struct span text, struct error *err)
{
    *host = (struct host){0};
    if (span_starts_with(text, SPAN("[")) || span_contains(text, ':'))
        return parse_ipv6(host, text, err);

    span_drop_suffix(&text, SPAN("."));
    if (text.len == 0)
        return FAIL(err, "the host is missing; write a name like api.example.com");
    if (text.len > HOST_LENGTH_MAX)
        return FAIL(err, "the host name is longer than %d characters; no such name can exist",
                    HOST_LENGTH_MAX);

    struct span rest = text;
    while (span_contains(rest, '.'))
        TRY(check_label(span_take_until(&rest, '.'), err));
    TRY(check_label(rest, err));
    if (is_number(rest))
        return set_address(host, text) ||
               FAIL(err, "the host ends in a number but is not a plain IPv4 address; write four "
                         "decimal numbers up to 255, with no leading zeros");

    for (size_t i = 0; i < text.len; i++)
        host->name[i] = ascii_lower(text.ptr[i]);
    host->is_this_machine = host_is_localhost(host) || is_own_name(text);
    return true;
}

bool host_parse_authority(struct host *host, uint16_t *port, struct span text, struct error *err)
{
    *port = 0;
    if (span_contains(text, '@'))
        return FAIL(err, "a user name or password stands before the host; remove it and the '@'");

    bool has_brackets = span_starts_with(text, SPAN("["));
    struct span name =
        span_take(&text, has_brackets ? span_find(text, ']') + 1 : span_find(text, ':'));
    bool has_colon = span_take_prefix(&text, SPAN(":"));
    if (!has_brackets && span_contains(text, ':'))
        return FAIL(err, "the host has more than one colon; put an IPv6 address in brackets");
    TRY(host_parse(host, name, err));
    if (!has_colon && text.len == 0)
        return true;

    uint64_t number;
    if (!has_colon || !span_to_number(text, UINT16_MAX, &number) || number == 0)
        return FAIL(err, "the port is not valid; write a colon and a number from 1 to 65535");
    *port = (uint16_t)number;
    return true;
}

void host_format_authority(struct buf *out, const struct host *host, uint16_t port)
{
    bool needs_brackets = host->is_address && host->address.family == AF_INET6;
    buf_add_text(out, needs_brackets ? "[" : "");
    buf_add_text(out, host->name);
    buf_add_text(out, needs_brackets ? "]" : "");
    if (port) {
        buf_add_byte(out, ':');
        buf_add_number(out, port);
    }
}

bool host_is_localhost(const struct host *host)
{
    return strcmp(host->name, "localhost") == 0 ||
           span_ends_with(span_of(host->name), SPAN(".localhost"));
}

bool host_is_loopback_name(const struct host *host)
{
    static const struct span names[] = {SPAN_INIT("localhost"), SPAN_INIT("127.0.0.1"),
                                        SPAN_INIT("::1"), SPAN_INIT("0.0.0.0")};
    return SPAN_IS_LISTED(span_of(host->name), names);
}
