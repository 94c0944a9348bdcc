/* The text of a rule: reads one as it was typed, gives it a canonical form, and writes hints. */
#include "common/encode.h"
#include "common/spelling.h"
#include "common/text.h"
#include "policy/rules/rule.h"
#include "policy/rules/segment.h"

#define SHOWN_LENGTH_MAX 120

/*
 * Path patterns. Another tool's syntax, such as :id, would be plain text here and match nothing,
 * which in a deny rule would go unnoticed. So it is an error unless it is quoted.
 */

enum foreign_syntax {
    SYNTAX_NONE,
    SYNTAX_AMBIGUOUS, /* admin.* is a good glob, as for Slack's admin.users, and a regex too */
    SYNTAX_REGEX,
    SYNTAX_VARIABLE,
    SYNTAX_REST,
    SYNTAX_LIST,
};

static const char *const syntax_errors[] = {
    [SYNTAX_REGEX] =
        ("is not read as a regular expression; write /a/** for all below /a, * for any "
         "text within one segment, and one rule for each choice"),
    [SYNTAX_VARIABLE] = "marks no variable here; write * for a segment that varies",
    [SYNTAX_REST] = "does not stand for the rest of the path; write /a/** for all below /a",
    [SYNTAX_LIST] = "does not start another rule; write one rule for each entry",
};

