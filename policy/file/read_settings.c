/* The instance's settings: `version`, `network`, `listen`, `limits`, `audit` and `opa`. */
#include "common/quantity.h"
#include "policy/file/sections.h"
#include "policy/url.h"

KEY_READER(section_version)
{
    if (span_equal(node->text, SPAN("1")) || span_equal(node->text, SPAN("1.0")))
        return true;
    return FAIL(err, "this Postern reads only policies of version 1; write \"version: 1\", or "
                     "install a newer Postern");
}

/* `network` and `listen`. */

#define DNS_PORT 53

/* The host and port of a text that may have been pasted as a URL. */
static struct span authority_of(struct span text)
{
    size_t scheme_end = span_search(text, SPAN("://"));
    if (scheme_end < text.len)
        text = span_skip(text, scheme_end + strlen("://"));
    span_drop_suffix(&text, SPAN("/"));
    return text;
}

/* An address to dial or to listen. localhost is 127.0.0.1 here, so that no resolver has a say. */
static bool parse_host_port(struct pin *address, struct span text, struct error *err)
{
    TRY(host_parse_authority(&address->host, &address->port, text, err));
    return strcmp(address->host.name, "localhost") != 0 ||
           host_parse(&address->host, SPAN("127.0.0.1"), err);
}

static bool add_pin(struct policy *policy, struct span name, const struct pin *pin,
                    struct error *err)
{
    struct host host;
    uint16_t port;
    if (span_contains(name, '*'))
        return FAIL(err, "a pin is for one name and takes no *; write a pin for each name");
    TRY(host_parse_authority(&host, &port, authority_of(name), err));

    return policy_add_pin(policy, &host, port, pin) ||
           FAIL(err, "%s is pinned twice; remove one", host.name);
}

static bool parse_pin(struct pin *pin, const struct node *node, struct error *err)
{
    if (node->kind != NODE_TEXT || span_contains(node->text, '/'))
        return FAIL(err, "a pin is one address with no scheme or path; write one like "
                         "\"127.0.0.1:8443\"");
    return parse_host_port(pin, node->text, err);
}

static KEY_READER(read_pins)
{
    for (size_t i = 0; i < node->count; i++) {
        const struct node_entry *entry = &node->entries[i];
        struct pin pin;
        if (!parse_pin(&pin, entry->value, err))
            reader_report(reader, entry->value, "%s", err->text);
        else if (!add_pin(reader->policy, entry->key->text, &pin, err))
            reader_report(reader, entry->key, "%s", err->text);
    }
    return true;
}

static KEY_READER(read_private)
{
    struct network *network = into;
    struct span text = authority_of(node->text);
    struct host_pattern pattern;
    uint16_t port;
    if (span_contains(text, '/'))
        return FAIL(err, "\"private\" lists names, not ranges or paths; write one like "
                         "\"*.corp.example\"");
    TRY(host_pattern_parse(&pattern, &port, text, err));
    if (port)
        return FAIL(err, "\"private\" holds for every port of a name; remove the port");
    host_index_add(&network->private, &pattern, reader->policy);
    return true;
}

static KEY_READER(read_trust)
{
    struct network *network = into;
    if (span_contains(node->text, '\n'))
        return FAIL(err,
                    "\"trust\" lists files, not their contents; write one path for each entry");
    char *path = reader_path(reader, node->text, err);
    TRY(path);
    strlist_take(&network->trust, path);
    return true;
}

static char *format_host_port(const struct host *host, uint16_t port)
{
    AUTO_BUF struct buf text = {0};
    host_format_authority(&text, host, 0);
    return mem_format("%s:%u", buf_text(&text), port);
}

static KEY_READER(read_resolver)
{
    struct network *network = into;
    struct pin server;
    if (!parse_host_port(&server, node->text, err) || !server.host.is_address)
        return FAIL(err, "the resolver is not an IP address with an optional port; write one like "
                         "\"127.0.0.1:5353\" or \"[::1]\"");
    network->resolver = format_host_port(&server.host, server.port ? server.port : DNS_PORT);
    return true;
}

