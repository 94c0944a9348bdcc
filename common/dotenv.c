#include "common/dotenv.h"

#include "common/encode.h"
#include "common/secret_text.h"
#include "common/variable.h"

#define PEM_START SPAN("-----BEGIN ")
#define PEM_PROBLEM \
    "a PEM key needs double quotes around all of its lines, the first right after the ="

static unsigned count_lines(struct span text)
{
    unsigned count = 0;
    for (size_t i = 0; i < text.len; i++)
        count += text.ptr[i] == '\n';
    return count;
}

bool dotenv_open(struct dotenv *dotenv, struct span bytes, struct error *err)
{
    AUTO_BUF struct buf decoded = {0};
    TRY(secret_text_decode(&decoded, bytes, err));
    struct span text = span_head(buf_span(&decoded), span_find(buf_span(&decoded), '\0'));
    if (text.len < buf_len(&decoded))
        return FAIL(err, "it is not text from line %u on, perhaps UTF-16; save it as UTF-8",
                    count_lines(text) + 1);

    for (struct span rest = buf_span(&decoded); rest.len;) {
        size_t end = span_find(rest, '\r');
        buf_add(&dotenv->text, span_take(&rest, end));
        if (span_take_prefix(&rest, SPAN("\r")) && !span_starts_with(rest, SPAN("\n")))
            buf_add_byte(&dotenv->text, '\n');
    }
    dotenv->rest = buf_span(&dotenv->text);
    return true;
}

void dotenv_free(struct dotenv *dotenv)
{
    buf_free(&dotenv->text);
    buf_free(&dotenv->value);
}

static bool is_line_over(struct span rest)
{
    span_take_while(&rest, ascii_is_blank);
    return !rest.len || rest.ptr[0] == '\n' || rest.ptr[0] == '#';
}

/* Takes `KEY=` or `KEY: `, and the blanks after it. */
static struct span take_key(struct span *rest, bool *is_exported)
{
    struct span key = span_take_while(rest, ascii_is_name_char);
    bool has_gap = span_take_while(rest, ascii_is_blank).len > 0;
    *is_exported =
        has_gap && span_equal(key, SPAN("export")) && rest->len && ascii_is_name_char(rest->ptr[0]);
    if (*is_exported) {
        key = span_take_while(rest, ascii_is_name_char);
        span_take_while(rest, ascii_is_blank);
    }
    if (!span_take_prefix(rest, SPAN("=")) && !span_take_prefix(rest, SPAN(": ")))
        return SPAN("");
    return key;
}

/* Where the quote that `text` starts with is closed, or 0. "C:\dir\" is closed by its last one. */
static size_t find_closing(struct span text)
{
    size_t escaped = 0;
    for (size_t i = 1; i < text.len; i++) {
        bool is_escape = text.ptr[i] == '\\' && i + 1 < text.len;
        i += is_escape;
        if (text.ptr[i] != text.ptr[0])
            continue;
        bool ends_line = is_line_over(span_skip(text, i + 1));
        if (!is_escape)
            return ends_line ? i : escaped;
        escaped = ends_line ? i : escaped;
    }
    return escaped;
}

static void add_quoted(struct buf *out, struct span text, char quote)
{
    static const char escapes[] = "nrt\"\\";
    static const char meanings[] = "\n\r\t\"\\";
    while (text.len) {
        char c = span_take(&text, 1).ptr[0];
        const char *escape =
            quote == '"' && c == '\\' && text.len ? strchr(escapes, text.ptr[0]) : NULL;
        span_take(&text, escape != NULL);
        buf_add_byte(out, escape ? meanings[escape - escapes] : c);
    }
}

/* A # starts a comment only after a blank: cutting a password short would be the worse mistake. */
static struct span take_bare(struct span *rest)
{
    size_t end = 0;
    while (end < rest->len && rest->ptr[end] != '\n' &&
           !(rest->ptr[end] == '#' && end && ascii_is_blank(rest->ptr[end - 1])))
        end++;
    return span_trim(span_take(rest, end));
}

/*
 * Shells, Compose and dotenv-expand put a value in place of $NAME, and other readers do not. Inside
 * a value only an upper-case name counts, so that pa$word and a bcrypt hash stay as they are.
 */
static bool has_expansion(struct span value)
{
    if (value.len > 1 && value.ptr[0] == '$' &&
        (ascii_is_letter(value.ptr[1]) || value.ptr[1] == '_'))
        return true;
    if (span_search(value, SPAN("\\$")) < value.len)
        return true;
    while (span_contains(value, '$')) {
        span_take_until(&value, '$');
        if (span_starts_with(value, SPAN("{")) || span_starts_with(value, SPAN("(")))
            return true;
        if (variable_take_upper(&value).len > 1 && (!value.len || !ascii_is_letter(value.ptr[0])))
            return true;
    }
    return false;
}

