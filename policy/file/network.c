/* `network:` and `listen:`. */
#include "policy/file/sections.h"

#define DNS_PORT 53

/* The host and port of what may have been pasted as a URL. */
static struct span without_url_dress(struct span text)
{
    size_t scheme_end = span_search(text, SPAN("://"));
    if (scheme_end < text.len)
        text = span_skip(text, scheme_end + strlen("://"));
    if (span_ends_with(text, SPAN("/")))
        text.len--;
    return text;
}

/* Somewhere to dial or to listen. localhost is 127.0.0.1 here, so that no resolver has a say. */
static bool parse_endpoint(struct pin *endpoint, struct span text, struct error *err)
{
    TRY(host_parse_authority(&endpoint->host, &endpoint->port, text, err));
    return strcmp(endpoint->host.name, "localhost") != 0 ||
           host_parse(&endpoint->host, SPAN("127.0.0.1"), err);
}

static bool add_pin(struct policy *policy, struct span name, const struct pin *pin,
                    struct error *err)
{
    struct host host;
    uint16_t port;
    if (span_contains(name, '*'))
        return FAIL(err, "a pin is for one name and takes no *; write a pin for each name");
    TRY(host_parse_authority(&host, &port, without_url_dress(name), err));

    return policy_add_pin(policy, &host, port, pin) ||
           FAIL(err, "%s is pinned twice; remove one", host.name);
}

static bool parse_pin(struct pin *pin, const struct node *node, struct error *err)
{
    if (node->kind != NODE_TEXT || span_contains(node->text, '/'))
        return FAIL(err, "a pin is one address with no scheme or path; write one like "
                         "\"127.0.0.1:8443\"");
    return parse_endpoint(pin, node->text, err);
}

static bool read_pins(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)into;
    for (size_t i = 0; i < node->count; i++) {
        const struct entry *entry = &node->entries[i];
        struct pin pin;
        if (!parse_pin(&pin, entry->value, err))
            diagnostics_add(reader->diagnostics, entry->value->at, "%s", err->text);
        else if (!add_pin(reader->policy, entry->key->text, &pin, err))
            diagnostics_add(reader->diagnostics, entry->key->at, "%s", err->text);
    }
    return true;
}

static bool read_private(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    struct network *network = into;
    struct span text = without_url_dress(node->text);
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

static bool read_trust(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    struct network *network = into;
    if (span_contains(node->text, '\n'))
        return FAIL(err,
                    "\"trust\" lists files, not their contents; write one path for each entry");
    char *path = reader_path(reader, node->text, err);
    TRY(path);
    *APPEND(network->trust, network->trust_count) = path;
    return true;
}

static char *format_endpoint(const struct host *host, uint16_t port)
{
    AUTO_BUF struct buf text = {0};
    host_format_authority(&text, host, 0);
    return mem_format("%s:%u", buf_text(&text), port);
}

static bool read_resolver(struct reader *reader, const struct node *node, void *into,
                          struct error *err)
{
    (void)reader;
    struct network *network = into;
    struct pin server;
    if (!parse_endpoint(&server, node->text, err) || !server.host.is_address)
        return FAIL(err, "the resolver is not an IP address with an optional port; write one like "
                         "\"127.0.0.1:5353\" or \"[::1]\"");
    network->resolver = format_endpoint(&server.host, server.port ? server.port : DNS_PORT);
    return true;
}

bool section_network(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    static const struct key keys[] = {
        {"pin", read_pins, SHAPE_MAP, "{api.example.com: \"127.0.0.1:8443\"}"},
        {"private", read_private, SHAPE_TEXTS, "[\"*.corp.example\"]"},
        {"trust", read_trust, SHAPE_TEXTS, "[corp-ca.pem]"},
        {"resolver", read_resolver, SHAPE_TEXT, "\"127.0.0.1:5353\""},
        {"via", section_via, SHAPE_TEXT_OR_MAP, "http://proxy.corp.example:3128",
         .offset = offsetof(struct network, via)},
        {0},
    };
    (void)into, (void)err;
    reader_keys(reader, node, keys, &reader->policy->network);
    return true;
}

static bool read_listener(struct reader *reader, const struct node *node, void *into,
                          struct error *err)
{
    (void)reader;
    struct span text = without_url_dress(node->text);
    bool picks_port = span_ends_with(text, SPAN(":0"));
    if (picks_port)
        text.len -= strlen(":0");

    struct pin local;
    if (!parse_endpoint(&local, text, err) || !local.host.is_address ||
        picks_port != (local.port == 0))
        return FAIL(err, "this is not an IP address and a port; write one like "
                         "\"127.0.0.1:8790\"");
    *(char **)into = format_endpoint(&local.host, local.port);
    return true;
}

static bool read_file_name(struct reader *reader, const struct node *node, void *into,
                           struct error *err)
{
    if (span_contains(node->text, '\n'))
        return FAIL(err, "this takes a file, not its contents; write its path");
    *(char **)into = reader_path(reader, node->text, err);
    return *(char **)into != NULL;
}

/* Takes what format_endpoint wrote. */
static bool is_on_loopback(const char *endpoint)
{
    struct span name = span_make(endpoint, (size_t)(strrchr(endpoint, ':') - endpoint));
    struct pin local;
    struct error ignored;
    return parse_endpoint(&local, name, &ignored) && address_is_loopback(&local.host.address);
}

static bool read_console(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    static const struct key keys[] = {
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

bool section_listen(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    static const struct key keys[] = {
        {"proxy", read_listener, SHAPE_TEXT, "\"127.0.0.1:8790\"",
         .offset = offsetof(struct policy, listen_proxy)},
        {"console", read_console, SHAPE_TEXT_OR_MAP, "\"127.0.0.1:8791\"",
         .offset = offsetof(struct policy, console)},
        {0},
    };
    (void)err;
    reader_keys(reader, node, keys, into);
    return true;
}
