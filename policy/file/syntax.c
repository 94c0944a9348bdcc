#include "policy/file/syntax.h"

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
     "YAML takes no surrogate pairs; write the character itself, or \\U and eight digits"},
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

static struct span line_at(struct span text, size_t index)
{
    while (index-- && text.len)
        span_take_until(&text, '\n');
    return span_take_until(&text, '\n');
}

static bool mentions(const char *words, const char *phrase)
{
    return words && strstr(words, phrase);
}

bool syntax_report(struct diagnostics *diagnostics, const yaml_parser_t *parser, struct span text)
{
    if (parser->error == YAML_MEMORY_ERROR)
        log_fatal("out of memory");

    struct position at = syntax_position(parser->problem_mark);
    struct span line = line_at(text, parser->problem_mark.line);
    bool in_flow = mentions(parser->context, "flow");

    if (!in_flow && span_contains(line, '\t')) {
        at.column = (unsigned)span_find(line, '\t') + 1;
        return diagnostics_add(diagnostics, at,
                               "a tab indents this line, which YAML forbids; indent "
                               "with spaces");
    }
    if (text_has_curly_quote(span_head(line, span_search(line, SPAN(" #")))))
        return diagnostics_add(diagnostics, at, SYNTAX_SMART_QUOTES);
    if (in_flow && line.len == 0 && !mentions(parser->context, "node"))
        return diagnostics_add(diagnostics, syntax_position(parser->context_mark),
                               "this bracket is never closed; add the closing one");

    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        if (mentions(parser->problem, causes[i].phrase) ||
            mentions(parser->context, causes[i].phrase))
            return diagnostics_add(
                diagnostics, causes[i].is_at_start ? syntax_position(parser->context_mark) : at,
                "%s", causes[i].advice);
    }
    return diagnostics_add(
        diagnostics, at, "this is not valid YAML (%s); check the quotes, brackets and indentation",
        parser->problem ? parser->problem : "no reason is given");
}