static KEY_READER(read_via_url)
{
    struct via *via = into;
    struct span text = node->text;

    if (span_contains(text, '@'))
        return FAIL(err, "the proxy's URL must not hold a password; write via: {url: "
                         "http://HOST:PORT, user: NAME, password: env:VARIABLE}");
    span_take_prefix_nocase(&text, SPAN("http://"));
    span_drop_suffix(&text, SPAN("/"));
    if (span_contains(text, '/'))
        return FAIL(err, "the proxy is reached by plain HTTP, with no path; write a URL like "
                         "http://proxy.corp.example:3128");
    TRY(host_parse_authority(&via->host, &via->port, text, err));
    if (!via->port)
        via->port = scheme_default_port(SCHEME_HTTP);
    return true;
}

static KEY_READER(read_via_user)
{
    if (span_contains(node->text, ':'))
        return FAIL(err, "a user name has no colon; give the name alone, and the password's source "
                         "under \"password\"");
    ((struct via *)into)->user = span_dup(node->text);
    return true;
}

static KEY_READER(read_via_password)
{
    struct credential *credential = credential_add(reader, VIA_CREDENTIAL);
    TRY(section_source(reader, node, &credential->source, err));
    *APPEND(credential->listed, credential->listed_count) = credential->source;
    source_copy(&((struct via *)into)->password, &credential->source);
    return true;
}

/* Lists copied from NO_PROXY write .example.com for *.example.com. */
static KEY_READER(read_bypass)
{
    bool is_suffix = span_starts_with(node->text, SPAN("."));
    AUTO_FREE char *text = mem_format("%s%.*s", is_suffix ? "*" : "", SPAN_ARGS(node->text));
    struct host_pattern pattern;
    uint16_t port;

    if (strpbrk(text, "/,"))
        return FAIL(err, "\"bypass\" lists hosts, one in each entry, with no ranges or URLs; write "
                         "one like \"*.corp.example\"");
    TRY(host_pattern_parse(&pattern, &port, span_of(text), err));
    if (port)
        return FAIL(err, "\"bypass\" holds for every port of a host; remove the port");
    host_index_add(&((struct via *)into)->bypass, &pattern, reader->policy);
    return true;
}

/* A URL, or a map that has one. */
static KEY_READER(read_via)
{
    static const struct key_spec keys[] = {
        {"url", read_via_url, SHAPE_TEXT, "http://proxy.corp.example:3128", .is_required = true},
        {"user", read_via_user, SHAPE_TEXT, "build"},
        {"password", read_via_password, SHAPE_TEXT_OR_MAP, "env:PROXY_PASSWORD"},
        {"bypass", read_bypass, SHAPE_TEXTS, "[\"*.corp.example\"]"},
        {0},
    };
    if (node->kind == NODE_TEXT)
        return read_via_url(reader, node, into, err);

    const struct via *via = into;
    return !reader_keys(reader, node, keys, into) || !via->user == !via->password.where ||
           FAIL(err, "\"user\" and \"password\" go together; give both, or neither");
}

KEY_READER(section_network)
{
    static const struct key_spec keys[] = {
        {"pin", read_pins, SHAPE_MAP, "{api.example.com: \"127.0.0.1:8443\"}"},
        {"private", read_private, SHAPE_TEXTS, "[\"*.corp.example\"]"},
        {"trust", read_trust, SHAPE_TEXTS, "[corp-ca.pem]"},
        {"resolver", read_resolver, SHAPE_TEXT, "\"127.0.0.1:5353\""},
        {"via", read_via, SHAPE_TEXT_OR_MAP, "http://proxy.corp.example:3128",
         .offset = offsetof(struct network, via)},
        {0},
    };
    reader_keys(reader, node, keys, into);
    return true;
}

static KEY_READER(read_listener)
{
    struct span text = authority_of(node->text);
    bool picks_port = span_drop_suffix(&text, SPAN(":0"));

    struct pin local;
    if (!parse_host_port(&local, text, err) || !local.host.is_address ||
        picks_port != (local.port == 0))
        return FAIL(err, "this is not an IP address and a port; write one like "
                         "\"127.0.0.1:8790\"");
    *(char **)into = format_host_port(&local.host, local.port);
    return true;
}