static bool is_plain_char(char c)
{
    return ascii_is_alnum(c) || c == '/';
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool is_not_lower(char c)
{
    return c < 'a' || c > 'z';
}

static bool is_host_char(char c)
{
    return ascii_is_alnum(c) || is_one_of(c, "-.*");
}

/* $OWNER, $1, $id and $userId, but not OData's $batch or FHIR's $everything. */
static bool is_variable_name(struct span name)
{
    return span_all(name, is_not_lower) || span_contains(name, '_') ||
           span_equal(name, SPAN("id")) || span_ends_with(name, SPAN("Id"));
}

/* Routers' names for the wildcard that takes the rest of a path, as in *filepath. */
static bool is_rest_name(struct span name)
{
    static const char *const names[] = {"path", "filepath", "splat", "rest", "wildcard", "any"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (span_equal(name, span_of(names[i])))
            return true;
    }
    return false;
}

/* Whether the end of a segment, before a slash, is how a rule or a path starts. */
static bool starts_rule(struct span text)
{
    if (text.len == 0 || span_equal(text, SPAN("https:")) || span_equal(text, SPAN("http:")))
        return true;
    REQUIRE(span_contains(text, '.') && span_all(text, is_host_char));
    while (span_contains(text, '.'))
        span_take_until(&text, '.');
    return text.len && span_all(text, ascii_is_letter);
}

static enum foreign_syntax syntax_of_dot(struct span before, struct span after)
{
    if (before.len == 0 && span_equal(after, SPAN("..")))
        return SYNTAX_REST;
    if (span_starts_with(after, SPAN("+")))
        return SYNTAX_REGEX;
    if (!span_starts_with(after, SPAN("*")))
        return SYNTAX_NONE;
    if (before.len == 0 || is_one_of(before.ptr[before.len - 1], "(-_:=@"))
        return SYNTAX_REGEX;
    /* *.* and .env.* are globs. */
    return span_contains(before, '.') || span_contains(before, '*') ? SYNTAX_NONE
                                                                    : SYNTAX_AMBIGUOUS;
}

/* The meaning that other tools give to one character of a segment in canonical form. */
static enum foreign_syntax syntax_at(struct span segment, size_t at, bool has_next)
{
    struct span before = span_head(segment, at);
    struct span after = span_skip(segment, at + 1);
    char last = (char)(at ? segment.ptr[at - 1] : '/');

    switch (segment.ptr[at]) {
    case ':': /* Google's /x:method and SharePoint's /:x:/ are real paths. */
        return is_one_of(last, "/.@(") && after.len && !span_ends_with(after, SPAN(":")) &&
                       (ascii_is_letter(after.ptr[0]) || after.ptr[0] == '_')
                   ? SYNTAX_VARIABLE
                   : SYNTAX_NONE;
    case '$':
        if (after.len == 0 || after.ptr[0] == '*')
            return after.len ? SYNTAX_NONE : SYNTAX_REGEX;
        return is_variable_name(span_take_while(&after, ascii_is_identifier_char)) ? SYNTAX_VARIABLE
                                                                                   : SYNTAX_NONE;
    case '[':
        return SYNTAX_REGEX;
    case '(': /* OData's Products(1) is a real path. */
        return at == 0 || (at == 1 && is_one_of(last, "!+@")) ? SYNTAX_REGEX : SYNTAX_NONE;
    case '.':
        return syntax_of_dot(before, after);
    case ',':
        return has_next && starts_rule(after) ? SYNTAX_LIST : SYNTAX_NONE;
    default:
        return at == 1 && last == '*' && is_rest_name(span_skip(segment, 1)) ? SYNTAX_REST
                                                                             : SYNTAX_NONE;
    }
}

static void add_escape(struct buf *out, unsigned c)
{
    static const char digits[] = "0123456789ABCDEF";
    buf_add(out, span_make((char[]){'%', digits[c >> 4 & 15], digits[c & 15]}, 3));
}

/* An escape needs no care in YAML or a shell, but servers tell %3A from ':' (RFC 3986 2.2). */
static void add_quoted(struct buf *out, char c)
{
    if (percent_is_unreserved(c))
        add_escape(out, (unsigned char)c);
    else
        buf_printf(out, "\\%c", c);
}

/* `c` comes from segment_take_char. A star is escaped, and so is never a wildcard. */
static void add_char(struct buf *out, int c)
{
    if (c < 0x80 && (percent_is_unreserved((char)c) || is_one_of((char)c, ":/[]@!$&'()+,;=")))
        buf_add_byte(out, (char)c);
    else
        add_escape(out, (unsigned)c);
}

void path_add_literal(struct buf *out, struct span text)
{
    AUTO_BUF struct buf plain = {0};
    while (text.len)
        add_char(&plain, segment_take_char(&text, 0));

    /* The caller may add more segments, so each is quoted as though another followed. */
    for (struct span rest = buf_span(&plain); rest.len;) {
        struct span segment = span_take(&rest, span_find(rest, '/'));
        for (size_t at = 0; at < segment.len; at++)
            (syntax_at(segment, at, true) ? add_quoted : buf_add_byte)(out, segment.ptr[at]);
        buf_add(out, span_take(&rest, 1));
    }
}

static bool refuse_char(char c, enum foreign_syntax syntax, struct error *err)
{
    return FAIL(err, "the path holds '%c', which %s, or %%%02X for the character itself", c,
                syntax_errors[syntax], (unsigned)c);
}

/* Fails if the next character, which is not quoted, is one that a URL must escape. */
static bool check_char(struct span typed, struct error *err)
{
    char c = typed.ptr[0];
    if (ascii_is_control(c))
        return FAIL(err, "the path holds a control character; remove it");
    if (c == '"' || c == '`')
        return FAIL(err, "the path holds a stray %c; remove it, or write %%%02X", c, (unsigned)c);
    if (span_starts_with(typed, SPAN("\u2026")))
        return FAIL(err, "the path holds an ellipsis, which %s", syntax_errors[SYNTAX_REST]);
    if (is_one_of(c, "{}<>") || (c == '%' && percent_value(typed) < 0))
        return refuse_char(c, SYNTAX_VARIABLE, err);
    return !is_one_of(c, "|^\\") || refuse_char(c, SYNTAX_REGEX, err);
}

static bool starts_with_quoted(struct span typed)
{
    return typed.len > 1 && typed.ptr[0] == '\\' && typed.ptr[1] > ' ' && typed.ptr[1] < 0x7f &&
           !ascii_is_alnum(typed.ptr[1]);
}

/* For each byte that it adds to `plain`, `quoted` gets one that says whether it was quoted. */
static bool unquote(struct buf *plain, struct buf *quoted, struct span typed, struct error *err)
{
    while (typed.len) {
        bool is_quoted = false;
        if (is_plain_char(typed.ptr[0])) {
            buf_add(plain, span_take_while(&typed, is_plain_char));
        } else if (span_take_prefix(&typed, SPAN("*"))) {
            buf_add_byte(plain, '*');
        } else if (starts_with_quoted(typed)) {
            is_quoted = true;
            add_char(plain, span_take(&typed, 2).ptr[1]);
        } else {
            TRY(check_char(typed, err));
            is_quoted = typed.ptr[0] == '%';
            add_char(plain, segment_take_char(&typed, 0));
        }
        size_t added = buf_len(plain) - buf_len(quoted);
        memset(buf_reserve(quoted, added), is_quoted, added);
        buf_commit(quoted, added);
    }
    return true;
}

static bool refuse_syntax(struct span segment, size_t at, enum foreign_syntax syntax,
                          struct error *err)
{
    AUTO_BUF struct buf quoted = {0};
    add_quoted(&quoted, segment.ptr[at]);
    return FAIL(err, "the '%c' in the segment \"%.*s\" %s, or %s for the character itself",
                segment.ptr[at], SPAN_ARGS(span_head(segment, 40)), syntax_errors[syntax],
                buf_text(&quoted));
}

static bool add_segment(struct buf *out, struct span segment, const char *quoted, bool has_next,
                        enum rule_use use, struct error *err)
{
    if (span_search(segment, SPAN("**")) < segment.len && !path_is_deep_wildcard(segment))
        return FAIL(err, "** is not a whole segment; write /a/** for all below /a, or a single * "
                         "for any text within one segment");
    for (size_t at = 0; at < segment.len; at++) {
        enum foreign_syntax syntax = syntax_at(segment, at, has_next);
        if (syntax == SYNTAX_AMBIGUOUS && !quoted[at])
            syntax = SYNTAX_NONE;
        if (syntax && !quoted[at] && use != RULE_SAVED)
            return refuse_syntax(segment, at, syntax, err);
        (syntax ? add_quoted : buf_add_byte)(out, segment.ptr[at]);
    }
    return true;
}

bool rule_ends_like_regex(const struct rule *rule)
{
    struct span last = span_of(strrchr(rule->text, '/'));
    span_take(&last, 1);
    return rule->path.text.len && span_ends_with(last, SPAN(".*")) &&
           syntax_at(last, last.len - 2, false) == SYNTAX_AMBIGUOUS;
}

/*
 * Checks a path as it was typed. Adds its canonical form to `text`, and the same without quoting,
 * which is the form that is matched, to the empty `pattern`.
 */
static bool add_pattern(struct buf *text, struct buf *pattern, struct span typed, enum rule_use use,
                        struct error *err)
{
    AUTO_BUF struct buf quoted = {0};
    if (span_equal(typed, SPAN(RULE_ROOT_PATH))) {
        buf_add(text, typed);
        buf_add_byte(pattern, '/');
        return true;
    }
    TRY(unquote(pattern, &quoted, typed, err));
    if (use == RULE_RESTRICTS && span_ends_with(buf_span(pattern), SPAN("/")))
        TRY(unquote(pattern, &quoted, SPAN("**"), err));
    if (path_has_dot_segment(buf_span(pattern)))
        return FAIL(err, "the path has a dot segment (. or ..), which no request may have, so it "
                         "can never match; write the path that it stands for");

    for (struct span rest = buf_span(pattern); span_take_prefix(&rest, SPAN("/"));) {
        const char *marks = buf_bytes(&quoted) + (buf_len(pattern) - rest.len);
        struct span segment = span_take(&rest, span_find(rest, '/'));
        buf_add_byte(text, '/');
        TRY(add_segment(text, segment, marks, rest.len > 0, use, err));
    }
    return true;
}

/* Methods, hosts and whole rules. */

/* Other methods are taken too, unless they are one typo away from one of these. */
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

/* The known method that `word` is, or else the first that it misses by one typo, or else NULL. */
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

static bool divides_methods(char c)
{
    return ascii_is_space(c) || c == ',';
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
        return FAIL(err, "%.*s is not a method; put the rule without it under allow, ask or deny",
                    SPAN_ARGS(word));
    if (rule_lists_method(SPAN(SCHEME_WORDS), word))
        return FAIL(err, "%.*s is not a method; leave it out, or write a scheme like http://HOST",
                    SPAN_ARGS(word));
    /* RFC 3253 has an UPDATE, but a rule that forbids it is meant for PUT and PATCH. */
    if (rule_lists_method(SPAN(ACTION_WORDS), word) ||
        (use == RULE_RESTRICTS && span_equal_nocase(word, SPAN("UPDATE"))))
        return FAIL(err,
                    "%.*s is not a standard method; list methods like POST,PUT,PATCH,DELETE, or "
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
static size_t length_limit(enum rule_use use)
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
    TRY(add_pattern(&text, &pattern, path, use, err));
    if (buf_len(&text) > length_limit(use))
        return FAIL(err, "with its escapes it is longer than %zu bytes; end it sooner with /**",
                    RULE_LENGTH_MAX);
    rule->text = span_dup(buf_span(&text));
    if (buf_len(&pattern) != buf_len(&text) - path_start)
        rule->unquoted = span_dup(buf_span(&pattern));
    rule->path = path_parse(span_of(rule->unquoted ?: rule->text + path_start));
    return true;
}

static bool parse_location(struct rule *rule, struct span text, enum rule_use use,
                           struct error *err)
{
    struct span authority = span_head(text, span_find(text, '/'));
    if (span_starts_with(text, SPAN("^")) || span_search(authority, SPAN("\\.")) < authority.len ||
        span_starts_with(text, SPAN(".*")))
        return FAIL(err, "a rule is not a regular expression; write one like *.example.com/a/**");
    TRY(parse_scheme(rule, &text, err));
    TRY(parse_authority(rule, span_take(&text, span_find(text, '/')), err));
    struct span path = span_equal(text, SPAN("/")) ? SPAN("") : text;
    TRY(check_not_range(rule, path, err));
    if (rule->scheme == SCHEME_TCP)
        TRY(check_tunnel(rule, path, err));
    return set_text(rule, path, use, err);
}

static bool check_punctuation(struct span text, enum rule_use use, struct error *err)
{
    if (text.len > length_limit(use))
        return FAIL(err, "it is longer than %zu bytes; end it sooner with /**", RULE_LENGTH_MAX);
    if (text_has_curly_quote(text))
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
    TRY(check_punctuation(text, use, err));

    size_t split = text.len;
    while (split && !ascii_is_space(text.ptr[split - 1]))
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
    text_add_plain_spaces(&plain, text);
    text = span_strip(buf_span(&plain), ascii_is_space);

    AUTO_RULE struct rule *rule = NEW(struct rule);
    if (parse(rule, text, use, err))
        return TAKE(rule);
    name_in_error(text, err);
    return NULL;
}

/* Hints. The parts that a hint has: it leaves out any that the grammar cannot spell. */
struct hint_form {
    bool has_methods, has_path, forces_scheme;
};

static void add_hint(struct buf *out, struct hint_form form, const struct target *target,
                     struct span methods)
{
    if (form.has_methods && target->scheme != SCHEME_TCP) {
        buf_add(out, methods);
        buf_add_byte(out, ' ');
    }
    if (form.forces_scheme || target->scheme != SCHEME_HTTPS)
        buf_printf(out, "%s://", scheme_name(target->scheme));
    bool is_default_port = target->port == scheme_default_port(target->scheme);
    host_format_authority(out, &target->host, is_default_port ? 0 : target->port);
    if (form.has_path && span_equal(target->path, SPAN("/")))
        buf_add_text(out, RULE_ROOT_PATH);
    else if (form.has_path)
        path_add_literal(out, target->path);
    /* A rule may not end in a comma, but a wildcard that matches nothing may follow one. */
    if (span_ends_with(buf_span(out), SPAN(",")))
        buf_add_byte(out, '*');
}

static bool allows(const struct rule *rule, const struct rule_query *query)
{
    struct path path = path_parse(query->target->path);
    for (size_t i = 0; i <= query->override_count; i++) {
        struct span method = rule_query_method(query, i);
        REQUIRE(!method_is_refused(method) &&
                rule_matches(rule, query->target, method, &path, MATCH_STRICT, UNLIMITED_BUDGET));
    }
    return true;
}

void rule_hint(struct buf *out, const struct target *target, const struct span *overrides,
               size_t override_count)
{
    static const struct hint_form forms[] = {
        {true, true, false}, {true, true, true},   {false, true, true},
        {true, false, true}, {false, false, true},
    };
    AUTO_BUF struct buf methods = {0};
    buf_add(&methods, target->method);
    for (size_t i = 0; i < override_count; i++) {
        buf_add_byte(&methods, ',');
        buf_add(&methods, overrides[i]);
    }

    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        AUTO_BUF struct buf text = {0};
        struct error ignored;
        add_hint(&text, forms[i], target, buf_span(&methods));
        AUTO_RULE struct rule *rule = rule_parse(buf_span(&text), &ignored);
        if (rule && allows(rule, &(struct rule_query){target, overrides, override_count})) {
            buf_add_text(out, rule->text);
            return;
        }
    }
}

void rule_hint_host(struct buf *out, const struct target *target)
{
    AUTO_BUF struct buf text = {0};
    struct error ignored;
    add_hint(&text, (struct hint_form){0}, target, SPAN(""));
    /* A host that looks like a method or a flag needs its scheme. */
    AUTO_RULE struct rule *rule = rule_parse(buf_span(&text), &ignored);
    add_hint(out, (struct hint_form){.forces_scheme = !rule || rule->text[0] == '-'}, target,
             SPAN(""));
}
