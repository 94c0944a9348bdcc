/* Puts libyaml's complaints in words that name the cause and the cure. None repeats the text. */
#pragma once

#include <yaml.h>

#include "policy/file/diagnostics.h"

#define SYNTAX_SMART_QUOTES "YAML takes no curly quotation marks; use straight quotes (\")"

static inline struct position syntax_position(yaml_mark_t mark)
{
    return (struct position){(unsigned)mark.line + 1, (unsigned)mark.column + 1};
}

/* Adds the mistake on which `parser` failed in `text`. Returns false. */
bool syntax_report(struct diagnostics *diagnostics, const yaml_parser_t *parser, struct span text);
