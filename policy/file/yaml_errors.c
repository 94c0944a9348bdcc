#include "policy/file/yaml_errors.h"

#include "common/log.h"
#include "common/text.h"

/* Found by a phrase of libyaml's problem or context. The first row that fits decides. */
static const struct {
    const char *phrase;
    bool is_at_start; /* of the thing that was being read, rather than where reading stopped */
    const char *advice;
} causes[] = {
    {"scanning an alias", true,
     "YAML reads a leading * as an alias; put the value in quotes, like \"*.example.com\""},
    {"mapping values are not allowed", false,
     "a colon and a space start a value, and none may start here; put text that holds them in "
     "quotes, or check that this key lines up with its neighbours and the line above has its "
     "colon"},
    {"invalid Unicode", false,
     "YAML does not take surrogate pairs; write the character itself, or \\U and eight digits"},
    {"escape", false,
     "a backslash starts an escape inside double quotes; double it, or use single quotes"},
    {"hexdecimal", false,
     "a backslash starts an escape inside double quotes; double it, or use single quotes"},
    {"quoted scalar", true, "this quote is never closed; add the closing one"},
    {"simple key", true, "this key has no colon; add a colon and a space after it"},
    {"flow sequence", false,
     "a comma or ] is missing; close the list, and put entries that hold [ ] { } , or ? in quotes"},
    {"flow mapping", false,
     "a comma or } is missing; close the braces, and put values that hold [ ] { } , or ? in "
     "quotes"},
    {"cannot start any token", false,
     "a value cannot start with this character; put the value in quotes"},
    {"block", false,
     "this does not fit the lines above; line it up with its neighbours, and check the quotes and "
     "brackets before it"},
};

/*
 * libyaml decodes the values. This walks the same bytes, in the encoding that libyaml has found,
 * only to look at lines and to count positions.
 */
struct text_walk {
    struct span rest;
    yaml_encoding_t encoding;
    struct position at; /* of the next character */
};

static uint32_t take_code(struct text_walk *walk)
{
    uint32_t code = 0;
    if (walk->encoding == YAML_UTF16LE_ENCODING || walk->encoding == YAML_UTF16BE_ENCODING)
        utf16_take(&walk->rest, walk->encoding == YAML_UTF16BE_ENCODING, &code);
    else
        utf8_take(&walk->rest, &code);
    return code;
}

static struct text_walk walk_start(struct span bytes, yaml_encoding_t encoding)
{
    const struct text_walk start = {bytes, encoding, {1, 1}};
    struct text_walk after_mark = start;
    return bytes.len && take_code(&after_mark) == 0xfeff ? after_mark : start;
}

/* Gives '\n' for each kind of line end. */
static uint32_t walk_next(struct text_walk *walk)
{
    uint32_t code = take_code(walk);
    if (code == '\r') {
        struct text_walk ahead = *walk;
        if (ahead.rest.len && take_code(&ahead) == '\n')
            *walk = ahead;
        code = '\n';
    }
    walk->at = code == '\n' ? (struct position){walk->at.line + 1, 1}
                            : (struct position){walk->at.line, walk->at.column + 1};
    return code;
}

static bool walk_starts_with(struct text_walk walk, const char *ascii)
{
    for (; *ascii; ascii++)
        REQUIRE(walk.rest.len && walk_next(&walk) == (uint32_t)*ascii);
    return true;
}

bool check_yaml_text(struct span bytes, yaml_encoding_t encoding, bool *has_odd_spaces,
                     struct position *at, struct error *err)
{
    for (struct text_walk walk = walk_start(bytes, encoding); walk.rest.len;) {
        *at = walk.at;
        uint32_t code = walk_next(&walk);
        /* libyaml compares each %TAG with all before it, and copies its prefix at each use. */
        if (code == '%' && at->column == 1 && walk_starts_with(walk, "TAG"))
            return FAIL(err, "Postern does not use YAML tags; remove this %%TAG line");
        /* libyaml ends a line, and so a comment, at these, where most editors show no line end. */
        if (code == 0x85 || code == 0x2028 || code == 0x2029)
            return FAIL(err, "there is an invisible line break (U+%04X) here; remove it", code);
        *has_odd_spaces |= code >= 0x80 && text_is_odd_space(code);
    }
    return true;
}

