/*
 * Checks a path pattern as it was typed, and gives it its canonical text. Another tool's syntax,
 * such as :id, would be plain text here and match nothing, so it is an error unless it is quoted.
 */
#include "common/encode.h"
#include "policy/rules/path.h"
#include "policy/rules/segment.h"

enum syntax {
    SYNTAX_NONE,
    SYNTAX_DOUBTFUL, /* admin.* is a good glob, as for Slack's admin.users, and a regex too */
    SYNTAX_REGEX,
    SYNTAX_VARIABLE,
    SYNTAX_REST,
    SYNTAX_LIST,
};

static const char *const syntax_errors[] = {
    [SYNTAX_REGEX] = ("is read as no regular expression; write /a/** for all below /a, * for any "
                      "text within one segment, and one rule for each choice"),
    [SYNTAX_VARIABLE] = "marks no variable here; write * for a segment that varies",
    [SYNTAX_REST] = "does not stand for the rest of the path; write /a/** for all below /a",
    [SYNTAX_LIST] = "does not start another rule; write one rule for each entry",
};

static bool is_common(char c)
{
    return ascii_is_alnum(c) || c == '/';
}

static bool is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

static bool is_name_char(char c)
{
    return ascii_is_alnum(c) || c == '_';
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

/* What routers call the wildcard that takes the rest of a path. */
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

static enum syntax syntax_of_dot(struct span before, struct span after)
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
    return span_contains(before, '.') || span_contains(before, '*') ? SYNTAX_NONE : SYNTAX_DOUBTFUL;
}

/* What other tools make of one character of a segment, which is in canonical form. */
static enum syntax syntax_at(struct span segment, size_t at, bool has_next)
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
        return is_variable_name(span_take_while(&after, is_name_char)) ? SYNTAX_VARIABLE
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

/* Takes what segment_take_char gives. A star is never a wildcard here. */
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

    /* The caller may add more segments. */
    for (struct span rest = buf_span(&plain); rest.len;) {
        struct span segment = span_take(&rest, span_find(rest, '/'));
        for (size_t at = 0; at < segment.len; at++)
            (syntax_at(segment, at, true) ? add_quoted : buf_add_byte)(out, segment.ptr[at]);
        buf_add(out, span_take(&rest, 1));
    }
}

static bool refuse_char(char c, enum syntax syntax, struct error *err)
{
    return FAIL(err, "the path holds '%c', which %s, or %%%02X for the character itself", c,
                syntax_errors[syntax], (unsigned)c);
}

/* Checks the next character, which is not quoted, for what no URL holds as it is. */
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
        if (is_common(typed.ptr[0])) {
            buf_add(plain, span_take_while(&typed, is_common));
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

static bool refuse_syntax(struct span segment, size_t at, enum syntax syntax, struct error *err)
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
        enum syntax syntax = syntax_at(segment, at, has_next);
        if (syntax == SYNTAX_DOUBTFUL && !quoted[at])
            syntax = SYNTAX_NONE;
        if (syntax && !quoted[at] && use != RULE_SAVED)
            return refuse_syntax(segment, at, syntax, err);
        (syntax ? add_quoted : buf_add_byte)(out, segment.ptr[at]);
    }
    return true;
}

bool path_ends_doubtfully(struct span text)
{
    while (span_contains(text, '/'))
        span_take_until(&text, '/');
    return span_ends_with(text, SPAN(".*")) &&
           syntax_at(text, text.len - 2, false) == SYNTAX_DOUBTFUL;
}

bool path_add_pattern(struct buf *text, struct buf *pattern, struct span typed, enum rule_use use,
                      struct error *err)
{
    AUTO_BUF struct buf quoted = {0};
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