static KEY_READER(read_file_name)
{
    if (span_contains(node->text, '\n'))
        return FAIL(err, "this takes a file, not its contents; write its path");
    *(char **)into = reader_path(reader, node->text, err);
    return *(char **)into != NULL;
}

/* `address` comes from format_host_port. */
static bool is_on_loopback(const char *address)
{
    struct span name = span_make(address, (size_t)(strrchr(address, ':') - address));
    struct pin local;
    struct error ignored;
    return parse_host_port(&local, name, &ignored) && address_is_loopback(&local.host.address);
}

static KEY_READER(read_console)
{
    static const struct key_spec keys[] = {
        {"address", read_listener, SHAPE_TEXT, "\"127.0.0.1:8791\"", .is_required = true,
         .offset = offsetof(struct console_settings, address)},
        {"cert", read_file_name, SHAPE_TEXT, "console.pem",
         .offset = offsetof(struct console_settings, cert)},
        {"key", read_file_name, SHAPE_TEXT, "console.key",
         .offset = offsetof(struct console_settings, key)},
        {0},
    };
    struct console_settings *console = into;

    if (node->kind == NODE_TEXT)
        TRY(read_listener(reader, node, &console->address, err));
    else
        reader_keys(reader, node, keys, console);
    if (!console->cert != !console->key)
        return FAIL(err, "the console's \"cert\" and \"key\" go together; give both");
    return console->cert || !console->address || is_on_loopback(console->address) ||
           FAIL(err, "a console that is not on loopback needs TLS; use 127.0.0.1, or write "
                     "{address: ADDRESS:PORT, cert: FILE, key: FILE}");
}

KEY_READER(section_listen)
{
    static const struct key_spec keys[] = {
        {"proxy", read_listener, SHAPE_TEXT, "\"127.0.0.1:8790\"",
         .offset = offsetof(struct policy, listen_proxy)},
        {"console", read_console, SHAPE_TEXT_OR_MAP, "\"127.0.0.1:8791\"",
         .offset = offsetof(struct policy, console)},
        {0},
    };
    reader_keys(reader, node, keys, into);
    return true;
}

/* `limits`, whose keys are the rows of policy/limit.c. */

static bool parse_milliseconds(struct span text, uint64_t *value, struct error *err)
{
    int64_t milliseconds;
    TRY(quantity_parse_duration(text, &milliseconds, err));
    *value = (uint64_t)milliseconds;
    return true;
}

static void format_milliseconds(struct buf *out, uint64_t value)
{
    quantity_format_duration(out, (int64_t)value);
}

static const struct {
    bool (*parse)(struct span text, uint64_t *value, struct error *err);
    void (*format)(struct buf *out, uint64_t value);
    const char *example;
} units[] = {
    [UNIT_NUMBER] = {quantity_parse_number, buf_add_number, "1000"},
    [UNIT_BYTES] = {quantity_parse_size, quantity_format_size, "64K"},
    [UNIT_MILLISECONDS] = {parse_milliseconds, format_milliseconds, "90s"},
};

static KEY_READER(read_limit)
{
    uint64_t *value = into;
    const struct limit_info *info = limit_info((enum limit)(value - reader->policy->limits.items));
    TRY(units[info->unit].parse(node->text, value, err));
    if (*value >= info->min && *value <= info->max)
        return true;

    AUTO_BUF struct buf range = {0};
    units[info->unit].format(&range, info->min);
    buf_add_text(&range, " to ");
    units[info->unit].format(&range, info->max);
    return FAIL(err, "%s is out of range; choose a value from %s", info->key, buf_text(&range));
}

KEY_READER(section_limits)
{
    struct key_spec keys[LIMIT_COUNT + 1] = {0};
    for (enum limit limit = 0; limit < LIMIT_COUNT; limit++) {
        const struct limit_info *info = limit_info(limit);
        keys[limit] =
            (struct key_spec){info->key, read_limit, SHAPE_TEXT, units[info->unit].example,
                              .offset = limit * sizeof(uint64_t)};
    }
    reader_keys(reader, node, keys, reader->policy->limits.items);
    return true;
}

/* `audit`: how the log is rotated, kept and copied. */

