/* Reads a rule as it was typed, and gives it its canonical text. */
#include "common/spelling.h"
#include "common/text.h"
#include "policy/rules/rule.h"

#define SHOWN_LENGTH_MAX 120

/* Other methods are taken too, unless they are one slip away from one of these. */
static const struct span known_methods[] = {
    SPAN_INIT("GET"),       SPAN_INIT("HEAD"),   SPAN_INIT("POST"),    SPAN_INIT("PUT"),
    SPAN_INIT("PATCH"),     SPAN_INIT("DELETE"), SPAN_INIT("OPTIONS"), SPAN_INIT("CONNECT"),
    SPAN_INIT("TRACE"),     SPAN_INIT("QUERY"),  SPAN_INIT("PURGE"),   SPAN_INIT("COPY"),
    SPAN_INIT("MOVE"),      SPAN_INIT("LOCK"),   SPAN_INIT("UNLOCK"),  SPAN_INIT("MKCOL"),
    SPAN_INIT("REPORT"),    SPAN_INIT("SEARCH"), SPAN_INIT("LIST"),    SPAN_INIT("LINK"),
    SPAN_INIT("BIND"),      SPAN_INIT("UNLINK"), SPAN_INIT("UNBIND"),  SPAN_INIT("PROPFIND"),
    SPAN_INIT("PROPPATCH"), SPAN_INIT("MERGE"),  SPAN_INIT("TRACK"),
};

/* Words that look like a part of a rule, and would be taken for methods that no client sends. */
#define VERDICT_WORDS "ALLOW,ASK,DENY,BLOCK,NOT,NO,EXCEPT"
#define SCHEME_WORDS "HTTP,HTTPS,TCP,WS,WSS,WEBSOCKET,GRPC,SSH"
#define ACTION_WORDS "WRITE,CREATE,EDIT,MODIFY,REMOVE,DEL,PUSH,PULL,FETCH,UPLOAD,DOWNLOAD"

/* The known method that `word` is, or else the first that it misses by one slip, or else NULL. */
static const char *nearest_method(struct span word)
{
    const char *near = NULL;
    for (size_t i = 0; i < COUNT_OF(known_methods); i++) {
        struct span known = known_methods[i];
        if (span_equal_nocase(word, known))
            return known.ptr;
        if (!near && spelling_is_one_edit(word, known))
            near = known.ptr;
    }
    return near;
}

static bool is_known_method(struct span word)
{
    const char *near = nearest_method(word);
    return near && span_equal_nocase(word, span_of(near));
}

static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\r' || c == '\n';
}

static bool divides_methods(char c)
{
    return is_space(c) || c == ',';
}

static bool is_word_char(char c)
{
    return !divides_methods(c);
}

static bool is_method_char(char c)
{
    return ascii_is_letter(c) || c == '-' || c == '_';
}

static bool check_not_other_word(struct span word, enum rule_use use, struct error *err)
{
    if (rule_lists_method(SPAN(VERDICT_WORDS), word))
        return FAIL(err, "%.*s is no method; put the rule without it under allow, ask or deny",
                    SPAN_ARGS(word));
    if (rule_lists_method(SPAN(SCHEME_WORDS), word))
        return FAIL(err, "%.*s is no method; leave it out, or write a scheme like http://HOST",
                    SPAN_ARGS(word));
    /* RFC 3253 has an UPDATE, but a rule that forbids it is meant for PUT and PATCH. */
    if (rule_lists_method(SPAN(ACTION_WORDS), word) ||
        (use == RULE_RESTRICTS && span_equal_nocase(word, SPAN("UPDATE"))))
        return FAIL(err,
                    "%.*s is no usual method; list methods like POST,PUT,PATCH,DELETE, or "
                    "leave them out to mean any",
                    SPAN_ARGS(word));
    return true;
}

