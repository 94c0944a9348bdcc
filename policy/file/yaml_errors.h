/* Says what is wrong with the text of a YAML file, and how to fix it. No error repeats the text. */
#pragma once

#include <yaml.h>

#include "policy/file/diagnostics.h"

#define CURLY_QUOTES_ERROR "YAML does not take curly quotation marks; use straight quotes (\")"
#define SLASH_COMMENT_ERROR "// does not start a comment in YAML; write # in its place"
#define ODD_SPACE_ERROR                                                                        \
    "there is a no-break, wide or zero-width space here, perhaps from a web page; type plain " \
    "spaces in its place"

static inline struct position position_of(yaml_mark_t mark)
{
    return (struct position){(unsigned)mark.line + 1, (unsigned)mark.column + 1};
}

/* Describes the error on which `parser` has failed in `bytes`. */
void describe_yaml_error(const yaml_parser_t *parser, struct span bytes, struct position *at,
                         struct error *err);

/*
 * Fails on text that libyaml would take, but not as the operator sees it, or not in bounded time.
 * Sets `has_odd_spaces` if the file holds a character for which text_is_odd_space holds.
 */
MUST_USE bool check_yaml_text(struct span bytes, yaml_encoding_t encoding, bool *has_odd_spaces,
                              struct position *at, struct error *err);
