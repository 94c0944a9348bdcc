/* `network.via`: a URL, or a map that has one. */
#include "policy/file/sections.h"

static bool read_url(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    struct via *via = into;
    struct span text = node->text;

    if (span_contains(text, '@'))
        return FAIL(err, "the proxy's URL must not hold a password; write via: {url: "
                         "http://HOST:PORT, user: NAME, password: env:VARIABLE}");
    span_take_prefix_nocase(&text, SPAN("http://"));
    if (span_ends_with(text, SPAN("/")))
        text.len--;
    if (span_contains(text, '/'))
        return FAIL(err, "the proxy is reached by plain HTTP, with no path; write a URL like "
                         "http://proxy.corp.example:3128");
    TRY(host_parse_authority(&via->host, &via->port, text, err));
    if (!via->port)
        via->port = scheme_default_port(SCHEME_HTTP);
    return true;
}

static bool read_user(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    if (span_contains(node->text, ':'))
        return FAIL(err, "a user name has no colon; give the name alone, and the password's source "
                         "under \"password\"");
    ((struct via *)into)->user = span_dup(node->text);
    return true;
}

static bool read_password(struct reader *reader, const struct node *node, void *into,
                          struct error *err)
{
    struct credential *credential = credential_add(reader, VIA_CREDENTIAL);
    TRY(section_source(reader, node, &credential->source, err));
    *APPEND(credential->listed, credential->listed_count) = credential->source;
    source_copy(&((struct via *)into)->password, &credential->source);
    return true;
}

/* Lists copied from NO_PROXY write .example.com for *.example.com. */
static bool read_bypass(struct reader *reader, const struct node *node, void *into,
                        struct error *err)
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

bool section_via(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    static const struct key keys[] = {
        {"url", read_url, SHAPE_TEXT, "http://proxy.corp.example:3128", .is_required = true},
        {"user", read_user, SHAPE_TEXT, "build"},
        {"password", read_password, SHAPE_TEXT_OR_MAP, "env:PROXY_PASSWORD"},
        {"bypass", read_bypass, SHAPE_TEXTS, "[\"*.corp.example\"]"},
        {0},
    };
    if (node->kind == NODE_TEXT)
        return read_url(reader, node, into, err);

    size_t earlier_mistakes = reader->diagnostics->total;
    reader_keys(reader, node, keys, into);
    bool has_user = ((struct via *)into)->user != NULL;
    bool has_password = policy_credential(reader->policy, SPAN(VIA_CREDENTIAL)) != NULL;
    return has_user == has_password || reader->diagnostics->total > earlier_mistakes ||
           FAIL(err, "\"user\" and \"password\" go together; give both, or neither");
}