static bool check_method(struct span word, enum rule_use use, struct error *err)
{
    if (span_equal(word, SPAN("*")) || span_equal_nocase(word, SPAN("ANY")) ||
        span_equal_nocase(word, SPAN("ALL")))
        return FAIL(err, "there is no method for \"any\"; leave the methods out");
    if (!span_all(word, is_method_char) || !ascii_is_letter(word.ptr[0]))
        return FAIL(err, "only methods may come before a space; write one rule for each entry, "
                         "like \"GET,HEAD example.com/a\", and %%20 for a space in a path");
    if (span_equal_nocase(word, SPAN("CONNECT")))
        return FAIL(err, "rules judge the requests inside a CONNECT, so this can never match; "
                         "leave the method out, or write tcp://HOST:PORT for a tunnel");

    const char *near = nearest_method(word);
    if (!near)
        return use == RULE_SAVED || check_not_other_word(word, use, err);
    if (!span_equal_nocase(word, span_of(near)))
        return FAIL(err, "the method %.*s is unknown; did you mean %s?", SPAN_ARGS(word), near);
    return true;
}

static bool parse_methods(struct buf *out, struct span text, enum rule_use use, struct error *err)
{
    for (;;) {
        span_take_while(&text, divides_methods);
        struct span word = span_take_while(&text, is_word_char);
        if (word.len == 0)
            return true;
        TRY(check_method(word, use, err));
        if (rule_lists_method(buf_span(out), word))
            continue;
        buf_add_text(out, buf_len(out) ? "," : "");
        for (size_t i = 0; i < word.len; i++)
            buf_add_byte(out, (char)(word.ptr[i] - (word.ptr[i] >= 'a' ? 'a' - 'A' : 0)));
    }
}

static bool parse_scheme(struct rule *rule, struct span *cursor, struct error *err)
{
    if (span_search(*cursor, SPAN("://")) >= span_find(*cursor, '/'))
        return true;
    rule->names_scheme = true;
    if (!scheme_parse(&rule->scheme, span_take_until(cursor, ':')))
        return FAIL(err, "the scheme is unknown; use https://, http://, or tcp://HOST:PORT for "
                         "any other protocol");
    span_take(cursor, strlen("//"));
    return true;
}

static bool parse_authority(struct rule *rule, struct span text, struct error *err)
{
    TRY(host_pattern_parse(&rule->host, &rule->port, text, err));
    rule->names_port = rule->port != 0;
    if (!rule->names_port)
        rule->port = scheme_default_port(rule->scheme);

    if (!rule->names_scheme && rule->host.reach == HOST_EXACT &&
        is_known_method(span_of(rule->host.base.name)))
        return FAIL(err, "a method stands where the host belongs; inside [ ] a comma ends the "
                         "entry, so put the rule in quotes, like \"GET,HEAD example.com\"");
    return true;
}

/* 10.0.0.0/8 would be the path /8 on one address, and as a deny rule would stop nothing. */
static bool check_not_range(const struct rule *rule, struct span path, struct error *err)
{
    uint64_t bits;
    if (rule->host.base.is_address && !rule->names_scheme && !rule->names_port &&
        span_to_number(span_skip(path, 1), 128, &bits))
        return FAIL(err, "a rule takes one address, not a range; name each host, or put https:// "
                         "first if the number is a path");
    return true;
}

static bool check_tunnel(const struct rule *rule, struct span path, struct error *err)
{
    if (rule->methods[0] || path.len)
        return FAIL(err, "Postern cannot see methods or paths inside a tcp:// tunnel; write only "
                         "tcp://HOST:PORT");
    return rule->names_port || FAIL(err, "a tcp:// rule needs a port; write tcp://HOST:PORT");
}

/* Quoting can lengthen a text that was saved without it. */
static size_t longest(enum rule_use use)
{
    return use == RULE_SAVED ? 3 * RULE_LENGTH_MAX : RULE_LENGTH_MAX;
}