static bool is_in_token(char c)
{
    return ascii_is_alnum(c) || strchr("+/_.-", c);
}

static bool is_in_words(char c)
{
    return (c >= 'a' && c <= 'z') || c == '.' || c == '-';
}

/* NAME and name= are lines of their own. Any other lone word is the rest of a wrapped value. */
static bool is_continuation(struct span line)
{
    struct span word = span_take_while(&line, is_in_token), name = word;
    REQUIRE(span_all(line, base64_is_padding));
    if (variable_looks_random(word) && !span_all(word, is_in_words))
        return true;
    variable_take_upper(&name);
    REQUIRE(name.len && (line.len != 1 || span_contains(word, '+') || span_contains(word, '/')));
    while (word.len && !ascii_is_alnum(word.ptr[0]))
        span_take(&word, 1);
    return word.len > 0;
}

static bool has_lone_last_quote(struct span value)
{
    return value.len && strchr("\"'`", value.ptr[value.len - 1]) &&
           span_find(value, value.ptr[value.len - 1]) == value.len - 1;
}

/* `rest` is what follows the value, which has no quotes. */
static const char *find_bare_problem(struct span value, struct span rest)
{
    bool has_comment = span_take_until(&rest, '\n').len > 0;
    struct span next = has_comment ? SPAN("") : span_trim(span_take_until(&rest, '\n'));

    if (span_starts_with(value.len ? value : next, PEM_START))
        return PEM_PROBLEM;
    if (span_equal(value, SPAN("{")) ||
        (span_starts_with(value, SPAN("{\"")) && !span_ends_with(value, SPAN("}"))))
        return "its JSON does not end on this line; put single quotes around all of it";
    if (has_lone_last_quote(value))
        return "it ends with a quote that was not opened; quote the whole value";
    if (!span_all(value, base64_is_padding) && is_continuation(next))
        return "it seems to go on in the next line; join the two, or put an empty line between "
               "them";
    return NULL;
}

/* An invisible character or a curly quote, if there is one, is the likelier cause. */
static const char *find_character_problem(struct dotenv *dotenv, struct span text,
                                          const char *otherwise)
{
    return secret_text_check(text, &dotenv->problem_text) ? otherwise : dotenv->problem_text.text;
}

static void read_value(struct dotenv *dotenv)
{
    struct span quoted = dotenv->rest;
    span_take_while(&quoted, ascii_is_blank);
    char quote = quoted.len && strchr("\"'`", quoted.ptr[0]) ? quoted.ptr[0] : '\0';
    size_t closing = quote ? find_closing(quoted) : 0;

    dotenv->is_quoted = closing > 0;
    dotenv->is_literal = closing && quote != '"';
    if (closing) {
        add_quoted(&dotenv->value, span_skip(span_take(&quoted, closing), 1), quote);
        dotenv->rest = quoted;
    } else {
        buf_add(&dotenv->value, take_bare(&dotenv->rest));
    }
    struct span value = buf_span(&dotenv->value);
    if (quote && !closing)
        dotenv->problem = "its quote is not closed, or text follows it; quote the whole value";
    else if (quote != '\'' && has_expansion(value))
        dotenv->problem =
            "Postern expands no variables, and libraries differ on $NAME, ${...} and "
            "$(...); write the value itself, in single quotes if it is meant as it stands";
    else if (!quote)
        dotenv->problem = find_bare_problem(value, dotenv->rest);
    if (dotenv->problem && !closing)
        dotenv->problem = find_character_problem(dotenv, value, dotenv->problem);
}

static void read_other_line(struct dotenv *dotenv, struct span line)
{
    dotenv->head = span_head(line, span_find(line, '=') + 1);
    if (span_starts_with(span_trim(line), PEM_START))
        dotenv->problem = PEM_PROBLEM;
    else if (span_ends_with(dotenv->head, SPAN("=")) && !span_all(dotenv->head, is_ascii))
        dotenv->problem =
            "there is a character before the = that is not ASCII, perhaps an invisible "
            "one such as a no-break space; type that part again";
}

bool dotenv_next(struct dotenv *dotenv)
{
    struct span *rest = &dotenv->rest;
    for (; rest->len && is_line_over(*rest); dotenv->lines_read++)
        span_take_until(rest, '\n');
    REQUIRE(rest->len);

    struct span whole = *rest;
    dotenv->line = dotenv->lines_read + 1;
    dotenv->problem = NULL;
    dotenv->head = SPAN("");
    buf_clear(&dotenv->value);
    span_take_while(rest, ascii_is_blank);
    dotenv->key = take_key(rest, &dotenv->is_exported);
    if (dotenv->key.len)
        read_value(dotenv);
    else
        read_other_line(dotenv, span_head(whole, span_find(whole, '\n')));
    span_take_until(rest, '\n');

    dotenv->spelling = span_head(whole, whole.len - rest->len);
    dotenv->lines_read += count_lines(dotenv->spelling);
    return true;
}