static void describe_bad_bytes(const yaml_parser_t *parser, struct span bytes, struct position *at,
                               struct error *err)
{
    struct text_walk walk = walk_start(span_head(bytes, parser->problem_offset), parser->encoding);
    while (walk.rest.len)
        walk_next(&walk);
    *at = walk.at;

    if (!strstr(parser->problem, "control characters"))
        error_format(err,
                     "this is not valid text (%s); save the file as UTF-8, or convert it with a "
                     "command like `iconv -f WINDOWS-1252 -t UTF-8 OLD > NEW`",
                     parser->problem);
    else if (parser->problem_value == 0)
        error_format(err, "there is a NUL here, as in UTF-32 or in UTF-16 without a byte order "
                          "mark; save the file as UTF-8, or convert it with `iconv -f UTF-32 -t "
                          "UTF-8 OLD > NEW` (or -f UTF-16LE, UTF-16BE, UTF-32BE)");
    else
        error_format(err, "there is a control character (U+%04X) here; remove it",
                     (unsigned)parser->problem_value);
}

/* Adds the line in UTF-8, without its end. There is no line 0. */
static void add_line(struct buf *out, struct text_walk walk, unsigned line)
{
    while (walk.rest.len && walk.at.line <= line) {
        uint32_t code = walk_next(&walk);
        if (walk.at.line == line && code != '\n')
            utf8_add(out, code);
    }
}

/* For a line that was pasted from somewhere else, libyaml's own words would mislead. */
static const char *find_pasted_cause(struct span line)
{
    struct span content = span_trim(line);
    if (span_starts_with(content, SPAN("```")))
        return "this is a Markdown fence, not YAML; remove the lines that start with ```";
    if (span_starts_with(content, SPAN("// ")))
        return SLASH_COMMENT_ERROR;
    struct span code = content.len && content.ptr[0] == '#'
                           ? span_head(line, span_find(line, '#'))
                           : span_head(line, span_search(line, SPAN(" #")));
    return text_has_odd_space(code) ? ODD_SPACE_ERROR : NULL;
}

static bool mentions(const char *words, const char *phrase)
{
    return words && strstr(words, phrase);
}

/* NULL if no better words than libyaml's are known. It may move `at`. */
static const char *find_cause(const yaml_parser_t *parser, struct span line, struct span line_above,
                              struct position *at)
{
    bool in_flow = mentions(parser->context, "flow");
    /* Such a line reads as the start of a value, so libyaml may fail only on the next one. */
    if (find_pasted_cause(line_above)) {
        *at = (struct position){at->line - 1, 1};
        return find_pasted_cause(line_above);
    }
    if (find_pasted_cause(line))
        return find_pasted_cause(line);
    if (!in_flow && span_contains(line, '\t')) {
        at->column = (unsigned)span_find(line, '\t') + 1;
        return "YAML does not allow a tab here; remove it, and indent with spaces";
    }
    if (text_has_curly_quote(span_head(line, span_search(line, SPAN(" #")))))
        return CURLY_QUOTES_ERROR;
    if (in_flow && line.len == 0 && !mentions(parser->context, "node")) {
        *at = position_of(parser->context_mark);
        return "this bracket is never closed; add the closing one";
    }
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (mentions(parser->problem, causes[i].phrase) ||
            mentions(parser->context, causes[i].phrase)) {
            *at = causes[i].is_at_start ? position_of(parser->context_mark) : *at;
            return causes[i].advice;
        }
    }
    return NULL;
}

void describe_yaml_error(const yaml_parser_t *parser, struct span bytes, struct position *at,
                         struct error *err)
{
    if (parser->error == YAML_MEMORY_ERROR)
        log_fatal("out of memory");
    if (parser->error == YAML_READER_ERROR) {
        describe_bad_bytes(parser, bytes, at, err);
        return;
    }
    AUTO_BUF struct buf line = {0};
    AUTO_BUF struct buf line_above = {0};
    *at = position_of(parser->problem_mark);
    add_line(&line, walk_start(bytes, parser->encoding), at->line);
    add_line(&line_above, walk_start(bytes, parser->encoding), at->line - 1);

    const char *cause = find_cause(parser, buf_span(&line), buf_span(&line_above), at);
    if (cause)
        error_format(err, "%s", cause);
    else
        error_format(err, "this is not valid YAML (%s); check the quotes, brackets and indentation",
                     parser->problem ?: "no reason is given");
}