static bool set_text(struct rule *rule, struct span path, enum rule_use use, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    buf_add_text(&text, rule->methods);
    if (rule->methods[0])
        buf_add_byte(&text, ' ');
    if (rule->names_scheme)
        buf_printf(&text, "%s://", scheme_name(rule->scheme));
    host_pattern_format(&text, &rule->host, rule->names_port ? rule->port : 0);

    size_t path_start = buf_len(&text);
    AUTO_BUF struct buf pattern = {0};
    TRY(path_add_pattern(&text, &pattern, path, use, err));
    if (buf_len(&text) > longest(use))
        return FAIL(err, "with its escapes it is longer than %zu bytes; end it sooner with /**",
                    RULE_LENGTH_MAX);
    rule->text = span_dup(buf_span(&text));
    if (buf_len(&pattern) != buf_len(&text) - path_start)
        rule->unquoted = span_dup(buf_span(&pattern));
    rule->path = path_of(span_of(rule->unquoted ?: rule->text + path_start));
    return true;
}

static bool parse_location(struct rule *rule, struct span text, enum rule_use use,
                           struct error *err)
{
    struct span authority = span_head(text, span_find(text, '/'));
    if (span_starts_with(text, SPAN("^")) || span_search(authority, SPAN("\\.")) < authority.len ||
        span_starts_with(text, SPAN(".*")))
        return FAIL(err, "a rule is no regular expression; write one like *.example.com/a/**");
    TRY(parse_scheme(rule, &text, err));
    TRY(parse_authority(rule, span_take(&text, span_find(text, '/')), err));
    struct span path = span_equal(text, SPAN("/")) ? SPAN("") : text;
    TRY(check_not_range(rule, path, err));
    if (rule->scheme == SCHEME_TCP)
        TRY(check_tunnel(rule, path, err));
    return set_text(rule, path, use, err);
}

static bool check_marks(struct span text, enum rule_use use, struct error *err)
{
    if (text.len > longest(use))
        return FAIL(err, "it is longer than %zu bytes; end it sooner with /**", RULE_LENGTH_MAX);
    if (typed_has_smart_quote(text))
        return FAIL(err, "it holds a curly quotation mark; use straight quotes (\")");
    if (span_contains(text, '?'))
        return FAIL(err, "rules do not match the query, and their only wildcards are * and **, so "
                         "this can never match; remove the '?' and all after it");
    if (span_contains(text, '#'))
        return FAIL(err, "no request carries a fragment, so this can never match; remove the '#' "
                         "and all after it, or put a space before a comment");
    if (span_ends_with(text, SPAN(",")))
        return FAIL(err, "it ends in a comma; remove that");
    return true;
}

static bool parse(struct rule *rule, struct span text, enum rule_use use, struct error *err)
{
    if (text.len == 0)
        return FAIL(err, "it is empty; write one like \"GET api.example.com/v1/**\"");
    TRY(check_marks(text, use, err));

    size_t split = text.len;
    while (split && !is_space(text.ptr[split - 1]))
        split--;
    if (split > RULE_METHODS_MAX)
        return FAIL(err,
                    "its methods take more than %d bytes; leave them out to mean any, or write "
                    "several rules",
                    RULE_METHODS_MAX);
    AUTO_BUF struct buf methods = {0};
    TRY(parse_methods(&methods, span_take(&text, split), use, err));
    rule->methods = span_dup(buf_span(&methods));
    return parse_location(rule, text, use, err);
}

/* Names the rule in an error, without the parts of a pasted URL that may be secret. */
static void name_in_error(struct span text, struct error *err)
{
    if (text.len == 0 || span_contains(text, '@')) {
        error_format_prefix(err, "bad rule");
        return;
    }
    size_t length = MIN(MIN(span_find(text, '?'), span_find(text, '#')), SHOWN_LENGTH_MAX);
    AUTO_BUF struct buf shown = {0};
    text_add_escaped(&shown, span_head(text, length));
    error_format_prefix(err, "bad rule \"%s%s\"", buf_text(&shown), length < text.len ? "..." : "");
}

struct rule *rule_parse_as(struct span text, enum rule_use use, struct error *err)
{
    AUTO_BUF struct buf plain = {0};
    typed_add_plain(&plain, text);
    text = buf_span(&plain);
    span_take_while(&text, is_space);
    while (text.len && is_space(text.ptr[text.len - 1]))
        text.len--;

    AUTO_RULE struct rule *rule = NEW(struct rule);
    if (parse(rule, text, use, err))
        return TAKE(rule);
    name_in_error(text, err);
    return NULL;
}