#define AUDIT_SIZE_MIN KIB
#define AUDIT_AGE_MIN 1000
/* With only `keep`, files are small enough that retention takes the log away a little at a time. */
#define AUDIT_FILES_MIN 8

static KEY_READER(read_size)
{
    uint64_t *size = into;
    TRY(quantity_parse_size(node->text, size, err));
    return *size >= AUDIT_SIZE_MIN ||
           FAIL(err, "this size is under 1K; give it with a unit, such as 64M or 4G");
}

static KEY_READER(read_keep)
{
    struct audit_settings *audit = into;
    TRY(read_size(reader, node, &audit->keep, err));
    audit->rotate = MIN(audit->rotate, MAX(audit->keep / AUDIT_FILES_MIN, AUDIT_SIZE_MIN));
    return true;
}

static KEY_READER(read_rotate)
{
    struct audit_settings *audit = into;
    TRY(read_size(reader, node, &audit->rotate, err));
    if (audit->rotate <= audit->keep)
        return true;
    AUTO_BUF struct buf keep = {0};
    quantity_format_size(&keep, audit->keep);
    return FAIL(err,
                "one file would be larger than all that is kept (%s); lower rotate, or raise "
                "keep",
                buf_text(&keep));
}

static KEY_READER(read_age)
{
    struct audit_settings *audit = into;
    /* Read as seconds, a bare 90 that meant days would remove the whole log. */
    if (node->text.len && ascii_is_digit(node->text.ptr[node->text.len - 1]))
        return FAIL(err, "max_age needs a unit; write it like 90d or 12h");
    TRY(quantity_parse_duration(node->text, &audit->max_age, err));
    return audit->max_age >= AUDIT_AGE_MIN ||
           FAIL(err, "max_age is under 1s; to keep records of any age, leave it out");
}

KEY_READER(section_audit)
{
    static const struct key_spec keys[] = {
        {"keep", read_keep, SHAPE_TEXT, "4G"},
        {"rotate", read_rotate, SHAPE_TEXT, "64M"},
        {"max_age", read_age, SHAPE_TEXT, "90d"},
        {"stdout", reader_boolean, SHAPE_TEXT, "true",
         .offset = offsetof(struct audit_settings, to_stdout)},
        {0},
    };
    struct policy *policy = reader->policy;
    reader_keys(reader, node, keys, &policy->audit);
    if (policy->audit.keep <= policy->limits.items[LIMIT_AUDIT_BYTES])
        policy_notice(policy, "limits.audit_bytes lets one session fill audit.keep at once, and so "
                              "push out other sessions' records; set it to a quarter of keep");
    return true;
}

/* `opa`: the server that must allow each request too. */

#define OPA_DEFAULT_TIMEOUT 5000
/* That of config/opa/postern.rego. */
#define OPA_DEFAULT_DECISION "/v1/data/postern/decision"

static KEY_READER(read_opa_url)
{
    struct opa_settings *opa = into;
    struct url url;

    TRY(url_parse(&url, node->text, err));
    if (url.rest.len > 1) {
        opa->url = span_dup(node->text);
        return true;
    }
    struct span server = span_head(node->text, node->text.len - url.rest.len);
    opa->url = mem_format("%.*s" OPA_DEFAULT_DECISION, SPAN_ARGS(server));
    return true;
}

static KEY_READER(read_opa_timeout)
{
    struct opa_settings *opa = into;
    TRY(quantity_parse_duration(node->text, &opa->timeout, err));
    return (opa->timeout > 0 && opa->timeout <= OPA_TIMEOUT_MAX) ||
           FAIL(err, "the timeout is out of range; choose a value from 1ms to 1m");
}

KEY_READER(section_opa)
{
    static const struct key_spec keys[] = {
        {"url", read_opa_url, SHAPE_TEXT, "http://127.0.0.1:8181" OPA_DEFAULT_DECISION,
         .is_required = true},
        {"timeout", read_opa_timeout, SHAPE_TEXT, "5s"},
        {0},
    };
    reader->policy->opa.timeout = OPA_DEFAULT_TIMEOUT;
    reader_keys(reader, node, keys, &reader->policy->opa);
    return true;
}
